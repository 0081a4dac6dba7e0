"""Scripts and hooks, checked and brought into one form."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, get_args

import msgspec

from acpsim import steps
from acpsim._agent.options import Situation
from acpsim._agent.v1 import SESSIONLESS_METHODS
from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._base.match import Matcher, Series, check_matcher, describe, match
from acpsim._protocol.events import Prompt
from acpsim._protocol.versions import dialect_for
from acpsim._rpc.codec import encode
from acpsim.steps import Step, _flatten

# A Series holds answers of the other two forms.
Answer: TypeAlias = tuple[Step, ...] | Callable[[Any], Any] | Series

_SESSION_STEPS = (
    *("say", "think", "plan", "update", "tool", "ask", "read_file", "write_file", "run"),
    *("rewrite", "background", "unprompted", "take_prompt"),
)


class Rule(msgspec.Struct, frozen=True):
    matcher: Matcher
    answer: Answer


class Script:
    """Rules, of which the first that matches wins. Exact texts are looked up, not tried."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self._exact: dict[str, int] = {}
        self._others: list[int] = []
        for index, rule in enumerate(rules):
            if isinstance(rule.matcher, str):
                self._exact.setdefault(rule.matcher.strip(), index)
            else:
                self._others.append(index)

    def find(self, text: str) -> tuple[int, object] | None:
        """The number of the rule for this text, and what its matcher gave."""
        exact = self._exact.get(text)
        for index in self._others:
            if exact is not None and index > exact:
                break
            if found := match(self.rules[index].matcher, text):
                return index, found
        return None if exact is None else (exact, True)


class Hook(msgspec.Struct, frozen=True):
    before: Answer = ()
    after: Answer = ()
    result: Mapping[str, Any] | Series | None = None


Hooks: TypeAlias = Mapping[str, Hook | Series]
Reactions: TypeAlias = Mapping[str, tuple[Step, ...]]


def read_script(script: object) -> list[Rule]:
    pairs = list(script.items()) if isinstance(script, Mapping) else script
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise InputError(
            'script maps prompts to answers, as in {"hello": "Hi there"}, or is the path of a '
            f"script file; it is not {shorten(repr(script))}"
        )
    rules = []
    for matcher, answer in pairs:
        check_matcher(matcher)
        try:
            rules.append(Rule(matcher, read_answer(answer)))
        except InputError as error:
            raise InputError(f"script rule {describe(matcher)}: {error}") from None
    return rules


def read_answer(answer: object) -> Answer:
    if isinstance(answer, Series):
        return Series(tuple(map(read_answer, answer.answers)))
    if callable(answer) and getattr(answer, "__module__", None) != steps.__name__:
        return answer
    return () if answer is None else _flatten(answer)


def read_default(answer: object) -> Answer:
    try:
        return read_answer(answer)
    except InputError as error:
        raise InputError(f"default: {error}") from None


def read_reactions(reactions: object) -> Reactions:
    if not isinstance(reactions, Mapping):
        raise InputError('reactions maps situations to steps, as in {"cancel": fail("aborted")}')
    read = {}
    for name, answer in reactions.items():
        if name not in (known := get_args(Situation)):
            raise InputError(f"reactions: unknown situation {name!r}{suggestion(name, known)}")
        try:
            read[name] = _flatten(answer)
        except InputError as error:
            raise InputError(f"reaction {name!r}: {error}") from None
    return read


def read_hooks(hooks: object) -> Hooks:
    if not isinstance(hooks, Mapping):
        raise InputError('hooks maps methods to hooks, as in {METHOD: {"before": […]}}')
    read: dict[str, Hook | Series] = {}
    for method, hook in hooks.items():
        try:
            _check_method(method)
            if isinstance(hook, Series):
                read[method] = Series(tuple(_read_hook(method, each) for each in hook.answers))
            else:
                read[method] = _read_hook(method, hook)
        except InputError as error:
            raise InputError(f"hook {method!r}: {error}") from None
    return read


def _check_method(method: object) -> None:
    if not isinstance(method, str):
        raise InputError("a hook's key is the name of a method")
    dialect = dialect_for()
    served = [name for name, known in dialect.methods.items() if known.side == "agent"]
    if method in dialect.methods and method not in served:
        raise InputError(f"the agent does not serve this method{suggestion('', served)}")
    dialect.check_spelling(method)


def _read_hook(method: str, hook: object) -> Hook:
    if hook is None:
        return Hook()
    if not isinstance(hook, Mapping):
        raise InputError('a hook is a dict with "before", "after" or "result"')
    for key in hook:
        if key not in Hook.__struct_fields__:
            raise InputError(f"unknown key {key!r}{suggestion(key, Hook.__struct_fields__)}")
    read = Hook(read_answer(hook.get("before")), read_answer(hook.get("after")), hook.get("result"))
    for result in read.result.answers if isinstance(read.result, Series) else [read.result]:
        if result is not None and not isinstance(result, dict):
            raise InputError(f'"result" is a dict of fields to add, not {shorten(repr(result))}')
        try:
            encode(result)
        except TypeError as error:
            raise InputError(f'"result" cannot be sent as JSON: {error}') from None
    for step in (*fixed_steps(read.before), *fixed_steps(read.after)):
        if method in SESSIONLESS_METHODS and step.name in _SESSION_STEPS:
            raise InputError(f"{step.name} needs a session, and this method has none")
        if step.name == "stop" and not isinstance(dialect_for().read_call(method, {}), Prompt):
            raise InputError('stop ends a prompt; here use fail, or "result"')
    return read


def fixed_steps(answer: Answer) -> list[Step]:
    """The outermost steps that an answer may play, as far as they are known beforehand."""
    if isinstance(answer, Series):
        return [step for each in answer.answers for step in fixed_steps(each)]
    return list(answer) if isinstance(answer, tuple) else []
