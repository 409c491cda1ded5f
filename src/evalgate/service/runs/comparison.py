"""Two runs side by side: their steps aligned by name, and their scores."""

from collections import Counter, defaultdict

from evalgate.schema.jsonvalue import JsonObject, json_equal
from evalgate.service.context import Caller, Service
from evalgate.service.runs.listing import find_flow_run, step_replies
from evalgate.service.runs.scores import differences, score_replies, totals_by_name
from evalgate.service.vendors.duraton import run_reply

# Whether it is a tool call, its name, and which of that name it is.
_Key = tuple[bool, str, int]
_SIDE_EFFECTS = ("emit", "webhook")
_COMPARED = ("status", "input", "output", "error")


def compare_runs(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        runs = [find_flow_run(connection, caller.account, request[key]) for key in ("id", "with")]
        steps = [_keyed(step_replies(connection, run)) for run in runs]
        scores = [_totals(score_replies(connection, run.id)) for run in runs]
    return {
        "base": run_reply(runs[0]),
        "candidate": run_reply(runs[1]),
        "steps": _aligned(*steps),
        "scores": differences(*scores),
    }


def _keyed(steps: list[JsonObject]) -> dict[_Key, JsonObject]:
    seen: Counter[tuple[bool, str]] = Counter()
    keyed = {}
    for step in steps:
        kind = step["isToolCall"], step["name"]
        seen[kind] += 1
        keyed[*kind, seen[kind]] = step
    return keyed


def _aligned(base: dict[_Key, JsonObject], candidate: dict[_Key, JsonObject]) -> list[JsonObject]:
    """In the base's order. A new step follows the shared one that it followed in the candidate."""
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


def _pair(name: str, base: JsonObject | None, candidate: JsonObject | None) -> JsonObject:
    if base and candidate:
        # A side effect's output says only whether it was queued, which in a shadow run it never is.
        ignored = "output" if base.get("type") in _SIDE_EFFECTS else None
        same = all(json_equal(base[key], candidate[key]) for key in _COMPARED if key != ignored)
        change = "same" if same else "changed"
    else:
        change = "removed" if base else "added"
    return {"name": name, "change": change, "base": base, "candidate": candidate}


def _totals(scores: list[JsonObject]) -> list[JsonObject]:
    return totals_by_name(
        (
            score["name"],
            score["stringValue"] if score["dataType"] == "categorical" else None,
            1,
            score["value"] is not None,
            score["value"],
        )
        for score in scores
    )
