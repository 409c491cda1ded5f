"""Refuses the misspelt names that would leave a check with nothing to find."""

import functools
import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.graders.base import Grader
from evalgate.graders.custom import check
from evalgate.graders.tool_calls import called_tool, tool_calls
from evalgate.graders.trace import not_called_tool, tool_order
from evalgate.schema.errors import Aborted, DefinitionError
from evalgate.schema.run import Run
from evalgate.schema.spelling import near_miss
from evalgate.schema.text import shorten
from evalgate.targets.base import Target
from evalgate.targets.binding import names_in_code
from evalgate.targets.runtime import Runtime
from evalgate.targets.tools import declared_tool_names


def refuse_misspelt_variables(suite: Suite, entry: SuiteCase, target: Target) -> None:
    """A variable that a check or the fixture reads by name is not meant for the target."""
    readers = [g.fn for g in entry.graders if isinstance(g, check)] + [suite.around_case]
    meant = {name for fn in readers if inspect.isfunction(fn) for name in names_in_code(fn)}
    target.refuse_misspelt(entry.case.variables, entry.case.messages, meant)


def forbidden_tool(grader: Grader) -> str | None:
    """Name the tool that a grader wants no call to."""
    if isinstance(grader, not_called_tool) or (
        isinstance(grader, called_tool) and grader.times == 0
    ):
        return grader.name
    return None


class ForbiddenTools:
    """Checks forbidden names against the target's tools, and then against the calls it makes."""

    def __init__(
        self, suite: Suite, entries: Sequence[SuiteCase], target: Target, runtime: Runtime
    ) -> None:
        self._suite, self._entries = suite, entries
        self._target, self._runtime = target, runtime

    def check_declared(self, graders: Iterable[Grader]) -> None:
        for grader in graders:
            if (name := forbidden_tool(grader)) and (
                fault := self._fault(grader, name, self._target.tool_names(self._runtime))
            ):
                raise DefinitionError(fault)

    def check_called(self, entry: SuiteCase, run: Run) -> None:
        """Some tools are known only once they are called, as those of an app over HTTP."""
        for grader in entry.graders if run.tool_calls else ():
            if name := forbidden_tool(grader):
                called = {call.name for call in run.tool_calls}
                if not _is_deliberate(entry, name, called) and (
                    fault := self._fault(grader, name, called) or _misspelt_argument(grader, run)
                ):
                    case = shorten(entry.case.name)
                    raise Aborted(f"suite {self._suite.name!r}: case {case!r}: {fault}")

    def _fault(self, grader: Grader, name: str, tools: Collection[str]) -> str | None:
        nearest = None if name in tools else near_miss(name, tools)
        if nearest is None or name in declared_tool_names() or name in self._real_names:
            return None
        return (
            f"{grader.label} names no tool of {self._target.name}, so it could never fail. "
            f"Did you mean {shorten(nearest)!r}? If {shorten(name)!r} is a tool too, declare it "
            "with @tool, or expect a call to it in another case."
        )

    @functools.cached_property
    def _real_names(self) -> set[str]:
        """The target's tools, and those that any case mocks or expects a call to."""
        names = set(self._target.tool_names(self._runtime))
        for entry in (*self._suite.entries, *self._entries):
            names.update(mock["toolName"] for mock in entry.case.tool_mocks or ())
            names.update(_expected_tools(entry))
        return names


def _expected_tools(entry: SuiteCase) -> Iterator[str]:
    for grader in entry.graders:
        if isinstance(grader, called_tool) and grader.times != 0:
            yield grader.name
        elif isinstance(grader, tool_order):
            yield from grader.names
        elif isinstance(grader, tool_calls):
            yield from (call["name"] for call in grader.calls)


def _is_deliberate(entry: SuiteCase, name: str, called: Collection[str]) -> bool:
    """A case that expects one spelling and forbids the other tells the two apart."""
    return near_miss(name, called) in set(_expected_tools(entry))


def _misspelt_argument(grader: Grader, run: Run) -> str | None:
    if not isinstance(grader, called_tool) or not (wanted := grader.args):
        return None
    calls = (call.args for call in run.tool_calls if call.name == grader.name)
    given = {key for args in calls if isinstance(args, Mapping) for key in args}
    for key in wanted:
        if key not in given and (nearest := near_miss(key, given.difference(wanted))):
            return (
                f"{grader.label} could never fail: no call has the argument {shorten(key)!r}. "
                f"Did you mean {shorten(nearest)!r}? If the tool takes both, use a check."
            )
    return None
