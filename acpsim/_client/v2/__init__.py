"""The fake client's side of ACP v2."""
