"""Runs a client, written in any language, against each fault."""
