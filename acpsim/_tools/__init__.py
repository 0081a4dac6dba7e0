"""Tools built on the fake agent and client."""
