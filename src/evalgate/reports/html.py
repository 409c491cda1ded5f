"""Renders the HTML report: one self-contained page, readable without its script."""

import base64
import hashlib
from collections import Counter

from markupsafe import Markup

from evalgate.gate.classification import Disagreement
from evalgate.gate.explain import comparison_sentence
from evalgate.gate.policy import Policy
from evalgate.gate.side_by_side import side_by_side
from evalgate.gate.verdict import CaseVerdict, SuiteVerdict, Verdict, attempt_status
from evalgate.reports import failure, summary
from evalgate.reports.divergence import divergence_of, nearest_path, passing_paths
from evalgate.reports.findings import finding_lines
from evalgate.reports.grid import Grid, grid_of
from evalgate.reports.html_links import ReportLinks, Slices
from evalgate.reports.measures import changes_report, measures_report
from evalgate.reports.pages.rendering import asset, render
from evalgate.reports.spend import spend_line
from evalgate.reports.tables import figure
from evalgate.schema.codec import summary_record
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import RunResult
from evalgate.schema.text import shorten

_MAX_ROWS = 20_000
# Cases open until their markup is this long. The rest get a line each.
_MAX_BODY_CHARACTERS = 9_000_000
# Past this row, a plain pass gets a line whatever the room, unless a grid links to it.
_LAST_PASS_TO_OPEN = 1_500
_STYLES = ("base.css", "results.css", "charts.css", "report/page.css")
_CHANGES = ("regressed", "slipped", "fixed", "added", "edited")
_STATES = (
    "blocking",
    "failed",
    "errored",
    "undecided",
    "warning",
    "flaky",
    "mislabelled",
    "passed",
)
_TONES = {ExitCode.PASSED: "good", ExitCode.FAILED: "bad", ExitCode.MISCONFIGURED: "bad"}


@dataclass(slots=True)
class _Row:
    suite_number: int
    suite: SuiteVerdict
    case: CaseVerdict
    # How it differs from the baseline.
    change: str | None
    # A wrong label that it was given, and whether an unmet threshold names it among its worst.
    mislabelled: Disagreement | None
    is_among_worst: bool
    # Whether another variant gave it another status.
    is_contested: bool
    body: Markup | None = None

    @property
    def states(self) -> list[str]:
        case = self.case
        flags = {"blocking": case.blocking, "warning": case.warnings, "flaky": case.flaky}
        flags["mislabelled"] = self.mislabelled is not None
        # Whoever looks for what failed wants the errors too.
        flags["failed"] = case.status == "errored"
        states = [case.status, self.change, *(name for name, flag in flags.items() if flag)]
        return [state for state in states if state]

    @property
    def urgency(self) -> tuple[bool, ...]:
        """The sort key, most urgent first. All of it is true of a plain pass."""
        case = self.case
        return (
            not case.blocking,
            self.change != "regressed",
            case.status == "passed",
            not case.missed,
            not self.is_among_worst,
            not (case.warnings or case.flaky),
            self.mislabelled is None,
            self.change not in ("slipped", "fixed"),
            not self.is_contested,
        )

    @property
    def opens_first(self) -> bool:
        return self.case.blocking or self.is_contested

    @property
    def gist(self) -> str:
        case = self.case
        if case.status != "passed" or case.attempt is None:
            return failure.reason(case)
        if case.warnings:
            return failure.outcome_line(case.warnings[0])
        if (wrong := self.mislabelled) is not None:
            return f"{shorten(wrong.predicted, 80)}, and not {shorten(wrong.expected, 80)}"
        values = [
            f"{outcome.name} {figure(outcome.value)}"
            for outcome in case.attempt.outcomes
            if isinstance(outcome.value, int | float)
        ]
        return " · ".join([*values, case.attempt.output_excerpt])


def render_html(verdict: Verdict, command: str) -> bytes:
    grids = [grid_of(group) for group in side_by_side(verdict)]
    every_row = _rows(verdict, grids)
    rows = every_row[:_MAX_ROWS]
    room = _MAX_BODY_CHARACTERS
    for number, row in sorted(enumerate(rows), key=lambda each: not each[1].opens_first):
        if room < 0 or (not grids and number >= _LAST_PASS_TO_OPEN and all(row.urgency)):
            break
        row.body = _body(row, f"case-{number}", row.suite.policy, command)
        room -= len(row.body)
    states = Counter(state for row in rows for state in row.states)
    tags = sorted({tag for row in rows for tag in row.case.result.tags})
    style, script = "".join(map(asset, _STYLES)), asset("report/filters.js")
    word, counts = summary.conclusion(verdict)
    places = {id(row.case): number for number, row in enumerate(rows)}
    slices: Slices = {}
    return render(
        "report/page.html",
        verdict=verdict,
        word=word,
        counts=counts,
        tone=_TONES.get(verdict.exit_code, "warn"),
        notes=summary.run_notes(verdict),
        suites=sorted(verdict.suites, key=lambda suite: suite.passed),
        words=summary,
        suite_notes=failure.suite_notes,
        comparison_sentence=comparison_sentence,
        finding_lines=finding_lines,
        measures_report=measures_report,
        changes_report=changes_report,
        grids=grids,
        places=places,
        links={
            id(suite): ReportLinks(number, suite, places, slices)
            for number, suite in enumerate(verdict.suites)
        },
        slices=slices,
        id=id,
        rows=rows,
        excerpted=sum(row.body is not None and _lacks_detail(row.case) for row in rows),
        closed=sum(row.body is None for row in rows),
        unlisted=len(every_row) - len(rows),
        states={state: states[state] for state in _STATES + _CHANGES if state in states},
        tags={tag: number for number, tag in enumerate(tags)},
        style=Markup(style),
        script=Markup(script),
        security_policy=(
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
    ).encode()


def _rows(verdict: Verdict, grids: list[Grid]) -> list[_Row]:
    """A row for each case, the most urgent first, with the suites taking turns among misses."""
    ranked = []
    lines = (line for grid in grids for line in grid.lines if line.is_contested)
    contested = {id(case) for line in lines for case in line.cases}
    for number, suite in enumerate(verdict.suites):
        changes = {
            name: change for change in _CHANGES for name in getattr(suite.comparison, change, ())
        }
        turns: Counter[tuple[bool, ...]] = Counter()
        labels = suite.classification
        wrong = {id(each.case): each for each in labels.disagreements} if labels else {}
        worst = {id(case) for each in suite.thresholds for case, _ in each.worst}
        for case in suite.cases:
            change = changes.get(case.result.name)
            key = id(case)
            row = _Row(number, suite, case, change, wrong.get(key), key in worst, key in contested)
            urgency = row.urgency
            turns[urgency] += case.status != "passed"
            ranked.append(((urgency, turns[urgency]), row))
    return [row for _, row in sorted(ranked, key=lambda entry: entry[0])]


def _body(row: _Row, anchor: str, policy: Policy, command: str) -> Markup:
    suite, case, comparison = row.suite.result, row.case, row.suite.comparison
    return Markup(
        render(
            "report/case.html",
            row=row,
            case=case,
            anchor=anchor,
            before=comparison.before.get(case.result.name) if comparison else None,
            divergence=_parted_paths(row.suite, case),
            reruns=[
                summary_record(run) | {"status": attempt_status(run, policy)}
                for run in case.result.reruns
            ],
            attempts=[
                (status, summary_record(attempt), attempt.html_detail)
                for status, attempt in _shown_attempts(case, policy).items()
            ],
            repeats=failure.repeats_line(suite, case) if case.repeats > 1 else None,
            spent=spend_line([case.result]),
            rerun=suite.file
            and failure.rerun_command(
                failure.in_variant(command, suite), suite.file, case.result.name
            ),
        )
    )


def _parted_paths(
    suite: SuiteVerdict, case: CaseVerdict
) -> tuple[tuple[str, ...], tuple[str, ...], int] | None:
    """The baseline's tool calls and this run's, and the number of the first that differs."""
    if not ((found := divergence_of(suite, case)) and suite.comparison and case.attempt):
        return None
    paths = passing_paths(suite.comparison.before[case.result.name], suite.policy)
    path = case.attempt.path
    return paths[nearest_path(paths, path, found)], path, found.call


def _shown_attempts(case: CaseVerdict, policy: Policy) -> dict[str, RunResult]:
    """The attempt that explains the case, then the first repeat of each other status."""
    found: dict[str, RunResult] = {}
    for attempt in filter(None, [case.attempt, *case.result.attempts]):
        found.setdefault(attempt_status(attempt, policy), attempt)
    return found


def _lacks_detail(case: CaseVerdict) -> bool:
    return case.attempt is not None and case.attempt.html_detail is None


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
