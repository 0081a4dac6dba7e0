"""A plug that runs the agent in a sandbox, and finds that sandbox again after a restart."""

from dataclasses import dataclass


@dataclass
class SandboxInputs:
    image: str


@dataclass
class SandboxState:
    name: str | None = None
    sessions: int = 0


class Sandbox:
    inputs = SandboxInputs
    state = SandboxState
    state_version = 2

    def __init__(self, connect):
        """`connect(name)` gives the host inside a sandbox."""
        self._connect = connect

    def migrate(self, old, version):
        return {"name": old["container"]}  # version 1 had only this

    async def on_load(self, ctx):
        if ctx.state.name is None:
            created = await ctx.host.exec(["sandbox", "create", ctx.inputs.image])
            if created.code:
                raise RuntimeError(f"no sandbox: {created.stderr}")
            ctx.state.name = created.stdout.strip()
        ctx.set_output("name", ctx.state.name)

    async def on_session(self, ctx, next):
        ctx.state.sessions += 1
        ctx.agent.env["SANDBOX"] = ctx.state.name
        return await next(host=self._connect(ctx.state.name))

    async def on_teardown(self, ctx, next):
        info = await next(host=self._connect(ctx.state.name))
        if info.reason == "finished":  # otherwise the next attempt needs it
            await ctx.host.exec(["sandbox", "delete", ctx.state.name])
            ctx.state = None
        return info
