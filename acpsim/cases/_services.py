"""A case's fake model and services: read from its file, started for a run, and judged."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeAlias

from acpsim._files.document import Node
from acpsim.cases._offline import MODEL_URL
from acpsim.services._github import GitHubService
from acpsim.services._http import HttpService
from acpsim.services._model import ModelService
from acpsim.services._routes import read_routes
from acpsim.services._script import read_model
from acpsim.services._service import Call, Service

Start: TypeAlias = Callable[[], Service]

KINDS = {"http": HttpService, "github": GitHubService}


def read_services(model: Node | None, services: Mapping[str, Node]) -> dict[str, Start]:
    """What starts each one, by the variable that will hold its address."""
    starts: dict[str, Start] = {}
    for variable, node in services.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII) or variable == MODEL_URL:
            raise node.error("name a service by the variable for its address, as in GITHUB_API_URL")
        given = node.fields(KINDS)
        if len(given) != 1:
            raise node.error("a service has either `http` or `github`, with its routes")
        [(kind, routes)] = given.items()
        starts[variable] = partial(KINDS[kind], read_routes(_or_file(routes)), False, 0)
    if model:
        starts[MODEL_URL] = partial(ModelService, read_model(_or_file(model)), False, 0)
    return starts


def misses(calls: Mapping[str, list[Call]]) -> Iterator[str]:
    """Agents often swallow a service's error, or pass it on as their reply."""
    for variable, made in calls.items():
        name = "fakeModel" if variable == MODEL_URL else f"services: {variable}"
        errors = dict.fromkeys(call.error for call in made if call.error)
        yield from (f"{name}: {error}" for error in list(errors)[:10])


def unused_model(calls: Mapping[str, list[Call]]) -> Iterator[str]:
    if MODEL_URL in calls and not any(call.method == "POST" for call in calls[MODEL_URL]):
        yield "fakeModel: the agent never called it, so it may have used a real model"


def _or_file(node: Node) -> Node | Path:
    if node.is_mapping or node.is_list or node.is_null:
        return node
    path: Path = Path(node.file).parent / node.read(str)
    if not os.path.isfile(path):
        raise node.error(f"there is no file {path}; the path is relative to this file")
    return path
