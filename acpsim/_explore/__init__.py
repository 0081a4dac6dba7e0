"""Runs a scenario many times: the crash sweep, and shrinking a chaos seed."""
