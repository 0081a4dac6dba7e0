import re

import pytest

from acpsim import memory_host, sequence
from examples.publish_changes import publish_changes

pytestmark = pytest.mark.anyio


async def test_a_clean_tree_then_changes_then_a_commit():
    def commit(call):
        host.files["/repo/.git/COMMIT_EDITMSG"] = call.argv[-1]

    host = memory_host(
        exec={
            "git status --porcelain": sequence("", " M a.py\n"),
            re.compile(r"^git (add|push)"): None,
            re.compile(r"^git commit"): commit,
            "gh pr create --fill": "https://example.com/pull/7\n",
        }
    )

    assert await publish_changes(host, "/repo", "Fix it") is None
    assert len(host.calls) == 1

    assert await publish_changes(host, "/repo", "Fix $it") == "https://example.com/pull/7"
    assert host.files["/repo/.git/COMMIT_EDITMSG"] == "Fix $it"
    assert [call.argv[1] for call in host.calls[1:]] == ["status", "add", "commit", "push", "pr"]
    assert {call.options.cwd for call in host.calls} == {"/repo"}


async def test_a_refused_push_opens_no_pull_request():
    host = memory_host(exec={"git push": {"code": 1, "stderr": "denied"}, re.compile("^git"): "M"})
    with pytest.raises(RuntimeError, match="git push failed: denied"):
        await publish_changes(host, "/repo", "Fix it")
    assert host.calls[-1].argv == ("git", "push")
