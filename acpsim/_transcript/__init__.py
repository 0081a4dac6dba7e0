"""The transcript: its file, the logs that it reads, and its drawings."""
