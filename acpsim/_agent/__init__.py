"""The fake agent."""
