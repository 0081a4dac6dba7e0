"""How the agent speaks ACP v2. What has not changed is served as in v1."""
