"""Graders of tool calls and their arguments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from evalgate.graders import arguments
from evalgate.graders.base import PASSED, Finding, miss
from evalgate.graders.pairing import pair
from evalgate.graders.trace import TraceGrader, how_often, tools_called, tools_in_order
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json, JsonObject, json_equal
from evalgate.schema.run import Run, ToolCall
from evalgate.schema.text import plural, quote, shorten

_SHOWN = 3
_EXAMPLE = '{"name": "search", "args": {"query": "refunds"}}'


class called_tool(TraceGrader):
    """Passes when the tool was called with every key of `args`; exactly `times` times, if given."""

    name: str
    _: KW_ONLY
    args: Mapping[str, Any] | None = None
    times: int | None = None

    def _validate(self) -> None:
        self._store(
            name=arguments.text(self.name, "name"), args=arguments.tool_arguments(self.args)
        )
        if self.times is not None:
            self._store(times=arguments.count(self.times, "times"))

    def _grade_trace(self, run: Run) -> Finding:
        named = [call for call in run.tool_calls if call.name == self.name]
        fitting = sum(_has_arguments(call, self.args) for call in named)
        if fitting > 0 if self.times is None else fitting == self.times:
            return PASSED
        name = shorten(self.name)
        if not named:
            return miss(f"expected a call to {name}, but {tools_called(run)}")
        if self.times is not None and (fitting or self.args is None):
            such = " with those arguments" if self.args else ""
            return miss(
                f"expected {plural(self.times, 'call')} to {name}{such}, "
                f"but it was called {how_often(fitting)}{such}"
            )
        differences = [_difference(call, self.args or {}) for call in named[:_SHOWN]]
        return miss(f"{name} was called {how_often(len(named))}, {_some(differences, len(named))}")

    def could_fail(self, tool: str) -> bool:
        return self.times is not None and tool in ("", self.name)

    def could_pass(self, run: Run, tool: str) -> bool:
        fitting = sum(c.name == self.name and _has_arguments(c, self.args) for c in run.tool_calls)
        return tool in ("", self.name) and (self.times is None or fitting < self.times)


class tool_calls(TraceGrader):
    """Passes when each `{"name", "args"?}` pairs with a call of its own, and none is left over."""

    calls: Sequence[Mapping[str, Any]]
    _: KW_ONLY
    ordered: bool = False
    allow_extra: bool = False

    def _validate(self) -> None:
        arguments.flag(self.ordered, "ordered")
        arguments.flag(self.allow_extra, "allow_extra")
        calls = []
        for index, call in enumerate(arguments.sequence(self.calls, "calls", f"[{_EXAMPLE}]")):
            try:
                calls.append(_expected_call(call))
            except DefinitionError as error:
                raise error.within(f"calls[{index}]", f"calls[{index}]") from None
        self._store(calls=calls)

    def _grade_trace(self, run: Run) -> Finding:
        unmet, spare = pair(self.calls, run.tool_calls)
        problems = []
        if unmet:
            missing = (_wanted(self.calls[index]) for index in unmet[:_SHOWN])
            problems.append(f"expected but not called: {_some(missing, len(unmet))}")
        if self.allow_extra:
            # Extra calls are no fault, but one to a tool that was expected is likely the near miss.
            lacking = {self.calls[index]["name"] for index in unmet}
            spare = [index for index in spare if run.tool_calls[index].name in lacking]
        if spare:
            extra = (self._spare(run.tool_calls[index], unmet) for index in spare[:_SHOWN])
            problems.append(f"called but not expected: {_some(extra, len(spare))}")
        elif unmet:
            problems.append(tools_called(run))
        if problems:
            return miss("\n".join(problems))
        return self._grade_order(run) if self.ordered else PASSED

    def could_fail(self, tool: str) -> bool:
        return not self.allow_extra

    def could_pass(self, run: Run, tool: str) -> bool:
        unmet, spare = pair(self.calls, run.tool_calls)
        lacking = {self.calls[index]["name"] for index in unmet}
        return bool(lacking) and tool in ("", *lacking) and (self.allow_extra or not spare)

    def _spare(self, call: ToolCall, unmet: list[int]) -> str:
        for wanted in (self.calls[index] for index in unmet):
            if wanted["name"] == call.name:
                return f"{shorten(call.name)} {_difference(call, wanted.get('args', {}))}"
        return f"{shorten(call.name)} {quote(call.args or {})}"

    def _grade_order(self, run: Run) -> Finding:
        """In a fixed order, taking the earliest call that fits is never the wrong choice."""
        remaining = iter(run.tool_calls)
        for index, wanted in enumerate(self.calls):
            name, args = wanted["name"], wanted.get("args")
            if not any(call.name == name and _has_arguments(call, args) for call in remaining):
                return miss(
                    f"expected {_wanted(wanted)} after {_wanted(self.calls[index - 1])}, "
                    f"but {tools_in_order(run)}"
                )
        return PASSED


def _expected_call(call: object) -> JsonObject:
    if not isinstance(call, Mapping):
        raise DefinitionError(
            f"a call is a dict, such as {_EXAMPLE}; got {arguments.describe(call)}"
        )
    refuse_unknown_keys(call, ("name", "args"))
    name = arguments.text(call.get("name"), "name")
    args = arguments.tool_arguments(call.get("args"))
    return {"name": name} if args is None else {"name": name, "args": args}


def _has_arguments(call: ToolCall, wanted: Mapping[str, Json] | None) -> bool:
    if wanted is None:
        return True
    given = {} if call.args is None else call.args
    return isinstance(given, dict) and all(
        key in given and json_equal(value, given[key]) for key, value in wanted.items()
    )


def _difference(call: ToolCall, wanted: Mapping[str, Json]) -> str:
    """Only the arguments that kept the call from fitting."""
    given = {} if call.args is None else call.args
    if not isinstance(given, dict):
        return f"with arguments that are not a JSON object: {quote(given)}"
    parts = [
        f"{key} {quote(given[key])}" if key in given else f"no {key}"
        for key, value in wanted.items()
        if key not in given or not json_equal(value, given[key])
    ]
    return f"with {shorten(', '.join(parts), 400)}"


def _wanted(call: Mapping[str, Json]) -> str:
    return shorten(call["name"]) + (f" {quote(call['args'])}" if "args" in call else "")


def _some(shown: Iterable[str], total: int) -> str:
    return "; ".join(shown) + (f"; and {total - _SHOWN:,} more" if total > _SHOWN else "")
