"""A script as YAML: its structure in blocks, and each payload on one line."""

import io
import json
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from acpsim._base.errors import printable
from acpsim._files.document import MAX_YAML_SIZE
from acpsim._rpc.codec import encode


class Block(dict[str, Any]):
    """A mapping with a line for each key."""


class Lines(list[Any]):
    """A list with a line for each item."""


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _mapping(representer: _Representer, value: dict[str, Any]) -> Any:
    pairs = list(value.items())  # a dict would be sorted
    return representer.represent_mapping("tag:yaml.org,2002:map", pairs, type(value) is dict)


def _sequence(representer: _Representer, value: list[Any]) -> Any:
    return representer.represent_sequence("tag:yaml.org,2002:seq", value, type(value) is list)


def _text(representer: _Representer, text: str) -> Any:
    lines = text.split("\n")
    is_tidy = text[:1].strip() and not text.endswith("\n\n") and " \n" not in f"{text}\n"
    if not all(map(str.isprintable, lines)) or (lines[1:] and not is_tidy):
        style: str | None = '"'
    else:
        style = "|" if lines[1:] else None
    return representer.represent_scalar("tag:yaml.org,2002:str", text, style)


_REPRESENTERS: dict[type, Any] = {
    Block: _mapping,
    dict: _mapping,
    Lines: _sequence,
    list: _sequence,
    str: _text,
}
for _kind, _represent in _REPRESENTERS.items():
    _Representer.add_representer(_kind, _represent)


def as_text(script: Block, remarks: list[str]) -> str:
    """One that is too large to be read as YAML is JSON."""
    if len(encode(script)) < MAX_YAML_SIZE:
        yaml = YAML(typ="safe", pure=True)
        yaml.Representer, yaml.width = _Representer, 1 << 30
        yaml.brace_single_entry_mapping_in_flow_sequence = True
        yaml.dump(script, out := io.StringIO())
        text = "".join(f"# {printable(remark)}\n" for remark in remarks) + out.getvalue()
        if len(text.encode()) <= MAX_YAML_SIZE:
            return text
    return json.dumps(script, indent=1) + "\n"
