"""Sets the variants of a suite that one command ran side by side."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import chain
from typing import Literal, NamedTuple, cast

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.gate.policy import Policy
from evalgate.gate.side_by_side import Difference, Finding, differences_of
from evalgate.gate.verdict import SuiteVerdict
from evalgate.reports.grid import CONTESTED, rank_of
from evalgate.reports.side_by_side import difference_record
from evalgate.schema.refusals import NotFound
from evalgate.schema.results import Status
from evalgate.service.context import Caller, Service
from evalgate.service.request import Limit, Offset
from evalgate.service.suite_runs.decisions import (
    Decision,
    read_charts,
    read_decision,
    suite_result,
)
from evalgate.service.suite_runs.remembering import Remembered
from evalgate.service.suite_runs.replies import SuiteRunSummary, find_run, summary
from evalgate.service.suite_runs.requests import OneRun
from evalgate.store import runs, suite_runs
from evalgate.store.suite_runs import SuiteRun, SuiteRunStatus

_PAGE = 50
_REMEMBERED = 2


class CompareVariants(OneRun):
    offset: Offset | None = None
    limit: Limit | None = None


class VariantDifference(TypedDict):
    finding: Finding
    pairedCases: int
    betterCases: int
    worseCases: int
    pValue: float | None
    adjustedPValue: float | None


class VariantLatency(TypedDict):
    median: float | None
    p95: float | None


class VariantFigures(TypedDict):
    """As under `sideBySide` in a JSON report, and then some."""

    variant: str
    status: Literal[SuiteRunStatus, "unfinished"]
    passedCases: int
    undecidedCases: int
    totalCases: int
    score: float | None
    interval: list[float] | None
    metrics: dict[str, float | None]
    costUsdPerCase: float | None
    latencyMs: VariantLatency
    difference: VariantDifference | None
    runId: str
    minScore: float
    costIsUnknown: bool
    # For each metric, the cases that have a value and those that should.
    metricCases: dict[str, list[int]]


class VariantCell(TypedDict):
    status: Literal[Status, "pending"]
    position: int


class CaseByVariant(TypedDict):
    name: str
    # Null where a variant did not run it.
    results: list[VariantCell | None]


class VariantComparison(TypedDict):
    run: SuiteRunSummary
    variants: list[VariantFigures]
    # The cases that one variant passed and another missed. They are listed first.
    contested: int
    total: int
    cases: list[CaseByVariant]


def compare_variants(
    service: Service, caller: Caller, request: CompareVariants
) -> VariantComparison:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        if not (together := suite_runs.variants_beside(connection, suite_run)):
            raise NotFound(
                f"the run {suite_run.id} has no variants to compare. Give the suite `variants`, "
                "or repeat --model, and run it without --shard."
            )
        found = _remembered(connection, together)
    shown = found.names[request.offset or 0 :][: request.limit or _PAGE]
    return {
        "run": summary(suite_run),
        "variants": deepcopy(found.variants),
        "contested": found.contested,
        "total": len(found.names),
        "cases": [
            {"name": name, "results": [each.cell(name) for each in found.columns]} for name in shown
        ],
    }


class _Column(NamedTuple):
    """One variant's cases: their positions by name, and their statuses by position."""

    places: dict[str, int]
    statuses: Sequence[Literal[Status, "pending"]]

    def cell(self, name: str) -> VariantCell | None:
        at = self.places.get(name)
        return None if at is None else {"status": self.statuses[at], "position": at}


class _Found(NamedTuple):
    """What every page of one table shares. The contested cases are the first of `names`."""

    variants: list[VariantFigures]
    names: list[str]
    contested: int
    columns: list[_Column]


_tables = Remembered[_Found](_REMEMBERED)


def _remembered(connection: Connection, together: Sequence[SuiteRun]) -> _Found:
    """Set closed variants side by side once, since that reads every case of each."""
    if any(each.is_open for each in together):
        return _find(connection, together)
    return _tables.get(tuple(each.id for each in together), lambda: _find(connection, together))


def _find(connection: Connection, together: Sequence[SuiteRun]) -> _Found:
    decisions = [read_decision(connection, each) for each in together]
    names = [*dict.fromkeys(chain.from_iterable(each.tally.names for each in decisions))]
    alike = _alike(decisions, names)
    differences = [None, *_differences(connection, decisions, alike)]
    variants = [
        _figures(connection, *each) for each in zip(together, decisions, differences, strict=True)
    ]
    places = [{name: at for at, name in enumerate(each.tally.names)} for each in decisions]
    ranks = dict.fromkeys(names, CONTESTED)
    for group in alike:
        ran = ((each, at.get(group[0])) for each, at in zip(decisions, places, strict=True))
        rank = rank_of({each.tally.statuses[at] for each, at in ran if at is not None})
        ranks |= dict.fromkeys(group, rank)
    contested = sum(rank == CONTESTED for rank in ranks.values())
    columns = [*map(_Column, places, map(_statuses, together, decisions))]
    return _Found(variants, sorted(ranks, key=ranks.__getitem__), contested, columns)


def _figures(
    connection: Connection, suite_run: SuiteRun, decision: Decision, difference: Difference | None
) -> VariantFigures:
    """Read a variant's figures. Its status is the row's, so one that is open has not passed."""
    standing = {
        "runId": suite_run.id,
        "status": summary(suite_run)["status"],
        "difference": difference and difference_record(difference),
    }
    return cast(VariantFigures, read_charts(connection, decision)["variant"] | standing)


def _statuses(suite_run: SuiteRun, decision: Decision) -> Sequence[Literal[Status, "pending"]]:
    if not suite_run.is_open:
        return decision.tally.statuses
    return ["pending" if case.is_pending(suite_run) else case.status for case in decision.cases()]


def _differences(
    connection: Connection, decisions: Sequence[Decision], alike: Iterable[list[str]]
) -> list[Difference]:
    """Apply the gate's test to one case of each group that fared alike, weighted by its size."""
    weights = {names[0]: len(names) for names in alike}
    chosen = [
        [each.case_at(at) for at, name in enumerate(each.tally.names) if name in weights]
        for each in decisions
    ]
    marks = [{(case.name, case.selected["fingerprint"]) for case in cases} for cases in chosen]
    # Only its runs show how a case fared on the graders that two variants share.
    unlike = {name for name, _ in set.union(*marks) - set.intersection(*marks)}
    suites = []
    for decision, cases in zip(decisions, chosen, strict=True):
        run = decision.closed
        results = runs.run_results(connection, run.id, unlike) if unlike else {}
        verdicts = [decision.verdict_of(case, results.get(case.name, [])) for case in cases]
        result = suite_result(run, {}, [])
        suites.append(SuiteVerdict(result, verdicts, "undecided", 0, decision.policy))
    return differences_of(suites, Policy().alpha, weights)


def _alike(decisions: Sequence[Decision], names: Sequence[str]) -> Iterable[list[str]]:
    """Group the cases by how they fared. One that differs between variants stands alone."""
    marks, fates = [], []
    for decision in decisions:
        tally, unjudged = decision.tally, [0] * len(decision.selected)
        for at, reasons in decision.reasons.items():
            unjudged[at] = reasons.unjudged
        fate = zip(tally.statuses, tally.passes, tally.failures, unjudged, strict=True)
        fates.append(map(dict(zip(tally.names, fate, strict=True)).get, names))
        marks.append(map(dict(zip(tally.names, tally.fingerprints, strict=True)).get, names))
    groups: dict[object, list[str]] = {}
    rows = zip(names, zip(*marks, strict=True), zip(*fates, strict=True), strict=True)
    for name, fingerprints, fared in rows:
        groups.setdefault(fared if len(set(fingerprints)) == 1 else name, []).append(name)
    return groups.values()
