"""What a law is, and how laws are picked, run and reported."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import anyio

from acpsim._base.errors import InputError, Mismatch, shorten, suggestion
from acpsim._base.tasks import settled

Check: TypeAlias = Callable[..., Awaitable[None]]


@dataclass(frozen=True)
class Law:
    """One law. The part of its `name` before the first hyphen is its group."""

    name: str
    summary: str
    _check: Check = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class LawReport:
    """The names of the laws that held, and those that were skipped, with the reasons."""

    passed: list[str]
    skipped: dict[str, str]


class LawFailure(Mismatch):
    """Laws were broken. `failures` maps each one's name to what was expected and what was seen."""

    def __init__(self, message: str, failures: dict[str, str]) -> None:
        super().__init__(message, failures)
        self.failures = failures

    def __str__(self) -> str:
        return str(self.args[0])


class Laws(list[Law]):
    def add(self, check: Check) -> Check:
        """A decorator: the function's name and docstring are the law's."""
        self.append(Law(check.__name__.replace("_", "-"), check.__doc__ or "", check))
        return check


class Broken(Exception):
    pass


def expect(what: str, seen: object, expected: object) -> None:
    if seen != expected:
        raise Broken(f"{what}: expected {_show(expected)}, saw {_show(seen)}")


async def expect_error(what: str, call: Awaitable[object], kind: type[Exception]) -> None:
    try:
        seen = f"the result {_show(await call)}"
    except kind:
        return
    except Exception as error:
        seen = _show(error)
    raise Broken(f"{what}: expected {kind.__name__}, saw {seen}")


@asynccontextmanager
async def made_by(factory: Callable[[], Any]) -> AsyncIterator[Any]:
    made = factory()
    if isinstance(made, AbstractAsyncContextManager):
        async with made as entered:
            yield entered
    else:
        yield await settled(made)


async def run_laws(
    laws: Sequence[Law],
    factory: object,
    subject: Callable[[], AbstractAsyncContextManager[tuple[Any, ...]]],
    only: str | Law | Iterable[str | Law] | None,
    skip: Mapping[str, str] | None,
    timeout: float,
) -> LawReport:
    if not callable(factory):
        raise InputError(f"give a function that makes one, as in lambda: …, not {factory!r}")
    skip = {} if skip is None else skip
    if not isinstance(skip, Mapping) or not all(isinstance(r, str) and r for r in skip.values()):
        raise InputError(f"skip maps laws to reasons, as in {{{laws[0].name!r}: 'why'}}: {skip!r}")
    reasons = {law: reason for name, reason in skip.items() for law in _named(laws, name)}
    if only is not None:
        names = [only] if isinstance(only, str | Law) else list(only)
        if not names:
            raise InputError("only names no law; leave it out to run them all")
        laws = list(dict.fromkeys(law for name in names for law in _named(laws, name)))

    report = LawReport([], {law.name: reasons[law] for law in laws if law in reasons})
    errors: dict[Law, Exception] = {}
    for law in laws:
        if law not in reasons:
            if error := await _attempt(law, subject, timeout):
                errors[law] = error
            else:
                report.passed.append(law.name)
    if errors:
        failures = {law.name: _explain(error) for law, error in errors.items()}
        lines = [f"{len(errors)} of {len(errors) + len(report.passed)} laws broken"]
        lines += [f"{law.name}: {law.summary}\n    {failures[law.name]}" for law in errors]
        cause = next((e for e in errors.values() if not isinstance(e, Broken)), None)
        raise LawFailure("\n  ".join(lines), failures) from cause
    return report


async def _attempt(
    law: Law, subject: Callable[[], AbstractAsyncContextManager[tuple[Any, ...]]], timeout: float
) -> Exception | None:
    broken: Exception | None = None
    try:
        with anyio.move_on_after(timeout) as scope:
            async with subject() as arguments:
                try:
                    await law._check(*arguments)
                except Exception as error:  # caught here, so that no clean-up can hide it
                    broken = error
    except InputError:
        raise
    except Exception as error:
        return broken or error
    if scope.cancelled_caught:
        return broken or Broken(f"expected an end within {timeout} s, saw none")
    return broken


def _named(laws: Sequence[Law], name: str | Law) -> list[Law]:
    found = [law for law in laws if str(name) in (law.name, law.name.partition("-")[0])]
    if not found:
        raise InputError(f"there is no law {str(name)!r}{suggestion(name, map(str, laws))}")
    return found


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, Broken) else f"expected no error, saw {_show(error)}"


def _show(value: object) -> str:
    return shorten(repr(value), 300)
