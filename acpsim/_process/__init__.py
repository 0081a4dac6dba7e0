"""Pipes and child processes, in memory or on real descriptors."""
