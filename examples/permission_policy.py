"""A plug that answers permission requests by policy, so that only the rest reach a person."""

from dataclasses import dataclass, field


@dataclass
class Policy:
    allow: list[str] = field(default_factory=lambda: ["read", "search"])
    reject: list[str] = field(default_factory=list)


class PermissionPolicy:
    inputs = Policy

    async def on_message(self, ctx, message, next):
        if message.method != "session/request_permission":
            return await next(message)
        about = message.params.get("subject") or message.params  # in ACP v2, and in v1
        kind = about.get("toolCall", {}).get("kind")
        for verdict, kinds in (("reject", ctx.inputs.reject), ("allow", ctx.inputs.allow)):
            if kind not in kinds:
                continue
            for option in message.params["options"]:
                if option.get("kind") == f"{verdict}_once" and "optionId" in option:
                    ctx.log.info("decided", kind=kind, verdict=verdict)
                    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
            break
        return await next(message)
