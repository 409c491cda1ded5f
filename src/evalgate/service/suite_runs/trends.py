"""Reports suites' scores over time, and a suite's cases by its latest suite runs."""

from collections import defaultdict
from functools import partial
from itertools import compress, groupby, pairwise, starmap
from operator import ne

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.gate.statistics import wilson_interval
from evalgate.schema.results import Status
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.measures import Figure
from evalgate.service.suite_runs.replies import Provenance, SuiteRunProgress, progress, provenance
from evalgate.service.suite_runs.requests import GetTrend, PageOfSuite
from evalgate.service.suites.requests import ListSuites, OffsetPage
from evalgate.service.suites.saved import find_suite
from evalgate.service.suites.suites import SuiteSummary, list_suites
from evalgate.store.suite_runs import (
    SuiteRun,
    Tally,
    branches_of_suite,
    figures_of,
    latest_of_suite,
    newest_suite_runs,
    tallies_of,
    variants_of_suite,
)

_RUNS_OF_A_LISTED_SUITE = 20
_RUNS_OF_A_GRID = 12
# Filtered and inconclusive runs get this many columns besides.
_OTHER_RUNS_OF_A_GRID = 4
_LISTED_BRANCHES = 100
_PAGE_SIZE = 50
# One change of result is a regression or a fix.
_FLIPS_OF_A_FLAKY_CASE = 3


class TrendPoint(SuiteRunProgress, Provenance):
    interval: list[float] | None
    # The share of the decided runs that passed. Unlike the score, it does not fall with repeats.
    passShare: float | None
    passShareInterval: list[float] | None
    undecidedCases: int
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
    point: TrendPoint = {
        **progress(suite_run),
        **provenance(suite_run),
        "score": None,
        "interval": None,
        "passShare": None,
        "passShareInterval": None,
        "undecidedCases": suite_run.undecided_cases,
        "suiteCases": suite_run.suite_cases,
        "filtered": suite_run.is_filtered,
        "minScore": suite_run.min_score,
        "repeats": suite_run.repeats,
        "modelOverride": suite_run.model_override,
        "costUsd": suite_run.cost_usd,
        "judgeCostUsd": suite_run.judge_cost_usd,
        "simulatorCostUsd": suite_run.simulator_cost_usd,
        "latencyMs": suite_run.latency_ms,
    }
    decided = suite_run.passed_runs + suite_run.missed_runs
    if passed is not None and decided and not suite_run.is_inconclusive:
        point["score"], point["interval"] = suite_run.score, list(wilson_interval(passed, total))
        point["passShare"] = rate = suite_run.passed_runs / decided
        # A case's repeats are not independent, so each case counts once.
        cases = total - suite_run.undecided_cases
        point["passShareInterval"] = list(wilson_interval(rate * cases, cases))
    return point


class MeasuredPoint(TrendPoint):
    figures: list[Figure]


def _measured(connection: Connection, newest: list[SuiteRun]) -> list[MeasuredPoint]:
    figures = figures_of(connection, [each.id for each in newest if not each.is_inconclusive])
    return [{**_point(each), "figures": figures.get(each.id, [])} for each in newest]


class SuiteTrend(SuiteSummary):
    runs: list[TrendPoint]
    # Those of every case that have a score, however many others came after them.
    scoredRuns: list[MeasuredPoint]


class SuiteTrendPage(OffsetPage):
    suites: list[SuiteTrend]


def list_trends(service: Service, caller: Caller, request: ListSuites) -> SuiteTrendPage:
    """List a page of suites, each with the newest runs in the variant of its `latestRun`."""
    page = list_suites(service, caller, request)
    suites: list[SuiteTrend] = []
    with service.store.read() as connection:
        newest = partial(newest_suite_runs, connection, caller.account, _RUNS_OF_A_LISTED_SUITE)
        for suite in page["suites"]:
            variant = suite["latestRun"].get("variant") if suite["latestRun"] else None
            every = newest(suite_id=suite["id"], variant=variant)
            scored = newest(suite_id=suite["id"], variant=variant, scope="scored")
            measured = _measured(connection, scored)
            suites.append({**suite, "runs": [*map(_point, every)], "scoredRuns": measured})
    return {**page, "suites": suites}


class Trend(TypedDict):
    runs: list[MeasuredPoint]
    hasMore: bool
    # That of these runs, and all that the suite has been run in. Null is no variant.
    variant: str | None
    variants: list[str | None]
    # Those that this variant has been run on, the latest first.
    branches: list[str]


class _Runs:
    """The suite runs that a request asks about: of one suite and variant, and maybe one branch."""

    def __init__(self, connection: Connection, account: str, request: PageOfSuite) -> None:
        self.suite_id = find_suite(connection, account, request.id).id
        self.variant = request.variant or None
        if request.variant is None:
            latest = latest_of_suite(connection, account, self.suite_id)
            self.variant = latest.variant if latest else None
        self.newest = partial(
            newest_suite_runs,
            connection,
            account,
            suite_id=self.suite_id,
            variant=self.variant,
            branch=request.branch or None,
        )


def get_trend(service: Service, caller: Caller, request: GetTrend) -> Trend:
    """List a page of a suite's runs in one variant, newest first."""
    limit, offset = request.limit or _PAGE_SIZE, request.offset or 0
    with service.store.read() as connection:
        asked = _Runs(connection, caller.account, request)
        is_full = request.full and asked.newest(1, scope="whole")
        newest = asked.newest(limit + 1, offset, scope="whole" if is_full else None)
        return {
            "runs": _measured(connection, newest[:limit]),
            "hasMore": len(newest) > limit,
            "variant": asked.variant,
            "variants": variants_of_suite(connection, asked.suite_id),
            "branches": branches_of_suite(
                connection, asked.suite_id, asked.variant, _LISTED_BRANCHES
            ),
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
    """Tabulate a suite's cases by its latest closed suite runs, oldest first.

    A filtered or inconclusive one never takes the place of one that checked every case.
    """
    limit, offset = request.limit or _PAGE_SIZE, request.offset or 0
    with service.store.read() as connection:
        asked = _Runs(connection, caller.account, request)
        scored = asked.newest(_RUNS_OF_A_GRID, scope="scored")
        latest = asked.newest(_RUNS_OF_A_GRID, scope="closed")
        others = [each for each in latest if each.is_filtered or each.is_inconclusive]
        room = max(_RUNS_OF_A_GRID - len(scored), _OTHER_RUNS_OF_A_GRID)
        closed = sorted([*scored, *others[:room]], key=lambda each: each.started_at)
        tallies = tallies_of(connection, [each.id for each in closed])
    grid = _Grid([tallies[each.id] for each in closed], [each.branch for each in closed])
    names = grid.ranked()
    return {
        "runs": [_point(each) for each in closed],
        "cases": [grid.row(name) for name in names[offset : offset + limit]],
        "total": len(names),
        "flakyCases": len(grid.flaky),
    }


class _Grid:
    def __init__(self, tallies: list[Tally], branches: list[str | None]) -> None:
        self._branches = branches
        self._columns: list[tuple[Tally, dict[str, int]]] = []
        self._latest: dict[str, str] = {}
        self._ever_failed: set[str] = set()
        # Successive runs mostly have the same cases, which are then indexed once.
        for names, alike in groupby(tallies, key=lambda tally: tally.names):
            places = {name: at for at, name in enumerate(names)}
            for tally in alike:
                self._columns.append((tally, places))
                self._ever_failed.update(compress(names, tally.failures))
                self._note_statuses(tally)
        self.flaky = set(filter(self._is_flaky, self._ever_failed))

    def _note_statuses(self, tally: Tally) -> None:
        """Keep each case's latest decided status, so that an outage does not reorder the grid."""
        statuses = zip(tally.names, tally.statuses, strict=True)
        if "undecided" in tally.statuses:
            known = self._latest
            known.update([(n, s) for n, s in statuses if s != "undecided" or n not in known])
        else:
            self._latest.update(statuses)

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
        """Judged since the case was last edited. What was undecided says nothing either way.

        Each branch is read apart: a case that one of them broke flips whenever they take turns.
        """
        fingerprint = None
        passed: dict[str | None, list[bool]] = defaultdict(list)
        for (tally, places), branch in zip(self._columns[::-1], self._branches[::-1], strict=True):
            if (at := places.get(name)) is None:
                continue
            if fingerprint not in (None, tally.fingerprints[at]):
                break
            fingerprint = tally.fingerprints[at]
            passes, failures = tally.passes[at], tally.failures[at]
            if passes and failures:
                return True
            if passes or failures:
                passed[branch].append(not failures)
        flips = (sum(starmap(ne, pairwise(each))) for each in passed.values())
        return any(count >= _FLIPS_OF_A_FLAKY_CASE for count in flips)
