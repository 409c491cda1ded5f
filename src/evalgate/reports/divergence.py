"""Finds the first tool call at which a case that missed left the path of its baseline's passes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evalgate.gate.policy import Policy
from evalgate.gate.verdict import CaseVerdict, SuiteVerdict, attempt_status
from evalgate.schema.call_path import MAX_CALLS

NO_CALL = "(no call)"


class Divergence(NamedTuple):
    # From 1.
    call: int
    # None where that side made no further call.
    before: str | None
    after: str | None


def divergence_of(suite: SuiteVerdict, case: CaseVerdict) -> Divergence | None:
    """None unless the case missed, passed on this input in the baseline, and went another way."""
    before = suite.comparison.before.get(case.result.name) if suite.comparison else None
    # A baseline without an input's fingerprint is from before paths were kept.
    asked = before and before.result.input_fingerprint
    if not (before and case.attempt and asked and asked == case.result.input_fingerprint):
        return None
    if attempt_status(case.attempt, suite.policy) not in ("failed", "errored"):
        return None
    return first_difference(passing_paths(before, suite.policy), case.attempt.path)


def passing_paths(case: CaseVerdict, policy: Policy) -> list[tuple[str, ...]]:
    return [run.path for run in case.result.attempts if attempt_status(run, policy) == "passed"]


def nearest_path(paths: Sequence[tuple[str, ...]], path: tuple[str, ...], found: Divergence) -> int:
    """Find the index of the path that `path` left: the one most like it until they parted."""

    def likeness(index: int) -> tuple[bool, int, int]:
        pairs = [*zip(paths[index], path[: found.call - 1], strict=False)]
        tools = sum(_tool(old) == _tool(new) for old, new in pairs)
        calls = sum(old == new for old, new in pairs)
        return _call(paths[index], found.call - 1) == found.before, tools, calls

    return max(range(len(paths)), key=likeness)


def first_difference(paths: list[tuple[str, ...]], path: tuple[str, ...]) -> Divergence | None:
    """Follow `path` for as long as any of `paths` went the same way."""
    for at in range(min(len(path) + 1, MAX_CALLS) if paths else 0):
        call = _call(path, at)
        same_tool = [each for each in paths if _tool(_call(each, at)) == _tool(call)]
        if _varies(same_tool, at):
            paths = same_tool
        elif alike := [each for each in same_tool if _call(each, at) == call]:
            paths = alike
        else:
            ((usual, _),) = Counter(_call(each, at) for each in same_tool or paths).most_common(1)
            return Divergence(at + 1, usual, call)
    return None


def _varies(paths: list[tuple[str, ...]], at: int) -> bool:
    """Whether a call's arguments were new in every run, as a time or a made-up id is."""
    return 1 < len(paths) == len({_call(each, at) for each in paths})


def _call(path: tuple[str, ...], at: int) -> str | None:
    return path[at] if at < len(path) else None


def _tool(call: str | None) -> str | None:
    return call and call.partition("(")[0]
