"""What real agents do, as script files. Each was measured in the mode in which it asks first."""

import os
from functools import cache
from typing import Any, get_args

from acpsim._agent.options import Like

NAMES: tuple[Like, ...] = get_args(Like)


@cache
def load_profile(name: Like) -> dict[str, Any]:
    from acpsim._agent.script.file import load_options

    return load_options(os.path.join(os.path.dirname(__file__), f"{name}.yaml"))
