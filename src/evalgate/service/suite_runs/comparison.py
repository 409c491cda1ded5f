"""What changed between two stored suite runs, paired as the gate pairs a run with its baseline."""

from collections.abc import Callable, Collection
from dataclasses import replace

from sqlalchemy import Connection

from evalgate.gate.comparison import Comparison, Pair, compare_cases, least_p_of
from evalgate.gate.explain import comparison_sentence
from evalgate.gate.regression import weigh
from evalgate.gate.verdict import CaseVerdict, Policy
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.cases import ListedCase, case_reply, listed_cases, read_attempts
from evalgate.service.suite_runs.replies import find_run, summary
from evalgate.store import grades
from evalgate.store.suite_runs import SuiteRun
from evalgate.store.tallies import tallies_of

_PAGE = 20
_GATE_CHANGES = ("regressed", "fixed", "edited", "added", "removed")


def compare_suite_runs(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        runs = [find_run(connection, caller.account, request[key]) for key in ("base", "runId")]
        base, head = map(summary, runs)
        steady = _steady_positions(connection, runs)
        before, after = (_by_name(connection, run, lambda name: name not in steady) for run in runs)
        comparison = _compare(connection, runs, before, after, steady)
        changes = {change: getattr(comparison, change) for change in _GATE_CHANGES}
        changed = {name for names in changes.values() for name in names}
        changes |= {"undecided": [], "unchanged": []}
        for name, earlier in comparison.before.items():
            if name not in changed:
                unsure = "undecided" in (earlier.status, after[name].verdict.status)
                changes["undecided" if unsure else "unchanged"].append(name)
        positions = steady | {name: after[name].position for name in changes["unchanged"]}
        changes["unchanged"] = sorted(positions, key=positions.__getitem__)
        wanted = [request["change"]] if request.get("change") else [*_GATE_CHANGES, "undecided"]
        listed = [(change, name) for change in wanted for name in changes[change]]
        start = request.get("offset") or 0
        shown = listed[start : start + (request.get("limit") or _PAGE)]
        for run, side in zip(runs, (before, after), strict=True):
            if unlisted := {name for _, name in shown if name in steady}:
                side |= _by_name(connection, run, unlisted.__contains__)
            read_attempts(connection, run, (side[name] for _, name in shown if name in side))
        cases = [
            {
                "name": name,
                "change": change,
                "base": _side(connection, base["runId"], before.get(name)),
                "head": _side(connection, head["runId"], after.get(name)),
            }
            for change, name in shown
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
        "explanation": _explanation(comparison),
        "sharedCases": len(comparison.before) + len(steady),
        "counts": {change: len(names) for change, names in changes.items()},
        "total": len(listed),
        "cases": cases,
    }


def _steady_positions(connection: Connection, runs: list[SuiteRun]) -> dict[str, int]:
    """The unedited cases that passed every repeat of both runs, and their places in the head.

    They are usually nearly all, and are only counted.
    """
    if not all(run.finished_at for run in runs):
        return {}
    tallies = tallies_of(connection, [run.id for run in runs])
    sides = []
    for run in runs:
        tally = tallies[run.id]
        rows = zip(tally.names, tally.fingerprints, tally.statuses, tally.passes, strict=True)
        clean = "passed", run.repeats
        sides.append(
            {name: mark for name, mark, status, passes in rows if (status, passes) == clean}
        )
    base, head = sides
    return {
        name: position
        for position, name in enumerate(tallies[runs[1].id].names)
        if name in base and name in head and base[name] == head[name]
    }


def _by_name(
    connection: Connection, run: SuiteRun, wanted: Callable[[str], bool]
) -> dict[str, ListedCase]:
    return {case.verdict.result.name: case for case in listed_cases(connection, run, wanted)}


def _compare(
    connection: Connection,
    runs: list[SuiteRun],
    before: dict[str, ListedCase],
    after: dict[str, ListedCase],
    steady: Collection[str],
) -> Comparison:
    # Only its attempts show how a case missed, and whether a judge abstained on it.
    shared = [(name, before[name].verdict, after[name].verdict) for name in after if name in before]
    repeated = any(run.repeats > 1 for run in runs)
    telling = {name for name, old, new in shared if repeated or (old.missed and new.missed)}
    finished = all(run.finished_at for run in runs)
    sides = list(zip(runs, (before, after), strict=True))
    for run, side in sides:
        wanted = telling | grades.cases_that_may_warn(connection, run.id) if finished else side
        read_attempts(connection, run, (case for name, case in side.items() if name in wanted))
    comparison = compare_cases(
        [case.verdict for case in after.values()],
        [case.verdict for case in before.values()],
        is_selected=lambda _: True,
    )
    weigh([comparison], Policy.of_stored(summary(runs[1])))
    if finished:
        comparison.cost = comparison.latency = None
        decided = {pair.after.result.name for pair in comparison.pairs if _is_decided(pair)}
        if decided := decided.union(steady):
            old, new = (_spending(connection, run, side, decided) for run, side in sides)
            comparison.latency = old[1], new[1]
            if old[0] is not None and new[0] is not None:
                comparison.cost = old[0], new[0]
    comparison.pairs += [Pair(*map(_all_passed, runs))] * len(steady)
    return comparison


def _all_passed(run: SuiteRun) -> CaseVerdict:
    repeats = run.repeats
    return CaseVerdict(CaseResult("", ""), "passed", None, [], [], passes=repeats, repeats=repeats)


def _is_decided(pair: Pair) -> bool:
    old, new = pair
    return old.passes + old.failures == old.repeats and new.passes + new.failures == new.repeats


def _spending(
    connection: Connection, run: SuiteRun, cases: dict[str, ListedCase], names: set[str]
) -> tuple[float | None, float]:
    """USD to run the named cases once, and their mean milliseconds.

    They are usually nearly all, so the others are read and taken off the run's totals.
    """
    others = [case for name, case in cases.items() if name not in names]
    read_attempts(connection, run, others)
    attempts = [attempt for case in others for attempt in case.verdict.result.attempts]
    cost = grades.whole_cost(connection, run, "cost_usd")
    if cost is not None:
        cost = max(cost - sum(each.cost_usd or 0.0 for each in attempts), 0.0) / run.repeats
    mean = run.latency_ms or 0.0
    excess = sum(each.duration_ms - mean for each in attempts if each.duration_ms)
    return cost, max(mean - excess / (len(names) * run.repeats), 0.0)


def _explanation(comparison: Comparison) -> str | None:
    """Whether the change may be chance, as the rule `significant` would judge this suite alone."""
    if not comparison.pairs:
        return None
    policy = Policy(regression="significant")
    significant = comparison.p_value < policy.alpha
    tested = replace(comparison, rule="significant", tested_suites=1, significant=significant)
    tested.too_small = least_p_of(comparison.pairs) >= policy.alpha
    return comparison_sentence(tested, policy)


def _side(connection: Connection, run_id: str, case: ListedCase | None) -> JsonObject | None:
    if case is None:
        return None
    reply = case_reply(case)
    repeat = reply["repeat"]
    if repeat is None:
        return reply | {"output": None}
    return reply | {"output": grades.whole_output(connection, run_id, reply["name"], repeat)}
