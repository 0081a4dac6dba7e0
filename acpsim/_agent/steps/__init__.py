"""Plays steps."""
