"""The Host contract, and the pipes, processes and file systems behind it."""
