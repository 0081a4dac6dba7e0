"""Placeholders in a route's reply, or in a model's step."""

import re
from typing import Any


def filled(value: Any, names: dict[str, str]) -> Any:
    """With `{{name}}` filled in, once. One that stands for nothing stays as typed."""
    if isinstance(value, str):
        return re.sub(r"\{\{ *([\w.*]+) *\}\}", lambda found: names.get(found[1], found[0]), value)
    if isinstance(value, list):
        return [filled(item, names) for item in value]
    if isinstance(value, dict):
        return {key: filled(member, names) for key, member in value.items()}
    return value
