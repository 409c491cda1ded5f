"""Keeps what the HTML report shows of a run beyond its excerpt, within a fixed amount of memory."""

import heapq
import json
from collections import Counter
from typing import NamedTuple

from evalgate.gate.policy import as_reported
from evalgate.gate.verdict import Policy, attempt_status, decide_baseline
from evalgate.runner.suite import Graded
from evalgate.schema.codec import detail_record
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.results import RunDetail, RunResult, SuiteResult
from evalgate.schema.text import shorten_middle

# In characters. A case and each entry of its timeline are also charged for their markup.
_BUDGET = 6_000_000
_CASE_MARKUP = 3_000
_ENTRY_MARKUP = 600
_MAX_TEXT = 16_000
_MAX_ENTRIES = 200
_MAX_ENTRY_TEXT = 4_000
_MAX_TIMELINE_TEXT = 120_000
_ENTRY_TEXTS = ("input", "args", "output", "error")
_TURN_TEXTS = ("message", "reply", "expected")
_TURN_FACTS = ("simulated", "finished", "durationMs", "toolCalls")


class _Kept(NamedTuple):
    worth: tuple[int, int, int]
    size: int
    attempt: RunResult


class Details:
    """Sets `RunResult.html_detail`, and takes it back from the least useful runs to save room."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._known_misses = {
            (as_reported(suite.result.title), as_reported(case.result.name))
            for suite in (decide_baseline(policy.baseline) if policy.baseline else ())
            for case in suite.cases
            if case.missed
        }
        self._seen: set[tuple[str, int, str, int]] = set()
        self._counts: Counter[tuple[str, int]] = Counter()
        self._kept: list[_Kept] = []
        self._size = 0
        self._dropped: tuple[int, int, int] | None = None

    def offer(self, suite: SuiteResult, graded: Graded) -> None:
        status = attempt_status(graded.attempt, self._policy)
        rank = self._rank(suite, graded, status)
        # Of a case's repeats, the first of each kind is enough.
        kind = (suite.title, graded.case_index, status, rank)
        if kind in self._seen:
            return
        self._seen.add(kind)
        # Counted by suite, so that a late suite gets its share.
        self._counts[suite.title, rank] += 1
        worth = (rank, -self._counts[suite.title, rank], -len(self._seen))
        if self._dropped is not None and worth < self._dropped:
            return
        detail = graded.attempt.html_detail = _detail(graded)
        entries = len(detail["steps"]) + len(detail["toolCalls"]) + len(detail["turns"])
        size = len(json.dumps(detail, ensure_ascii=False)) + _CASE_MARKUP + entries * _ENTRY_MARKUP
        heapq.heappush(self._kept, _Kept(worth, size, graded.attempt))
        self._size += size
        while self._size > _BUDGET:
            least = heapq.heappop(self._kept)
            least.attempt.html_detail, self._dropped = None, least.worth
            self._size -= least.size

    def _rank(self, suite: SuiteResult, graded: Graded, status: str) -> int:
        """Ranks a run: new misses, then undecided runs, known misses and fixes, then warnings."""
        if status == "undecided":
            return 3
        if (as_reported(suite.title), as_reported(graded.run.case_name)) in self._known_misses:
            return 2
        if status != "passed":
            return 4
        return int(not all(outcome.passed for outcome in graded.attempt.outcomes))


def _detail(graded: Graded) -> JsonObject:
    record = detail_record(RunDetail.of(graded.run))
    steps, calls = record["steps"][:_MAX_ENTRIES], record["toolCalls"][:_MAX_ENTRIES]
    share = min(_MAX_ENTRY_TEXT, _MAX_TIMELINE_TEXT // (2 * len(steps + calls) or 1))
    texts = ("input", "expected", "output", "context", "nextStepToolCalls")
    return {
        **{key: _clipped(record[key], _MAX_TEXT) for key in texts},
        "steps": [_entry(step, share) for step in steps],
        "toolCalls": [_entry(call, share) for call in calls],
        "turns": _turns(record.get("turns", [])),
        "transcript": [] if record.get("turns") else _messages(record.get("transcript", [])),
        "stepCount": len(record["steps"]),
        "entriesLeftOut": len(record["steps"] + record["toolCalls"]) - len(steps + calls),
    }


def _turns(turns: list[JsonObject]) -> list[JsonObject]:
    """Cut a conversation's texts to size. A longer one is left to its excerpt."""
    if len(turns) > _MAX_ENTRIES:
        return []
    share = min(_MAX_ENTRY_TEXT, _MAX_TIMELINE_TEXT // (3 * len(turns) or 1))
    return [
        {key: turn[key] for key in _TURN_FACTS if key in turn}
        | {key: _clipped(turn[key], share) for key in _TURN_TEXTS if key in turn}
        for turn in turns
    ]


def _messages(said: list[JsonObject]) -> list[JsonObject]:
    """Cut a transcript to size. One with no message of the user's adds nothing to the output."""
    if len(said) > 2 * _MAX_ENTRIES or not any(each["role"] == "user" for each in said):
        return []
    share = min(_MAX_ENTRY_TEXT, _MAX_TIMELINE_TEXT // len(said))
    return [{"role": each["role"], "content": _clipped(each["content"], share)} for each in said]


def _entry(record: JsonObject, limit: int) -> JsonObject:
    clipped = {key: _clipped(record[key], limit) for key in _ENTRY_TEXTS if key in record}
    return record | clipped | {"memo": None}


def _clipped(value: Json, limit: int) -> Json:
    """A copy of the value if it is small, and otherwise both ends of its text."""
    if isinstance(value, str):
        return shorten_middle(value, limit)
    text = json.dumps(value, ensure_ascii=False)
    return json.loads(text) if len(text) <= limit else shorten_middle(text, limit)
