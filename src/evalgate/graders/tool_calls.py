"""Graders of tool calls and their arguments."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any

from evalgate.graders import arguments
from evalgate.graders.arguments import Flag, OptionalCount, Text
from evalgate.graders.base import PASSED, Finding, as_source, miss
from evalgate.graders.trace import TraceGrader, how_often, tools_called, tools_in_order
from evalgate.schema.alternatives import choices, has_alternatives, includes, matches
from evalgate.schema.errors import DefinitionError, GraderError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import Run, ToolCall
from evalgate.schema.text import plural, quote, shorten

_SHOWN = 3
_OBJECT = ("args are an object",)
_EXAMPLE = '{"name": "search", "args": {"query": "refunds"}}'


class called_tool(TraceGrader):
    """Passes when the tool was called with every key of `args`; exactly `times` times, if given."""

    takes_one_of = True

    name: Text
    _: KW_ONLY
    args: Annotated[Mapping[str, Any] | None, arguments.tool_arguments] = None
    times: OptionalCount = None

    def _grade_trace(self, run: Run) -> Finding:
        named = [call for call in run.tool_calls if call.name == self.name]
        fitting = sum(_has_arguments(call, self.args) for call in named)
        if self.args and (hidden := sum(call.name == self.name for call in _hidden(run))):
            wanted = 1 if self.times is None else self.times
            if fitting == 0 if self.times is None else fitting <= wanted <= fitting + hidden:
                raise GraderError(f"cannot tell: {run.unknown['arguments']}")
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

    takes_one_of = True

    calls: Sequence[Mapping[str, Any]]
    _: KW_ONLY
    ordered: Flag = False
    allow_extra: Flag = False

    def _validate(self) -> None:
        calls = []
        for index, call in enumerate(arguments.sequence(self.calls, "calls", f"[{_EXAMPLE}]")):
            try:
                calls.append(_expected_call(call))
            except DefinitionError as error:
                raise error.within(f"calls[{index}]", f"calls[{index}]") from None
        self._store(calls=calls)

    def _grade_trace(self, run: Run) -> Finding:
        finding = self._grade_calls(run)
        if not finding.passed and (hidden := {call.name for call in _hidden(run)}):
            # The miss stands only if it would whatever those calls' arguments were.
            calls = [{"name": c["name"]} if c["name"] in hidden else c for c in self.calls]
            if self._copy_with(calls=calls)._grade_calls(run).passed:
                raise GraderError(f"cannot tell: {run.unknown['arguments']}")
        return finding

    def _grade_calls(self, run: Run) -> Finding:
        unmet, spare = _pair(self.calls, run.tool_calls)
        problems = []
        if unmet:
            missing = (_wanted(self.calls[index]) for index in unmet[:_SHOWN])
            problems.append(f"expected but not called: {_some(missing, len(unmet))}")
        if self.allow_extra:
            # Extra calls are no fault, but one to a tool that was expected is likely the near miss.
            lacking = {self.calls[index]["name"] for index in unmet}
            spare = [index for index in spare if run.tool_calls[index].name in lacking]
        if spare:
            extra = (self._describe_extra(run.tool_calls[index], unmet) for index in spare[:_SHOWN])
            problems.append(f"called but not expected: {_some(extra, len(spare))}")
        elif unmet:
            problems.append(tools_called(run))
        if problems:
            return miss("\n".join(problems))
        return self._grade_order(run) if self.ordered else PASSED

    def could_fail(self, tool: str) -> bool:
        return not self.allow_extra

    def could_pass(self, run: Run, tool: str) -> bool:
        unmet, spare = _pair(self.calls, run.tool_calls)
        lacking = {self.calls[index]["name"] for index in unmet}
        return bool(lacking) and tool in ("", *lacking) and (self.allow_extra or not spare)

    def _describe_extra(self, call: ToolCall, unmet: list[int]) -> str:
        for wanted in (self.calls[index] for index in unmet):
            if wanted["name"] == call.name:
                return f"{shorten(call.name)} {_difference(call, wanted.get('args', {}))}"
        return f"{shorten(call.name)} {quote(call.args or {})}"

    def _grade_order(self, run: Run) -> Finding:
        """Check the order greedily: the earliest call that fits is never the wrong choice."""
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


def _hidden(run: Run) -> list[ToolCall]:
    """List the calls whose arguments the run's spans do not show."""
    calls = run.tool_calls if "arguments" in run.unknown else ()
    return [call for call in calls if not isinstance(call.args, dict)]


def _has_arguments(call: ToolCall, wanted: Mapping[str, Json] | None) -> bool:
    if wanted is None:
        return True
    given = {} if call.args is None else call.args
    return isinstance(given, dict) and includes(wanted, given)


def _difference(call: ToolCall, wanted: Mapping[str, Json]) -> str:
    """Describe the arguments that kept a call from matching."""
    given = {} if call.args is None else call.args
    if not isinstance(given, dict):
        return f"with arguments that are not a JSON object: {quote(given)}"
    nearest = min((_differences(given, choice) for choice in choices(wanted)), key=len)
    return f"with {shorten(', '.join(nearest), 400)}"


def _differences(given: JsonObject, wanted: JsonObject) -> list[str]:
    return [
        f"{key} {quote(given[key])}" if key in given else f"no {key}"
        for key, value in wanted.items()
        if key not in given or not matches(value, given[key])
    ]


def _wanted(call: Mapping[str, Json]) -> str:
    if has_alternatives(call.get("args")):
        return f"{shorten(call['name'])} {shorten(as_source(call['args'], is_pattern=True))}"
    return shorten(call["name"]) + (f" {quote(call['args'])}" if "args" in call else "")


def _some(shown: Iterable[str], total: int) -> str:
    return "; ".join(shown) + (f"; and {total - _SHOWN:,} more" if total > _SHOWN else "")


def _pair(
    wanted: Sequence[Mapping[str, Json]], calls: Sequence[ToolCall]
) -> tuple[list[int], list[int]]:
    """Match expected calls to real ones (maximum bipartite matching); return the rest's indexes."""
    # Identical expectations form one group, so that 10,000 of them share one list of candidates.
    groups: dict[frozenset[Hashable], list[int]] = defaultdict(list)
    for index, call in enumerate(wanted):
        groups[_traits(call["name"], call.get("args"))].append(index)
    having: dict[Hashable, set[int]] = defaultdict(set)
    for index, made in enumerate(calls):
        for trait in _traits(made.name, {} if made.args is None else made.args):
            having[trait].add(index)

    def having_value(key: str, value: Json) -> set[int] | None:
        """Look up the calls with this argument. None if a nested `one_of` rules a look-up out."""
        if any(map(has_alternatives, values := choices(value))):
            return None
        found = [having[key, _frozen(each)] for each in values]
        return found[0] if len(found) == 1 else set().union(*found)

    def fitting(name: str, args: JsonObject | None) -> Iterable[int]:
        if args is None:
            return having[name]
        looked_up = [having_value(key, value) for key, value in args.items()]
        sets = [having[name], having[_OBJECT], *(each for each in looked_up if each is not None)]
        found = set.intersection(*sorted(sets, key=len))
        return (i for i in found if None not in looked_up or _has_arguments(calls[i], args))

    members = list(groups.values())
    candidates = [
        sorted({i for args in choices(call.get("args")) for i in fitting(call["name"], args)})
        for call in (wanted[indexes[0]] for indexes in members)
    ]
    matching = _Matching(candidates)
    # In this order few pairs need moving, and a miss names the vaguer expectation.
    order = sorted(range(len(members)), key=lambda group: len(candidates[group]))
    unmet = [i for group in order for i in members[group] if not matching.grow(group)]
    return sorted(unmet), [index for index in range(len(calls)) if index not in matching.owner]


def _traits(name: str, args: Json) -> frozenset[Hashable]:
    """Break a call into traits. It fits an expectation when it has all of the expectation's."""
    if not isinstance(args, dict):
        return frozenset([name])
    return frozenset([name, _OBJECT, *((k, _frozen(v)) for k, v in args.items())])


def _frozen(value: Json) -> Hashable:
    """Make a hashable value that is equal exactly when the values are equal as JSON."""
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return (bool, value) if isinstance(value, bool) else value


class _Matching:
    def __init__(self, candidates: list[list[int]]) -> None:
        self.owner: dict[int, int] = {}
        self._candidates = candidates
        # A taken call is never free again, so each group looks through its candidates once.
        self._untried = [iter(calls) for calls in candidates]
        self._stuck: set[int] = set()

    def grow(self, start: int) -> bool:
        """Gives a group one more call, moving other groups to other calls if that frees one."""
        if start in self._stuck:
            return False
        # For each group reached: the call it would give up, and to whom.
        handover: dict[int, tuple[int, int] | None] = {start: None}
        queue = deque([start])
        while queue:
            group = queue.popleft()
            free = next((call for call in self._untried[group] if call not in self.owner), None)
            if free is not None:
                self.owner[free] = group
                while (step := handover[group]) is not None:
                    call, group = step
                    self.owner[call] = group
                return True
            for call in self._candidates[group]:
                holder = self.owner[call]
                if holder not in handover and holder not in self._stuck:
                    handover[holder] = (call, group)
                    queue.append(holder)
        self._stuck.update(handover)
        return False
