"""The results for people and for programs."""
