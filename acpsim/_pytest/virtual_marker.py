"""What the marker `acp_virtual_time` does."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import Any

import pytest
from anyio.pytest_plugin import extract_backend_and_options, get_runner

from acpsim._base.errors import InputError
from acpsim._base.virtual_time import clock_is_virtual, virtual_time

_REAL = "acp_virtual_time: the clock is real, "
_NOT_ASYNC = _REAL + (
    "as this test is not async. Make it so, or start its loop yourself:\n"
    "  backend, options = virtual_time()\n"
    "  anyio.run(main, backend=backend, backend_options=options)"
)
_OTHER_LOOP = _REAL + (
    "as an async fixture of a wider scope has started the loop already, or anyio_backend names "
    "a loop or a clock of its own. Give that fixture function scope, or have anyio_backend "
    "return virtual_time(…)."
)
_OTHER_PLUGIN = _REAL + (
    "as anyio's plugin does not run this test. Mark it with @pytest.mark.anyio, or for "
    "pytest-asyncio put this in conftest.py:\n"
    "  @pytest.hookimpl(optionalhook=True)\n"
    "  def pytest_asyncio_loop_factories(config, item):\n"
    '      if item.get_closest_marker("acp_virtual_time"):\n'
    '          return {"virtual": acpsim.virtual_time()[1]["loop_factory"]}\n'
    '      return {"real": asyncio.new_event_loop}\n'
    "Before pytest-asyncio 1.4 there is no such hook; see docs/virtual-time.md."
)


def around_fixture(
    marker: pytest.Mark, function: object, request: pytest.FixtureRequest
) -> AbstractContextManager[object]:
    """An async fixture may be what starts the test's loop."""
    is_async = iscoroutinefunction(function) or isasyncgenfunction(function)
    if is_async and "anyio_backend" in request.fixturenames:
        return _virtual_runner(marker, request.getfixturevalue("anyio_backend"))
    return nullcontext()


@contextmanager
def around_test(marker: pytest.Mark, item: pytest.Item) -> Iterator[None]:
    """Offer a virtual loop, and have the test look at the clock that it really got."""
    given = getattr(getattr(item, "obj", None), "hypothesis", None)
    holder, name = (given, "inner_test") if given else (item, "obj")
    test: Any = getattr(holder, name, None)
    if not iscoroutinefunction(test):
        if marker in item.own_markers:  # a marked module or class may hold plain tests too
            pytest.fail(_NOT_ASYNC, pytrace=False)
        yield
        return
    backend = getattr(item, "funcargs", {}).get("anyio_backend")
    by_anyio = backend and not item.get_closest_marker("asyncio")

    @wraps(test)
    async def checked(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not clock_is_virtual():
            pytest.fail(_OTHER_LOOP if by_anyio else _OTHER_PLUGIN, pytrace=False)
        return await test(*args, **kwargs)

    setattr(holder, name, checked)
    try:
        with _virtual_runner(marker, backend) if by_anyio else nullcontext():
            yield
    finally:
        setattr(holder, name, test)


def _virtual_runner(marker: pytest.Mark, backend: object) -> AbstractContextManager[object]:
    """anyio has one runner at a time, so whatever asks for one meanwhile gets this."""
    if marker.args or marker.kwargs.keys() - {"grace"}:
        raise InputError("acp_virtual_time takes only grace=; anyio_backend picks the backend")
    name, options = extract_backend_and_options(backend)
    if not options.get("use_uvloop"):
        options = virtual_time(name, **marker.kwargs)[1] | options
    return get_runner(name, options)
