"""Reports suites' scores over time, and a suite's cases by its latest suite runs."""

from itertools import compress, groupby, pairwise, starmap
from operator import ne

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.gate.statistics import wilson_interval
from evalgate.schema.results import Status
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import SuiteRunProgress, progress
from evalgate.service.suite_runs.requests import PageOfSuite
from evalgate.service.suites.requests import ListSuites, OffsetPage
from evalgate.service.suites.saved import find_suite
from evalgate.service.suites.suites import SuiteSummary, list_suites
from evalgate.store.suite_runs import (
    SuiteRun,
    Tally,
    latest_of_suite,
    newest_suite_runs,
    tallies_of,
    variants_of_suite,
)

_RUNS_OF_A_LISTED_SUITE = 20
_RUNS_OF_A_GRID = 12
_PAGE_SIZE = 50
# One change of result is a regression or a fix.
_FLIPS_OF_A_FLAKY_CASE = 3


class TrendPoint(SuiteRunProgress):
    interval: list[float] | None
    suiteCases: int | None
    filtered: bool
    minScore: float
    repeats: int
    modelOverride: str | None
    costUsd: float | None
    judgeCostUsd: float | None
    simulatorCostUsd: float | None
    latencyMs: float | None


def _point(suite_run: SuiteRun) -> TrendPoint:
    passed, total = suite_run.passed_cases, suite_run.total_cases
    return {
        **progress(suite_run),
        "interval": None if passed is None else list(wilson_interval(passed, total)),
        "suiteCases": suite_run.suite_cases,
        "filtered": total < (suite_run.suite_cases or 0) or suite_run.shard is not None,
        "minScore": suite_run.min_score,
        "repeats": suite_run.repeats,
        "modelOverride": suite_run.model_override,
        "costUsd": suite_run.cost_usd,
        "judgeCostUsd": suite_run.judge_cost_usd,
        "simulatorCostUsd": suite_run.simulator_cost_usd,
        "latencyMs": suite_run.latency_ms,
    }


class SuiteTrend(SuiteSummary):
    runs: list[TrendPoint]


class SuiteTrendPage(OffsetPage):
    suites: list[SuiteTrend]


def list_trends(service: Service, caller: Caller, request: ListSuites) -> SuiteTrendPage:
    """List a page of suites, each with the newest runs in the variant of its `latestRun`."""
    page = list_suites(service, caller, request)
    suites: list[SuiteTrend] = []
    with service.store.read() as connection:
        for suite in page["suites"]:
            variant = suite["latestRun"].get("variant") if suite["latestRun"] else None
            newest = newest_suite_runs(
                connection,
                caller.account,
                _RUNS_OF_A_LISTED_SUITE,
                suite_id=suite["id"],
                variant=variant,
            )
            suites.append({**suite, "runs": [_point(suite_run) for suite_run in newest]})
    return {**page, "suites": suites}


class Trend(TypedDict):
    runs: list[TrendPoint]
    hasMore: bool
    # That of these runs, and all that the suite has been run in. Null is no variant.
    variant: str | None
    variants: list[str | None]


def _variant(connection: Connection, account: str, suite_id: str, asked: str | None) -> str | None:
    if asked is not None:
        return asked or None
    latest = latest_of_suite(connection, account, suite_id)
    return latest.variant if latest else None


def get_trend(service: Service, caller: Caller, request: PageOfSuite) -> Trend:
    """List a page of a suite's runs in one variant, newest first."""
    limit, offset = request.limit or _PAGE_SIZE, request.offset or 0
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request.id)
        variant = _variant(connection, caller.account, suite.id, request.variant)
        newest = newest_suite_runs(
            connection, caller.account, limit + 1, offset, suite_id=suite.id, variant=variant
        )
        variants = variants_of_suite(connection, suite.id)
    return {
        "runs": [_point(each) for each in newest[:limit]],
        "hasMore": len(newest) > limit,
        "variant": variant,
        "variants": variants,
    }


class GridCell(TypedDict):
    status: Status
    passes: int
    failures: int


class GridRow(TypedDict):
    name: str
    flaky: bool
    # Null where a suite run left the case out.
    results: list[GridCell | None]


class CaseGrid(TypedDict):
    runs: list[TrendPoint]
    cases: list[GridRow]
    total: int
    flakyCases: int


def get_case_grid(service: Service, caller: Caller, request: PageOfSuite) -> CaseGrid:
    """Tabulate a suite's cases by its latest closed suite runs, oldest first."""
    limit, offset = request.limit or _PAGE_SIZE, request.offset or 0
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request.id)
        variant = _variant(connection, caller.account, suite.id, request.variant)
        newest = newest_suite_runs(
            connection, caller.account, _RUNS_OF_A_GRID, suite_id=suite.id, variant=variant
        )
        tallies = tallies_of(connection, [each.id for each in newest])
    closed = [each for each in reversed(newest) if each.id in tallies]
    grid = _Grid([tallies[each.id] for each in closed])
    names = grid.ranked()
    return {
        "runs": [_point(each) for each in closed],
        "cases": [grid.row(name) for name in names[offset : offset + limit]],
        "total": len(names),
        "flakyCases": len(grid.flaky),
    }


class _Grid:
    def __init__(self, tallies: list[Tally]) -> None:
        self._columns: list[tuple[Tally, dict[str, int]]] = []
        self._latest: dict[str, str] = {}
        self._ever_failed: set[str] = set()
        # Successive runs mostly have the same cases, which are then indexed once.
        for names, alike in groupby(tallies, key=lambda tally: tally.names):
            places = {name: at for at, name in enumerate(names)}
            for tally in alike:
                self._columns.append((tally, places))
                self._ever_failed.update(compress(names, tally.failures))
            self._latest.update(zip(names, tally.statuses, strict=True))
        self.flaky = set(filter(self._is_flaky, self._ever_failed))

    def ranked(self) -> list[str]:
        """Order the cases: flaky, then not passing when last run, then failed before."""
        return sorted(
            self._latest,
            key=lambda name: (
                name not in self.flaky,
                self._latest[name] == "passed",
                name not in self._ever_failed,
            ),
        )

    def row(self, name: str) -> GridRow:
        results: list[GridCell | None] = [
            None
            if (at := places.get(name)) is None
            else {
                "status": tally.statuses[at],
                "passes": tally.passes[at],
                "failures": tally.failures[at],
            }
            for tally, places in self._columns
        ]
        return {"name": name, "flaky": name in self.flaky, "results": results}

    def _is_flaky(self, name: str) -> bool:
        """Judged since the case was last edited. What was undecided says nothing either way."""
        fingerprint, passed = None, []
        for tally, places in reversed(self._columns):
            if (at := places.get(name)) is None:
                continue
            if fingerprint not in (None, tally.fingerprints[at]):
                break
            fingerprint = tally.fingerprints[at]
            passes, failures = tally.passes[at], tally.failures[at]
            if passes and failures:
                return True
            if passes or failures:
                passed.append(not failures)
        return sum(starmap(ne, pairwise(passed))) >= _FLIPS_OF_A_FLAKY_CASE
