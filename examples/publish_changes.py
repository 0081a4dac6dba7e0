"""A runner's last step: commit what the agent changed, and open a pull request."""


async def publish_changes(host, repo, title):
    """The pull request's address, or None if the tree is clean."""

    async def run(*argv):
        result = await host.exec(argv, cwd=repo)
        if result.code:
            raise RuntimeError(f"{argv[0]} {argv[1]} failed: {result.stderr}")
        return result.stdout.strip()

    if not await run("git", "status", "--porcelain"):
        return None
    await run("git", "add", "--all")
    await run("git", "commit", "--message", title)
    await run("git", "push")
    return await run("gh", "pr", "create", "--fill")
