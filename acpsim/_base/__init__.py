"""Errors, names, matchers, clocks and tasks."""
