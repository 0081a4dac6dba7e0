"""ACP v1's wire: its methods, types and capabilities."""

UPDATE_KEY = "sessionUpdate"  # names the kind of an update; v2 keeps it
