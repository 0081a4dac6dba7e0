"""The fake client."""
