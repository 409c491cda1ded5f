"""What changed between two stored suite runs, paired as the gate pairs a run with its baseline."""

from sqlalchemy import Connection

from evalgate.gate.comparison import compare_cases
from evalgate.gate.verdict import Policy
from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.case_verdicts import ListedCase, case_reply, listed_cases
from evalgate.service.context import Caller, Service
from evalgate.service.run_records import find_run, summary
from evalgate.store import grades

_PAGE = 20
_GATE_CHANGES = ("regressed", "fixed", "edited", "added", "removed")


def compare_suite_runs(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        runs = [find_run(connection, caller.account, request[key]) for key in ("base", "runId")]
        base, head = map(summary, runs)
        before, after = (
            {case.verdict.result.name: case for case in listed_cases(connection, run)}
            for run in runs
        )
        comparison = compare_cases(
            [case.verdict for case in after.values()],
            [case.verdict for case in before.values()],
            Policy.of_stored(head),
            is_selected=lambda _: True,
        )
        changes = {change: getattr(comparison, change) for change in _GATE_CHANGES}
        changed = {name for names in changes.values() for name in names}
        changes |= {"undecided": [], "unchanged": []}
        for name, earlier in comparison.before.items():
            if name not in changed:
                unsure = "undecided" in (earlier.status, after[name].verdict.status)
                changes["undecided" if unsure else "unchanged"].append(name)
        wanted = [request["change"]] if request.get("change") else [*_GATE_CHANGES, "undecided"]
        listed = [(change, name) for change in wanted for name in changes[change]]
        start = request.get("offset") or 0
        cases = [
            {
                "name": name,
                "change": change,
                "base": _side(connection, base["runId"], before.get(name)),
                "head": _side(connection, head["runId"], after.get(name)),
            }
            for change, name in listed[start : start + (request.get("limit") or _PAGE)]
        ]
    return {
        "base": base,
        "head": head,
        "comparison": {
            **{change: changes[change] for change in _GATE_CHANGES},
            "worse": comparison.worse,
            "better": comparison.better,
            "pValue": comparison.p_value,
            "costUsd": comparison.cost and list(comparison.cost),
            "meanDurationMs": comparison.latency and list(comparison.latency),
        },
        "sharedCases": len(comparison.before),
        "counts": {change: len(names) for change, names in changes.items()},
        "total": len(listed),
        "cases": cases,
    }


def _side(connection: Connection, run_id: str, case: ListedCase | None) -> JsonObject | None:
    if case is None:
        return None
    reply = case_reply(case)
    repeat = reply["repeat"]
    if repeat is None:
        return reply | {"output": None}
    return reply | {"output": grades.whole_output(connection, run_id, reply["name"], repeat)}
