"""Writes the agent's side of a recording as a script file."""
