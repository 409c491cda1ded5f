"""Compares two runs: their steps, aligned by name, and their scores."""

from collections import Counter, defaultdict
from typing import Literal

from pydantic import Field
from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import json_equal
from evalgate.service.context import Caller, Service
from evalgate.service.request import Id
from evalgate.service.runs.listing import RunId, find_flow_run, step_replies
from evalgate.service.runs.related import whole_reply
from evalgate.service.runs.scores import ScoreDifference, differences, totals_by_name
from evalgate.service.vendors.duraton import RunReply, StepReply
from evalgate.store.scores import score_totals

# Whether it is a tool call, its name, and which of that name it is.
_Key = tuple[bool, str, int]
_SIDE_EFFECTS = ("emit", "webhook")


class CompareRuns(RunId):
    candidate: Id = Field(alias="with")


class StepPair(TypedDict):
    name: str
    change: Literal["same", "changed", "added", "removed"]
    base: StepReply | None
    candidate: StepReply | None


class RunComparison(TypedDict):
    base: RunReply
    candidate: RunReply
    steps: list[StepPair]
    scores: list[ScoreDifference]


def compare_runs(service: Service, caller: Caller, request: CompareRuns) -> RunComparison:
    with service.store.read() as connection:
        runs = [
            find_flow_run(connection, caller.account, each)
            for each in (request.id, request.candidate)
        ]
        steps = [_keyed(step_replies(connection, run)) for run in runs]
        scores = [totals_by_name(score_totals(connection, "id", run.id)) for run in runs]
        base, candidate = (whole_reply(service, connection, run) for run in runs)
    return {
        "base": base,
        "candidate": candidate,
        "steps": _aligned(*steps),
        "scores": differences(*scores),
    }


def _keyed(steps: list[StepReply]) -> dict[_Key, StepReply]:
    seen: Counter[tuple[bool, str]] = Counter()
    keyed = {}
    for step in steps:
        kind = step["isToolCall"], step["name"]
        seen[kind] += 1
        keyed[*kind, seen[kind]] = step
    return keyed


def _aligned(base: dict[_Key, StepReply], candidate: dict[_Key, StepReply]) -> list[StepPair]:
    """Pair steps in the base's order. A new one follows the shared step that it followed."""
    added_after: dict[_Key | None, list[_Key]] = defaultdict(list)
    shared = None
    for key in candidate:
        if key in base:
            shared = key
        else:
            added_after[shared].append(key)
    order = list(added_after[None])
    for key in base:
        order += [key, *added_after[key]]
    return [_pair(key[1], base.get(key), candidate.get(key)) for key in order]


def _pair(name: str, base: StepReply | None, candidate: StepReply | None) -> StepPair:
    pair = StepPair(
        name=name, change="removed" if base else "added", base=base, candidate=candidate
    )
    if base and candidate:
        # A side effect's output says only whether it was queued, which in a shadow run it never is.
        same = base["type"] in _SIDE_EFFECTS or json_equal(base["output"], candidate["output"])
        rest = ([step["status"], step["input"], step["error"]] for step in (base, candidate))
        pair["change"] = "same" if same and json_equal(*rest) else "changed"
    return pair
