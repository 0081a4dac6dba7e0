"""The fake agent over WebSocket and HTTP, with its controls."""
