"""The shapes of ACP v2's messages. Those that have not changed are v1's."""
