"""The judge's checks, one topic a module. Each instance follows one process."""
