"""Answers a replay's tool calls in place of the real tools."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Literal, TypeAlias

from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, copy_json, json_equal
from evalgate.schema.run import ToolCall
from evalgate.schema.text import plural, quote, shorten
from evalgate.schema.trace import Trace

UnmatchedPolicy: TypeAlias = Literal["fail", "stub"]

STUB = "tool unavailable"


class MockedError(EvalgateError):
    """What a tool raises when its mock has `isError`."""


class Mocks:
    """One run's mocks. Each is served once."""

    def __init__(self, mocks: Sequence[JsonObject], policy: UnmatchedPolicy) -> None:
        self._all = mocks
        self._policy = policy
        self._lock = threading.Lock()
        self._left: dict[str, deque[JsonObject]] = {}
        self._told_by_input = {mock["toolName"] for mock in mocks if "input" in mock}
        for mock in mocks:
            self._left.setdefault(mock["toolName"], deque()).append(mock)

    def serve(self, trace: Trace, call: ToolCall) -> Json:
        mock = self._take(call)
        if mock is None:
            return STUB if self._policy == "stub" else trace.stop(self._unmatched(call))
        return self._answer(trace, mock)

    def _answer(self, trace: Trace, mock: JsonObject) -> Json:
        output = mock["output"]
        if mock.get("isError"):
            text = "" if output is None else as_text(output)
            raise MockedError(text or "the tool failed")
        return copy_json(output)

    def _take(self, call: ToolCall) -> JsonObject | None:
        with self._lock:
            left = self._left.get(call.name)
            if not left:
                return None
            index = _best_match(left, call.args) if call.name in self._told_by_input else 0
            mock = left[index]
            del left[index]
            return mock

    def _unmatched(self, call: ToolCall) -> str:
        count = sum(mock["toolName"] == call.name for mock in self._all)
        cause = f"it has used up its {plural(count, 'mock')}" if count else "it has no mock"
        return (
            f"unmatched replay call: {shorten(call.name)} was called with {quote(call.args)}, but "
            f'{cause}. Add one to tool_mocks, or set recorded_tool_unmatched_policy="stub".'
        )


def _best_match(mocks: deque[JsonObject], args: Json) -> int:
    """The mock with these arguments, else one with some of them, else the first."""
    partial = None
    for index, mock in enumerate(mocks):
        wanted = mock.get("input")
        if json_equal(wanted, args):
            return index
        if partial is None and wanted and isinstance(wanted, dict):
            given = {key: args[key] for key in wanted if key in args}
            partial = index if json_equal(wanted, given) else None
    return partial or 0
