"""Plays the agent's side of a recording, or writes it down as a script."""
