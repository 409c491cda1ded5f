"""Refuses the misspelt names that would leave a check with nothing to find."""

import functools
import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import cast

from evalgate.definitions.suite import Suite, SuiteCase, graders_of
from evalgate.graders.base import Grader
from evalgate.graders.tool_calls import called_tool, tool_calls
from evalgate.graders.trace import not_called_tool, tool_order
from evalgate.schema.alternatives import choices
from evalgate.schema.errors import Aborted, DefinitionError
from evalgate.schema.run import Run
from evalgate.schema.spelling import near_miss
from evalgate.schema.text import shorten
from evalgate.targets.base import Runtime, Target
from evalgate.targets.binding import names_in_code
from evalgate.targets.tools.tool import declared_tool_names

_NAMESPACE = re.compile(r".+(?:[.:/]|__)(?=.)")
_TOOL_WORD = re.compile(r"^tool[_-]|[_-]tool$|(?<=[a-z])Tool$")


def refuse_misspelt_variables(suite: Suite, entry: SuiteCase, target: Target) -> None:
    """Refuse a variable that nearly names a parameter, unless a check or fixture reads it."""
    if not (entry.case.variables or entry.case.messages):
        return
    target.refuse_misspelt(entry.case.variables, entry.case.messages, names_read(suite, entry))


def names_read(suite: Suite, entry: SuiteCase) -> frozenset[str]:
    """List the names in a case's checks and fixture, among which are the variables they read."""
    names, fixture = _names_in_checks(entry.graders), suite.around_case
    return names | names_in_code(fixture) if fixture and inspect.isfunction(fixture) else names


@functools.lru_cache(maxsize=256)
def _names_in_checks(graders: tuple[Grader, ...]) -> frozenset[str]:
    checks = [code.fn for grader in graders if (code := grader.code)]
    return frozenset(name for fn in checks if inspect.isfunction(fn) for name in names_in_code(fn))


def forbidden_tool(grader: Grader) -> str | None:
    """Name the tool that a grader wants no call to."""
    # Not `isinstance`, which is slow for an abstract base, and this runs for every case.
    kinds = type(grader).__mro__
    if not_called_tool in kinds or (called_tool in kinds and cast(called_tool, grader).times == 0):
        return cast(not_called_tool, grader).name
    return None


@functools.lru_cache(maxsize=1024)
def _nearest_tool(name: str, tools: frozenset[str]) -> str | None:
    """Find the tool that `name` misspells, or names with a namespace or "tool" added or dropped."""
    if name in tools:
        return None
    if nearest := near_miss(name, tools):
        return nearest
    for other in sorted(tools):
        # `admin.delete` is not `notes.delete`.
        if not (_NAMESPACE.match(name) and _NAMESPACE.match(other)):
            ours, theirs = (_TOOL_WORD.sub("", _NAMESPACE.sub("", n)) for n in (name, other))
            if ours == theirs or near_miss(ours, [theirs]):
                return other
    return None


class ForbiddenTools:
    """Checks forbidden names against the target's tools, and then against the calls it makes."""

    def __init__(
        self, suite: Suite, entries: Sequence[SuiteCase], target: Target, runtime: Runtime
    ) -> None:
        self._suite, self._entries = suite, entries
        self._target, self._runtime = target, runtime

    def check_declared(self, graders: Iterable[Grader]) -> None:
        """Check the declared tools. A case added in the store is left to `check_called`."""
        ours = {*map(id, graders_of([entry for entry in self._entries if not entry.added]))}
        tools = self._target.tool_names(self._runtime)
        for grader in graders:
            name = id(grader) in ours and forbidden_tool(grader)
            if name and (fault := self._fault(grader, name, tools, None)):
                raise DefinitionError(fault)

    def check_called(self, entry: SuiteCase, run: Run) -> None:
        """Check the tools that a run called, since some, as over HTTP, are not declared."""
        for grader in entry.graders if run.tool_calls or entry.added else ():
            if name := forbidden_tool(grader):
                called = frozenset([call.name for call in run.tool_calls])
                if entry.added:
                    called = called.union(self._target.tool_names(self._runtime))
                fault = self._fault(grader, name, called, entry) or _misspelt_argument(grader, run)
                if fault and not _is_deliberate(entry, name, called):
                    if entry.added:
                        run.error = f"this case comes from the store, and cannot be graded: {fault}"
                        return
                    case = shorten(entry.case.name)
                    raise Aborted(f"suite {self._suite.name!r}: case {case!r}: {fault}")

    def _fault(
        self, grader: Grader, name: str, tools: Collection[str], entry: SuiteCase | None
    ) -> str | None:
        nearest = _nearest_tool(name, frozenset(tools))
        if nearest is None or name in declared_tool_names() or name in self._real_names:
            return None
        if entry and name in _named_tools(entry):
            return None
        return (
            f"{grader.label} names no tool of {self._target.name}, so it could never fail. "
            f"Did you mean {shorten(nearest)!r}? If {shorten(name)!r} is a tool too, declare it "
            "with @tool, or expect a call to it in another case."
        )

    @functools.cached_property
    def _real_names(self) -> set[str]:
        """The target's tools, and those that a case of the checkout mocks or expects a call to."""
        names = set(self._target.tool_names(self._runtime))
        for entry in (*self._suite.entries, *self._entries):
            if not entry.added:
                names.update(_named_tools(entry))
        return names


def _named_tools(entry: SuiteCase) -> set[str]:
    return {*(mock["toolName"] for mock in entry.case.tool_mocks or ()), *_expected_tools(entry)}


def _expected_tools(entry: SuiteCase) -> Iterator[str]:
    for grader in entry.graders:
        if isinstance(grader, called_tool) and grader.times != 0:
            yield grader.name
        elif isinstance(grader, tool_order):
            yield from grader.names
        elif isinstance(grader, tool_calls):
            yield from (call["name"] for call in grader.calls)


def _is_deliberate(entry: SuiteCase, name: str, called: frozenset[str]) -> bool:
    """Whether a case expects one spelling and forbids the other."""
    return _nearest_tool(name, called) in set(_expected_tools(entry))


def _misspelt_argument(grader: Grader, run: Run) -> str | None:
    if not isinstance(grader, called_tool) or not grader.args:
        return None
    wanted = [key for choice in choices(grader.args) for key in choice]
    calls = (call.args for call in run.tool_calls if call.name == grader.name)
    given = {key for args in calls if isinstance(args, Mapping) for key in args}
    for key in wanted:
        if key not in given and (nearest := near_miss(key, given.difference(wanted))):
            return (
                f"{grader.label} could never fail: no call has the argument {shorten(key)!r}. "
                f"Did you mean {shorten(nearest)!r}? If the tool takes both, use a check."
            )
    return None
