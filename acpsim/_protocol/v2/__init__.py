"""ACP v2's wire: its methods, types and capabilities."""
