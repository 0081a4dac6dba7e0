"""The Host contract, and the hosts and file systems behind it."""
