"""Answers a fork's tool calls with the results that its base run got."""

import json
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import Json, canonical, copy_json, json_equal
from evalgate.schema.run import ToolCall
from evalgate.schema.secrets import MARKER, mask_json
from evalgate.schema.text import plural, quote, shorten
from evalgate.store import lifecycle
from evalgate.store.runs import read_journal
from evalgate.targets.flows.steps import failure_described_as
from evalgate.tracing.tool_calls import merge_tool_calls
from evalgate.tracing.trace import MockServer, Trace, is_unrecorded

_HELD_BACK = "the fork held back "
_REMEDY = (
    'fork again with --real-tools (real_tools=True in Client, realTools in the API and MCP, "Run '
    'new tool calls for real" on the page).'
)
_BARE_OBJECT = re.compile(r"<[\w.<>]+ object at 0x[0-9a-fA-F]+>")


class BaseCalls:
    """The calls that a fork may repeat, each once. Any other runs only with `real_tools`."""

    def __init__(self, calls: list[ToolCall], *, real_tools: bool) -> None:
        self.real_tools = real_tools
        self._all = calls
        self._lock = threading.Lock()
        self._left: defaultdict[str, list[ToolCall]] = defaultdict(list)
        for call in calls:
            self._left[call.name].append(call)

    def claim(self, trace: Trace, call: ToolCall) -> MockServer | None:
        """Find what answers a call. None lets the real tool run."""
        earlier = next(filter(None, map(self.take, _as_stored(trace, call))), None)
        if earlier and not _loss(earlier):
            return _Result(earlier)
        if not self.real_tools:
            cause = _loss(earlier) if earlier else self._shortfall(call)
            trace.stop(
                f"{_HELD_BACK}{shorten(call.name)} with {quote(call.args)}: {cause}. "
                f"To run the real tool, {_REMEDY}"
            )
        return None

    def serve(self, trace: Trace, call: ToolCall) -> Json:
        server = self.claim(trace, call)
        assert server, "with real tools, calls are claimed one by one"
        return server.serve(trace, call)

    def take(self, call: ToolCall) -> ToolCall | None:
        """Use up the base's call with this name and these arguments, the same step's first."""
        with self._lock:
            left = self._left[call.name]
            same = [index for index, each in enumerate(left) if json_equal(each.args, call.args)]
            same.sort(key=lambda index: left[index].step != call.step)
            return left.pop(same[0]) if same else None

    def _shortfall(self, call: ToolCall) -> str:
        args = mask_json(call.args)
        made = sum(each.name == call.name and json_equal(each.args, args) for each in self._all)
        if made:
            return f"its base made that call only {plural(made, 'time')}"
        return "its base has no result for that call"


@dataclass(frozen=True)
class _Result:
    earlier: ToolCall

    def serve(self, trace: Trace, call: ToolCall) -> Json:
        if self.earlier.error is not None:
            raise failure_described_as(self.earlier.error)
        return copy_json(self.earlier.output)


def with_remedy(fault: str) -> str:
    """Add a fork's remedy to the fault of a guard that it shares with a case's replay."""
    if fault.startswith(_HELD_BACK) or "replay" not in fault:
        return fault
    return f"{fault.rstrip('.')}. A fork replays tool calls. To run real tools, {_REMEDY}"


def read_base_calls(connection: Connection, base_id: str | None) -> list[ToolCall]:
    """Read a base's finished calls. If it is a fork, add those of its own base that it left out."""
    calls: list[ToolCall] = []
    known: Counter[tuple[str, str]] = Counter()
    while base_id and (base := lifecycle.run_by_id(connection, base_id)):
        seen: Counter[tuple[str, str]] = Counter()
        for entry in read_journal(connection, base.id):
            if isinstance(call := entry.span, ToolCall) and _has_ended(call):
                key = call.name, canonical(call.args)
                seen[key] += 1
                if seen[key] > known[key]:
                    calls.append(call)
        known |= seen
        base_id = base.replay_of
    return calls


def _has_ended(call: ToolCall) -> bool:
    """Whether the tool gave its answer: it was not only asked for, cut short or held back."""
    if call.error is not None:
        return not call.error.startswith((_HELD_BACK, "CancelledError", "GeneratorExit"))
    return call.duration_ms is not None or call.output is not None


def _as_stored(trace: Trace, call: ToolCall) -> Iterator[ToolCall]:
    """Yield the forms that the store may hold of a call: masked, and in a model's own words."""
    yield replace(call, args=mask_json(call.args))
    for asked in reversed(trace.observed):
        if asked.name == call.name:
            merged, *apart = merge_tool_calls([replace(call)], [replace(asked)], [])
            if not apart:
                yield replace(call, args=mask_json(merged.args))


def _loss(call: ToolCall) -> str | None:
    """Say why a stored result cannot stand for the real one, if so."""
    stored = json.dumps(call.output)
    if MARKER in stored:
        return "its base's result holds a secret, which was stored masked"
    if is_unrecorded(call.output) or _BARE_OBJECT.search(stored):
        return "its base's result is a stream or an object, which could not be stored"
    return None
