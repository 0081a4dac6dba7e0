"""ACP v1: its types and methods, the transcript, and the rules that judge one."""
