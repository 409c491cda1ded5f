"""What `evalgate run` prints: progress, then what to fix, and last the verdict."""

from collections import Counter
from typing import TextIO, TypeAlias

from evalgate.gate.statistics import wilson_interval
from evalgate.gate.verdict import CaseVerdict, Policy, SuiteVerdict, Verdict, decide_case
from evalgate.reports.failure import describe, excuse, heading, interruption, reason, suite_notes
from evalgate.reports.progress import Progress, tally
from evalgate.reports.spend import spend_line
from evalgate.reports.terminal import Screen
from evalgate.schema.errors import ExitCode
from evalgate.schema.printable import one_line
from evalgate.schema.results import CaseResult, SuiteResult
from evalgate.schema.text import plural, shorten

_Entry: TypeAlias = tuple[SuiteVerdict, CaseVerdict]

_MAX_FAILURES = 30
_MAX_WARNINGS = 10
_MAX_REASONS = 10
_MAX_NAMES = 5
_SUITE_LABELS = {
    "passed": ("PASS", "green"),
    "failed": ("FAIL", "red"),
    "undecided": ("UNDECIDED", "yellow"),
}
_CONCLUSIONS = {
    ExitCode.PASSED: ("PASSED", "green"),
    ExitCode.FAILED: ("FAILED", "red"),
    ExitCode.MISCONFIGURED: ("MISCONFIGURED", "red"),
    ExitCode.UNDECIDED: ("UNDECIDED", "yellow"),
    ExitCode.INTERRUPTED: ("INTERRUPTED", "yellow"),
    ExitCode.TERMINATED: ("INTERRUPTED", "yellow"),
}


class Console:
    """`command` starts each rerun line, such as "evalgate run --strict"."""

    def __init__(self, stream: TextIO, *, command: str) -> None:
        self._screen = Screen(stream)
        self._progress = Progress(self._screen)
        self._command = command
        self._policy = Policy()
        self._warned: set[str] = set()

    def begin(self, total_cases: int, policy: Policy) -> None:
        self._policy = policy
        self._screen.say(f"Running {plural(total_cases, 'case')}")
        self._progress.start(total_cases)

    def suite_started(self, suite: SuiteResult) -> None:
        self._progress.suite_name = suite.name

    def case_finished(self, suite: SuiteResult, case: CaseResult) -> None:
        self._progress.suite_name = suite.name
        self._progress.count(decide_case(case, self._policy).status)

    def cases_finished_elsewhere(self, count: int) -> None:
        self._progress.advance(count)

    def suite_finished(self, suite: SuiteResult) -> None:
        if not self._screen.is_terminal:
            with self._progress.paused():
                self._screen.say(f"{self._progress.position} ran {_name(suite.name)}")

    def warn(self, message: str) -> None:
        self._warned.add(message)
        with self._progress.paused():
            self._screen.say(f"warning: {message}", "yellow")

    def show(self, verdict: Verdict) -> None:
        self._progress.stop()
        entries = [(suite, case) for suite in verdict.suites for case in suite.cases]
        self._show_warnings([e for e in entries if e[1].status == "passed" and e[1].warnings])
        self._show_undecided([e for e in entries if e[1].status == "undecided"])
        self._show_failures([e for e in entries if e[1].status in ("failed", "errored")])
        if verdict.suites:
            self._screen.say()
        for suite in verdict.suites:
            self._show_suite(suite)
        if len(verdict.suites) > 1 and (spent := spend_line(case.result for _, case in entries)):
            self._screen.say(f"Spent in all: {spent}")
        if abstained := verdict.abstained_cases:
            self._paragraph(
                f"warning: {plural(abstained, 'case')} passed with a gating judge abstaining "
                "(insufficient evidence); --require-verdicts makes such cases undecided.",
                "yellow",
            )
        for problem in verdict.problems:
            named = problem.file is None or problem.file in problem.message
            place = "" if named else f"{problem.file}: "
            self._paragraph(f"error: {place}{problem.message.rstrip()}", "red")
        self._show_conclusion(verdict, [case for _, case in entries])

    def _paragraph(self, text: str, colour: str | None = None) -> None:
        self._screen.say()
        self._screen.say(text, colour)

    def _show_warnings(self, entries: list[_Entry]) -> None:
        for suite, case in entries[:_MAX_WARNINGS]:
            self._paragraph(describe(suite.result, case, self._command), "yellow")
        self._show_rest(len(entries) - _MAX_WARNINGS, "with warnings")

    def _show_undecided(self, entries: list[_Entry]) -> None:
        """An outage gives many cases one reason, which is worth reading once."""
        groups: dict[str, list[_Entry]] = {}
        for entry in entries:
            groups.setdefault(reason(entry[1]), []).append(entry)
        largest_first = sorted(groups.values(), key=len, reverse=True)
        for (suite, case), *others in largest_first[:_MAX_REASONS]:
            self._paragraph(describe(suite.result, case, self._command), "yellow")
            if others:
                names = ", ".join(_name(other.result.name) for _, other in others[:_MAX_NAMES])
                more = ", …" if len(others) > _MAX_NAMES else ""
                count = plural(len(others), "more case")
                self._screen.say(f"  and {count} for the same reason: {names}{more}")
        self._show_rest(sum(map(len, largest_first[_MAX_REASONS:])), "undecided")

    def _show_failures(self, entries: list[_Entry]) -> None:
        # Every suite gets its share of the detail, and what blocks comes before what does not.
        seen: Counter[int] = Counter()
        ranks = []
        for index, (suite, case) in enumerate(entries):
            seen[id(suite)] += 1
            ranks.append((not case.blocking, seen[id(suite)], index))
        for index in sorted(index for *_, index in sorted(ranks)[:_MAX_FAILURES]):
            suite, case = entries[index]
            text = describe(suite.result, case, self._command)
            if not case.blocking:
                title = heading(suite.result, case)
                text = f"{title}  ({excuse(suite)}){text.removeprefix(title)}"
            self._paragraph(text, "red" if case.blocking else "yellow")
        self._show_rest(len(entries) - _MAX_FAILURES, "failed")

    def _show_rest(self, count: int, what: str) -> None:
        if count > 0:
            self._paragraph(f"… and {plural(count, 'more case')} {what}; --json FILE lists all.")

    def _show_suite(self, suite: SuiteVerdict) -> None:
        result = suite.result
        label, colour = _SUITE_LABELS[suite.status]
        low, high = wilson_interval(suite.passed_cases, suite.total_cases)
        parts = [
            f"{label} {_name(result.name)}",
            f"{suite.passed_cases:,}/{suite.total_cases:,} passed",
            f"score {_score(suite)} (95% interval {low:.2f}-{high:.2f})",
            f"min_score {result.min_score:g}" if result.min_score < 1 else None,
            result.ensure,
            result.run_id and f"run {result.run_id}",
        ]
        self._screen.say("  ".join(filter(None, parts)), colour)
        if spent := spend_line(result.cases):
            self._screen.say(f"  spent: {spent}")
        if suite.status == "failed" and result.min_score == 0:
            self._screen.say("  A suite in which nothing passes never passes.")
        for message in suite_notes(result):
            if message not in self._warned:
                self._screen.say(f"  warning: {message}")

    def _show_conclusion(self, verdict: Verdict, cases: list[CaseVerdict]) -> None:
        word, colour = _CONCLUSIONS[verdict.exit_code]
        parts = [tally(Counter(case.status for case in cases)) or "nothing was checked"]
        if warnings := sum(len(case.warnings) for case in cases):
            parts.append(plural(warnings, "warning"))
        if verdict.interrupted is not None:
            parts.append(interruption(verdict.interrupted))
        elif verdict.exit_code == ExitCode.UNDECIDED:
            parts.append("retrying may help")
        ending = f"({verdict.duration_ms / 1000:.1f} s, exit {int(verdict.exit_code)})"
        self._paragraph(f"{word} {', '.join(parts)} {ending}", colour)


def _name(text: str) -> str:
    return one_line(shorten(text))


def _score(suite: SuiteVerdict) -> str:
    """As few digits as will not round the score up to a mark that it missed."""
    score = suite.score
    marks = [mark for mark in (suite.result.min_score, 1) if score < mark]
    digits = 2
    while digits < 6 and any(round(score, digits) >= mark for mark in marks):
        digits += 1
    return f"{score:.{digits}f}"
