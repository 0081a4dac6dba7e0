"""ACP v1's wire: its methods, types and capabilities."""
