"""Joins the reports of a run's shards into the results that the unsharded run would have had."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from evalgate.definitions.selection import CaseFilter
from evalgate.gate.confirm import cases_to_rerun
from evalgate.gate.effect import attempts_of, leave_untested
from evalgate.gate.policy import Policy, as_reported
from evalgate.gate.verdict import Verdict
from evalgate.pipeline.invocation import require_model_used
from evalgate.pipeline.job import idle_variant
from evalgate.reports.json_reader import Report, read_report
from evalgate.runner.warnings import NO_MODEL_CALL
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, ExitCode
from evalgate.schema.results import CaseResult, Problem, Results, Shard, SuiteResult
from evalgate.schema.shards import MAX_SHARDS, Filters, Split
from evalgate.schema.text import one_line, plural, quote, shorten
from evalgate.schema.variants import is_selected

_MAX_NAMES = 10
_AGAIN = "Run that shard again."
# What differs, where the set-up holds only a hash.
_HASHED = {
    "filters": "it was given other filters",
    "cases": "its cases or their graders differ",
    "suites": "a suite's target, default judge, thresholds or settings differ",
    "code": "a suite file, or a module that one imports, differs",
}


class _Part(NamedTuple):
    path: str
    report: Report
    shard: Shard
    split: Split

    def __str__(self) -> str:
        return f"shard {self.shard.index}/{self.shard.count} ({self.path})"


class _Joined(NamedTuple):
    result: SuiteResult
    read_model_override: bool
    without_effect: str | None


@dataclass(frozen=True)
class Merged:
    results: Results
    # Holds the shards' --strict, --require-verdicts and --no-confirm.
    policy: Policy
    # How a rerun line starts.
    command: str
    _parts: list[_Part]

    def under(self, asked: Policy) -> tuple[Results, Policy]:
        """Add the merge's baseline to the shards' policy, and report the reruns that it lacks."""
        compared = next((part for part in self._parts if part.split.compared), None)
        if compared and asked.baseline is None:
            raise ConfigError(
                f"The {compared} was run against a baseline, and the merge has none, so a "
                "regression could pass. Give merge the same --baseline."
            )
        policy = replace(
            asked,
            strict=self.policy.strict,
            require_verdicts=self.policy.require_verdicts,
            confirm=asked.confirm and self.policy.confirm,
        )
        suites = self.results.suites
        places = cases_to_rerun(self.results, policy)
        due = [(suites[at].title, suites[at].cases[place].name) for at, place, _ in places]
        problems = self.results.problems + ([self._lacking_reruns(due)] if due else [])
        return replace(self.results, problems=problems), policy

    def advice(self, verdict: Verdict) -> str | None:
        """Name the shards whose undecided runs leave the verdict open."""
        if verdict.exit_code != ExitCode.UNDECIDED:
            return None
        names = {suite.result.title for suite in verdict.suites if suite.status == "undecided"}
        open_cases = {
            (suite.result.title, case.result.name)
            for suite in verdict.suites
            if suite.result.title in names
            for case in suite.cases
            if case.status == "undecided"
            or any(run.undecided for run in (*case.result.attempts, *case.result.reruns))
        }
        if not (shards := self._shards_of(open_cases)):
            return None
        return f"Run {_some(shards)} again, with --resume if it was stored, and then merge again."

    def _shards_of(self, cases: set[tuple[str, str]]) -> list[str]:
        return [
            str(part)
            for part in self._parts
            if any((s.title, case.name) in cases for s in part.report.suites for case in s.cases)
        ]

    def _lacking_reruns(self, due: list[tuple[str, str]]) -> Problem:
        shards = self._shards_of(set(due))
        return Problem(
            f"{plural(len(due), 'case')} may be broken, and the shards did not do the reruns that "
            f"would tell: {_some([quote(name) for _, name in due])}. Run {_some(shards)} again "
            "with this --baseline, --regression and --alpha, or merge with --no-confirm.",
            exit_code=ExitCode.UNDECIDED,
        )


def merge_reports(paths: Sequence[str]) -> Merged:
    """Read the shards of one run, or raise `ConfigError` unless each is there once, and whole."""
    parts = sorted(map(_read, sorted(paths)), key=lambda part: part.shard.index)
    _require_one_run(parts)
    _require_each_once(parts)
    first = parts[0]
    joined = _join(parts)
    results = Results(
        [each.result for each in joined],
        [
            replace(problem, message=f"In {part}: {problem.message}")
            for part in parts
            for problem in part.report.results.problems
        ],
        selected=_coverage(first.split.filters) if first.split.filters else None,
        duration_ms=max(part.report.duration_ms for part in parts),
    )
    idle = [(each.result, fault) for each in joined if (fault := idle_variant(each))]
    results.problems += [Problem(fault) for _, fault in idle[:1]]
    for result, _ in idle:
        leave_untested(attempts_of(result))
    model = next((e.result.model for e in joined if not e.without_effect), None)
    if model and not results.problems:
        try:
            require_model_used(joined, model)
        except ConfigError as error:
            results.problems.append(Problem(str(error)))
    policy = Policy(
        first.report.strict,
        first.report.require_verdicts,
        confirm=any(part.split.confirm for part in parts),
    )
    return Merged(results, policy, first.split.command, parts)


def _read(path: str) -> _Part:
    report = read_report(path, "shard report", shard=True)
    for problem in report.results.problems:
        if problem.exit_code == ExitCode.MISCONFIGURED or not report.shard:
            raise ConfigError(
                f"The report {path} is of a run that did not finish. Its error: "
                f"{shorten(problem.message, 1000)}"
            )
    if not (report.shard and report.split):
        raise ConfigError(
            f"The report {path} is not a shard's. Give merge only the files that "
            "`evalgate run --shard I/N --json FILE` wrote."
        )
    if not report.shard.index <= report.shard.count <= MAX_SHARDS:
        raise ConfigError(f'The shard report {path} was edited: its "shard" is not valid. {_AGAIN}')
    return _Part(path, report, report.shard, report.split)


def _require_one_run(parts: list[_Part]) -> None:
    """Refuse a shard that differs from most of the others."""

    def run_of(part: _Part) -> object:
        report = part.report
        return part.shard.count, part.shard.selection, report.strict, report.require_verdicts

    ((commonest, _),) = Counter(map(run_of, parts)).most_common(1)
    usual = next(part for part in parts if run_of(part) == commonest)
    for part in (part for part in parts if run_of(part) != commonest):
        raise ConfigError(
            f"The {part} is from another run than {usual}: {_difference(part, usual)}. Run every "
            "shard on the same code with the same flags, and merge only their reports."
        )


def _difference(part: _Part, usual: _Part) -> str:
    if part.shard.count != usual.shard.count:
        return "the number of shards differs"
    ours, theirs = part.split.setup, usual.split.setup
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            one, other = (one_line(shorten(each.get(key, "not set"))) for each in (ours, theirs))
            return _HASHED.get(
                key, f"{one_line(shorten(key))} is {one} in it, and {other} in the other"
            )
    return "its selection or policy differs"


def _require_each_once(parts: list[_Part]) -> None:
    count, seen = parts[0].shard.count, dict[int, _Part]()
    for part in parts:
        if (twin := seen.setdefault(part.shard.index, part)) is not part:
            raise ConfigError(
                f"Shard {part.shard.index}/{count} is repeated: it is in {twin.path} and in "
                f"{part.path}. Give each shard's report once."
            )
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in seen]:
        subject = "Shard {} is" if len(missing) == 1 else "Shards {} are"
        raise ConfigError(
            f"{subject.format(_some(missing))} missing, so some cases may not have been checked. "
            f"Give merge the reports of all {count:,} shards."
        )


def _join(parts: list[_Part]) -> list[_Joined]:
    """Put each suite together again, with its cases in the order that they are written."""
    placed: dict[str, list[tuple[int, CaseResult]]] = {s.name: [] for s in parts[0].split.suites}
    pieces: dict[str, list[SuiteResult]] = {name: [] for name in placed}
    read_model = set()
    for part in parts:
        planned = {suite.name: suite for suite in part.split.suites if suite.positions}
        counts = {suite.title: len(suite.cases) for suite in part.report.suites}
        if counts != {name: len(planned[name].positions) for name in planned.keys() & placed}:
            raise ConfigError(
                f"The {part} is truncated or edited: it does not list its cases. {_AGAIN}"
            )
        for suite in part.report.results.suites:
            placed[suite.title] += zip(planned[suite.title].positions, suite.cases, strict=True)
            pieces[suite.title].append(suite)
        read_model |= {name for name, suite in planned.items() if suite.read_model}
    joined = []
    for whole in parts[0].split.suites:
        cases = [case for _, case in sorted(placed[whole.name], key=lambda each: each[0])]
        if not 0 < len({case.name for case in cases}) == len(cases) == whole.total_cases:
            raise ConfigError(
                f"The shards do not hold each of the {whole.total_cases:,} cases of "
                f"{quote(whole.name)} once, so a report was edited. Run the shards again."
            )
        result = _suite(pieces[whole.name], cases, whole.model)
        joined.append(_Joined(result, whole.name in read_model, whole.without_effect))
    return joined


def _suite(pieces: list[SuiteResult], cases: list[CaseResult], model: str | None) -> SuiteResult:
    """The whole suite. Each shard has a stored run of its own, so it has none."""
    said = Counter(warning for piece in pieces for warning in dict.fromkeys(piece.warnings))
    warnings = [w for w, n in said.items() if n == len(pieces) or not w.endswith(NO_MODEL_CALL)]
    return replace(pieces[0], cases=cases, warnings=warnings, run_id=None, model=model)


def _coverage(filters: Filters) -> Callable[[SuiteResult, str, Sequence[str]], bool]:
    wanted = CaseFilter(filters.keywords, filters.tags, filters.exclude_tags, filters.names)
    return lambda suite, case, tags: (
        (filters.suites is None or as_reported(suite.name) in filters.suites)
        and is_selected(suite.variant, filters.variants)
        and wanted.admits(case, tags)
    )


def _some(items: list[str]) -> str:
    rest = len(items) - _MAX_NAMES
    return ", ".join(items[:_MAX_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")
