"""What `evalgate run` prints: progress, then what to fix, and last the verdict."""

from textwrap import indent
from typing import TYPE_CHECKING, TextIO

from evalgate.gate.cases import case_status, notable_cases
from evalgate.gate.explain import comparison_sentence
from evalgate.gate.verdict import CaseVerdict, Policy, SuiteVerdict, Verdict
from evalgate.reports.failure import (
    Entry,
    describe_fix,
    describe_in_suite,
    entries_of,
    fixed_cases,
    most_urgent,
    reason,
    suite_notes,
    title,
    with_file,
)
from evalgate.reports.findings import finding_lines
from evalgate.reports.progress import Progress
from evalgate.reports.spend import spend_line
from evalgate.reports.summary import (
    SUITE_LABELS,
    conclusion,
    interval_text,
    is_scored,
    measurements,
    run_notes,
    score_text,
    suite_facts,
    variant_tables,
)
from evalgate.reports.terminal import Screen, table
from evalgate.reports.thresholds import (
    SuiteCheck,
    describe_check,
    describe_disagreement,
    unmet_checks,
)
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, SuiteResult
from evalgate.schema.text import one_line, plural, shorten
from evalgate.schema.variants import variant_title

if TYPE_CHECKING:
    from evalgate.reports.tables import Measurements, Table

_MAX_FAILURES = 30
_MAX_WARNINGS = 10
_MAX_REASONS = 10
_MAX_NAMES = 5
_MAX_FIXES = 5
_MAX_EXCUSED = 5
_MAX_BRIEF = 100
_MAX_DISAGREEMENTS = 10
_SUITE_COLOURS = {"passed": "green", "failed": "red", "undecided": "yellow"}
_FINDING_COLOURS = {"failed": "red", "undecided": "yellow", "unconfirmed": "yellow"}
_EXIT_COLOURS = {ExitCode.PASSED: "green", ExitCode.FAILED: "red", ExitCode.MISCONFIGURED: "red"}


class Console:
    """Prints a verdict. `command` starts each rerun line, such as "evalgate run --strict".

    `quiet` leaves out what does not block, and `verbose` details it; together they cancel.
    """

    def __init__(
        self,
        stream: TextIO,
        *,
        command: str,
        quiet: bool | None = False,
        verbose: bool | None = False,
        has_bar: bool = True,
    ) -> None:
        self._quiet, self._verbose = quiet and not verbose, verbose and not quiet
        self._has_bar = has_bar
        self._screen = Screen(stream)
        self._progress = Progress(self._screen)
        self._command = command
        self._policy = Policy()
        self._reported = 0
        # The suite that the progress names.
        self._latest: SuiteResult | None = None
        self._warned: set[str] = set()
        self._confirmed: set[str] = set()

    def begin(self, total_cases: int, policy: Policy) -> None:
        self._policy = policy
        if not self._quiet:
            self._screen.say(f"Running {plural(total_cases, 'case')}")
        self._progress.start(total_cases, shown=self._has_bar and not self._quiet)

    def suite_started(self, suite: SuiteResult) -> None:
        self._latest, self._progress.suite_name = suite, suite.title

    def case_finished(self, suite: SuiteResult, case: CaseResult) -> None:
        if suite is not self._latest:
            self.suite_started(suite)
        self._progress.count(case_status(case, self._policy, suite.repeats, suite.min_passes))

    def cases_finished_elsewhere(self, count: int) -> None:
        self._progress.advance(count)

    def suite_finished(self, suite: SuiteResult) -> None:
        # Not the cases that have finished, some of which may be a later suite's.
        self._reported += len(suite.cases)
        if not (self._screen.is_terminal or self._quiet):
            self.relay(f"{self._progress.position(self._reported)} ran {_name(suite.title)}")

    def tell(self, message: str) -> None:
        if not self._quiet:
            self.relay(message)

    def confirming(self, suite: SuiteResult, cases: int) -> None:
        """Say that a round of reruns begins. Only a suite's first gets a line of its own."""
        self._latest = None
        self._progress.suite_name = f"confirming {cases:,} in {suite.title}"
        if suite.title not in self._confirmed:
            self._confirmed.add(suite.title)
            self.tell(
                f"Confirming: rerunning {plural(cases, 'reliable case')} that missed in "
                f"{_name(suite.title)}"
            )

    def warn(self, message: str) -> None:
        self._warned.add(message)
        if not self._quiet:
            with self._progress.paused():
                self._screen.say(f"warning: {message}", "yellow")

    def relay(self, text: str) -> None:
        """Show text at once, even when quiet, such as what a case has just printed."""
        with self._progress.paused():
            self._screen.say(text)

    def show(self, verdict: Verdict, advice: str | None = None) -> None:
        self._progress.stop()
        if self._quiet:
            self._show_blocking(verdict)
        else:
            self._show_all(verdict)
        for problem in verdict.problems:
            self._paragraph(f"error: {with_file(problem.file, problem.message).rstrip()}", "red")
        if advice:
            self._paragraph(advice)
        self._paragraph(
            " ".join(conclusion(verdict)), _EXIT_COLOURS.get(verdict.exit_code, "yellow")
        )

    def _show_blocking(self, verdict: Verdict) -> None:
        self._show_cases([entry for entry in entries_of(verdict) if entry[1].blocking])
        checks = unmet_checks(verdict)
        self._show_checks([each for each in checks if each.blocking and each.status != "skipped"])
        for suite in verdict.suites:
            if not suite.passed:
                self._screen.say()
                self._show_suite(suite, verdict.policy)

    def _show_all(self, verdict: Verdict) -> None:
        notable = [(suite, case) for suite in verdict.suites for case in notable_cases(suite.cases)]
        measured = [measurements(suite) for suite in verdict.suites]
        # The long tables go first, so that what blocks is still on the screen at the end.
        for suite, found in zip(verdict.suites, measured, strict=True):
            if found is not None:
                self._show_labels(suite.result, found)
        self._show_fixes(fixed_cases(verdict))
        # One case alone is what a rerun line selects, to see its detail.
        if self._verbose or sum(suite.total_cases for suite in verdict.suites) == 1:
            self._show_cases(notable)
        else:
            self._list_excused([e for e in notable if e[1].missed and not e[1].blocking])
            self._show_cases([e for e in notable if e[1].blocking or not e[1].missed])
        self._show_checks(unmet_checks(verdict))
        if verdict.suites:
            self._screen.say()
        for suite, found in zip(verdict.suites, measured, strict=True):
            self._show_suite(suite, verdict.policy)
            for each in found.summaries if found else ():
                self._show_table(each)
            if found and suite is not verdict.suites[-1]:
                self._screen.say()
        every_case = (case.result for suite in verdict.suites for case in suite.cases)
        if len(verdict.suites) > 1 and (spent := spend_line(every_case)):
            self._screen.say(f"Spent in all: {spent}")
        for name, shown in variant_tables(verdict).items():
            self._paragraph(f"Variants of {_name(name)}")
            self._show_table(shown)
        for note in run_notes(verdict):
            self._paragraph(f"warning: {note}", "yellow")

    def _paragraph(self, text: str, colour: str | None = None) -> None:
        self._screen.say()
        self._screen.say(text, colour)

    def _show_cases(self, entries: list[Entry]) -> None:
        entries = [e for e in entries if e[1].status != "passed" or e[1].warnings or e[1].blocking]
        self._show_warnings([e for e in entries if e[1].status == "passed"])
        self._show_undecided([e for e in entries if e[1].status == "undecided"])
        self._show_failures([e for e in entries if e[1].missed])

    def _list_excused(self, entries: list[Entry]) -> None:
        if not entries:
            return
        self._paragraph(
            f"Missed, and not blocking ({len(entries):,}); -v gives the detail:", "yellow"
        )
        for suite, case in most_urgent(entries, _MAX_EXCUSED):
            why = one_line(shorten(reason(case), _MAX_BRIEF))
            excuse = f" ({one_line(shorten(case.excuse, _MAX_BRIEF))})" if case.excuse else ""
            self._screen.say(f"  {one_line(title(suite.result, case))}{excuse}: {why}")
        if (rest := len(entries) - _MAX_EXCUSED) > 0:
            self._screen.say(f"  … and {rest:,} more")

    def _show_fixes(self, entries: list[Entry]) -> None:
        for suite, case in entries[:_MAX_FIXES]:
            self._paragraph(describe_fix(suite, case), "green")
        self._show_rest(len(entries) - _MAX_FIXES, "fixed")

    def _show_warnings(self, entries: list[Entry]) -> None:
        for suite, case in entries[:_MAX_WARNINGS]:
            self._paragraph(describe_in_suite(suite, case, self._command), "yellow")
        self._show_rest(len(entries) - _MAX_WARNINGS, "with warnings")

    def _show_undecided(self, entries: list[Entry]) -> None:
        """Prints undecided cases grouped by reason, since an outage gives many the same."""
        groups: dict[str, list[Entry]] = {}
        for entry in entries:
            groups.setdefault(reason(entry[1]), []).append(entry)
        largest_first = sorted(groups.values(), key=len, reverse=True)
        for (suite, case), *others in largest_first[:_MAX_REASONS]:
            self._paragraph(describe_in_suite(suite, case, self._command), "yellow")
            if others:
                names = ", ".join(_in_variant(*other) for other in others[:_MAX_NAMES])
                more = ", …" if len(others) > _MAX_NAMES else ""
                count = plural(len(others), "more case")
                self._screen.say(f"  and {count} for the same reason: {names}{more}")
        self._show_rest(sum(map(len, largest_first[_MAX_REASONS:])), "undecided")

    def _show_failures(self, entries: list[Entry]) -> None:
        # What blocks goes last, where it is still on the screen.
        shown = {id(case) for _, case in most_urgent(entries, _MAX_FAILURES)}
        for suite, case in sorted(entries, key=lambda entry: entry[1].blocking):
            if id(case) in shown:
                text = describe_in_suite(suite, case, self._command)
                self._paragraph(text, "red" if case.blocking else "yellow")
        self._show_rest(len(entries) - _MAX_FAILURES, "failed")

    def _show_checks(self, checks: list[SuiteCheck]) -> None:
        for check in sorted(checks[:_MAX_FAILURES], key=lambda each: (each.fails, each.blocking)):
            text = describe_check(check, self._command)
            self._paragraph(text, "red" if check.fails else "yellow")
        if (rest := len(checks) - _MAX_FAILURES) > 0:
            self._paragraph(f"… and {plural(rest, 'more threshold')}; --json FILE lists all.")

    def _show_labels(self, suite: SuiteResult, found: "Measurements") -> None:
        for each in found.disagreements[:_MAX_DISAGREEMENTS]:
            self._paragraph(describe_disagreement(suite, each), "yellow")
        if (rest := len(found.disagreements) - _MAX_DISAGREEMENTS) > 0:
            self._paragraph(f"… and {plural(rest, 'more disagreement')}; --json FILE lists all.")
        if found.label_summary:
            self._paragraph(f"Labels of {_name(suite.title)}")
            self._screen.say(indent("".join(found.label_summary), "  "))
        for shown in found.labels:
            self._show_table(shown)

    def _show_table(self, shown: "Table") -> None:
        text = table(shown.headers, shown.rows, shown.numeric, " " if shown.is_dense else "  ")
        self._paragraph(indent(f"{text}\n{shown.note}".rstrip(), "  "))

    def _show_rest(self, count: int, what: str) -> None:
        if count > 0:
            self._paragraph(f"… and {plural(count, 'more case')} {what}; --json FILE lists all.")

    def _show_suite(self, suite: SuiteVerdict, policy: Policy) -> None:
        result = suite.result
        parts = [
            f"{SUITE_LABELS[suite.status]} {_name(result.title)}",
            f"{suite.passed_cases:,}/{suite.total_cases:,} passed",
            f"score {score_text(suite)} (95% interval {interval_text(suite)})"
            if is_scored(suite)
            else "no score",
            f"min_score {result.min_score:g}" if result.min_score < 1 else None,
            result.ensure,
            result.run_id and f"run {result.run_id}",
        ]
        self._screen.say("  ".join(filter(None, parts)), _SUITE_COLOURS[suite.status])
        for fact in () if self._quiet else suite_facts(suite):
            self._screen.say(f"  {fact}")
        if suite.comparison is not None:
            self._screen.say(f"  {comparison_sentence(suite.comparison, policy)}")
            for line, status in finding_lines(suite):
                self._screen.say(f"  {line}", _FINDING_COLOURS.get(status))
        excusable = result.min_score == 0 or suite.comparison is not None
        if suite.status == "failed" and suite.passed_cases == 0 and excusable:
            self._screen.say("  A suite in which nothing passes never passes.")
        for message in suite_notes(result):
            if message not in self._warned and not self._quiet:
                self._screen.say(f"  warning: {message}")


def _in_variant(suite: SuiteVerdict, case: CaseVerdict) -> str:
    return _name(variant_title(case.result.name, suite.result.variant))


def _name(text: str) -> str:
    return one_line(shorten(text))
