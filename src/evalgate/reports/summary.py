"""The words for a suite and for the whole run, shared by the console and the Markdown report."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from evalgate.gate.cases import CaseVerdict, attempt_status, notable_cases
from evalgate.gate.policy import Policy
from evalgate.gate.regression import Removal
from evalgate.gate.verdict import SuiteVerdict, Verdict
from evalgate.reports.failure import interruption, is_unexplained
from evalgate.reports.findings import findings_in
from evalgate.reports.progress import tally
from evalgate.reports.spend import dollars, replay_line, spend_line
from evalgate.reports.thresholds import checks_of
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, RunResult
from evalgate.schema.text import one_line, plural, shorten

if TYPE_CHECKING:
    from evalgate.reports.tables import Measurements, Table

SUITE_LABELS = {"passed": "PASS", "failed": "FAIL", "undecided": "UNDECIDED"}

_FINDINGS = {
    ("case", "failed"): "broken",
    ("case", "undecided"): "not confirmed",
    ("case", "unconfirmed"): "not confirmed (not blocking)",
    ("tag", "failed"): "dropped",
}
SHARD_NOTE = "this is no verdict: the merge decides (evalgate merge)"

_MAX_NAMES = 20
_MAX_NAME = 100
# pass^k is shown for every k up to this, and then for the last.
_MAX_K = 8


def conclusion(verdict: Verdict) -> tuple[str, str]:
    """The verdict in a word, and the counts behind it."""
    cases = [case for suite in verdict.suites for case in suite.cases]
    nothing = "no case fell to it" if verdict.shard else "nothing was checked"
    parts = [tally(Counter([case.status for case in cases])) or nothing]
    notable = notable_cases(cases)
    if excused := sum(case.status != "passed" and not case.blocking for case in notable):
        parts[0] += f" ({excused:,} not blocking)"
    if flaky := sum(case.flaky for case in notable):
        parts.append(f"{flaky:,} flaky")
    if warnings := sum(len(case.warnings) for case in notable):
        parts.append(plural(warnings, "warning"))
    parts += _suite_findings(verdict)
    if lost := sum(isinstance(problem, Removal) for problem in verdict.problems):
        parts.append(f"cases are gone from {plural(lost, 'suite')}")
    if verdict.interrupted is not None:
        parts.append(interruption(verdict.interrupted))
    elif verdict.exit_code == ExitCode.UNDECIDED:
        is_broken = any(case.blocking and _has_broken_judge(case) for case in cases)
        if is_broken:
            parts.append("a judge needs fixing")
        elif any(suite.result.regrade_of for suite in verdict.suites):
            parts.append("a fresh run may decide it")
        elif _may_pass_on_retry(verdict):
            parts.append("retrying may help")
    word = "INTERRUPTED" if verdict.interrupted is not None else verdict.exit_code.name
    if shard := verdict.shard:
        word = f"SHARD {shard.index}/{shard.count} {'DONE' if word == 'PASSED' else word}"
        parts[-1] += f"; {SHARD_NOTE}"
    ending = f"({verdict.duration_ms / 1000:.1f} s, exit {int(verdict.exit_code)})"
    return word, f"{', '.join(parts)} {ending}"


def _suite_findings(verdict: Verdict) -> list[str]:
    """Count what the cases' statuses do not show, since a suite can fail with all passing."""
    counts: Counter[tuple[str, str]] = Counter()
    for suite in verdict.suites:
        for check in checks_of(suite):
            is_left_to_merge = verdict.shard is not None and check.status == "skipped"
            if check.status != "passed" and not is_left_to_merge:
                noun, missed = ("metric", "got worse") if check.metric else ("threshold", "missed")
                state = missed if check.status == "failed" else check.status
                if not check.blocking and check.status != "skipped":
                    state += " (not blocking)"
                counts[noun, state] += 1
        for finding in findings_in(suite):
            if said := _FINDINGS.get((finding.kind, finding.status)):
                counts[finding.kind, said] += 1
        if is_unexplained(suite):
            counts["suite", suite.status] += 1
    blocking_first = sorted(counts, key=lambda key: key[1].endswith((")", "skipped")))
    return [f"{plural(counts[noun, state], noun)} {state}" for noun, state in blocking_first]


def _may_pass_on_retry(verdict: Verdict) -> bool:
    """Not if all that is undecided is a threshold whose runs finished and gave it no value."""
    return bool(verdict.problems) or any(
        not any(threshold.blocking for threshold in suite.thresholds)
        or any(
            len(case.result.attempts) < case.repeats
            or any(map(_was_cut_short, case.result.attempts))
            or case.status == "undecided"
            for case in suite.cases
        )
        for suite in verdict.suites
        if suite.status == "undecided"
    )


def _was_cut_short(attempt: RunResult) -> bool:
    return attempt.undecided is not None or any(outcome.crashed for outcome in attempt.outcomes)


def _has_broken_judge(case: CaseVerdict) -> bool:
    """Whether a judge failed in a way that will recur. One that met an outage has no verdict."""
    return any(outcome.crashed and outcome.verdict for outcome in case.faults)


def measurements(suite: SuiteVerdict) -> "Measurements | None":
    """The suite's tables. Most suites measure nothing, and never import that code."""
    if not (suite.metrics or suite.thresholds):
        return None
    from evalgate.reports.measures import changes_report, measures_report
    from evalgate.reports.tables import measurements_of

    changes = changes_report(suite.comparison) if suite.comparison else None
    return measurements_of(measures_report(suite), changes)


def variant_tables(verdict: Verdict) -> "dict[str, Table]":
    """The table of each suite with variants, by its name. Most runs never import that code."""
    if not any(suite.result.variant for suite in verdict.suites):
        return {}
    from evalgate.gate.side_by_side import side_by_side
    from evalgate.reports.side_by_side import variants_table

    return {group.suite_name: variants_table(group) for group in side_by_side(verdict)}


def is_scored(suite: SuiteVerdict) -> bool:
    """Whether its score is worth showing. In an outage it would read as a drop."""
    undecided = [case.status == "undecided" for case in suite.cases]
    return not (any(undecided) and (suite.status == "undecided" or all(undecided)))


def score_text(suite: SuiteVerdict) -> str:
    return score_digits(suite.score, suite.result.min_score)


def score_digits(score: float, min_score: float) -> str:
    """As few digits as will not round the score up to a mark that it missed."""
    marks = [mark for mark in (min_score, 1) if score < mark]
    digits = 2
    while digits < 6 and any(round(score, digits) >= mark for mark in marks):
        digits += 1
    return f"{score:.{digits}f}"


def interval_text(suite: SuiteVerdict) -> str:
    low, high = suite.interval
    # With fewer digits than the score, it could seem not to hold the score.
    digits = len(score_text(suite).partition(".")[2])
    return f"{low:.{digits}f}-{high:.{digits}f}"


def name_text(name: str) -> str:
    return one_line(shorten(name, _MAX_NAME))


def run_notes(verdict: Verdict, name: Callable[[str], str] = name_text) -> list[str]:
    """The warnings that belong to no one suite."""
    notes = []
    if count := verdict.abstained_cases:
        notes.append(
            f"{plural(count, 'case')} passed with a gating judge abstaining "
            "(insufficient evidence); --require-verdicts makes such cases undecided."
        )
    if removed := verdict.removed_suites:
        names = _some([name(suite) for suite in removed])
        notes.append(f"{plural(len(removed), 'suite')} removed since the baseline: {names}")
    return notes


def suite_facts(suite: SuiteVerdict, name: Callable[[str], str] = name_text) -> list[str]:
    """A line for each thing worth saying beside the score. `name` renders the user's words."""
    notable = notable_cases(suite.cases)
    flaky = [case for case in notable if case.flaky]
    lowest_first = sorted(suite.tag_scores.items(), key=lambda item: item[1][0] / item[1][1])
    facts = {
        "shard": _share(suite),
        "spent": spend_line(suite.result.cases),
        "replayed": replay_line(suite.result),
        "repeats": _pass_hat_k(suite.pass_hat_k),
        "flaky": _some([f"{name(c.result.name)} ({c.passes}/{c.repeats})" for c in flaky]),
        "known failures": _some([name(case.result.name) for case in notable if case.known]),
        "reruns": _some(
            [_reruns(c.result, suite.policy, name) for c in suite.cases if c.result.reruns]
        ),
        "tags": _some(
            [
                f"{name(tag)} {ok:,}/{total:,} ({ok / total:.2f})"
                for tag, (ok, total) in lowest_first
            ]
        ),
    }
    if (comparison := suite.comparison) is not None:
        for change in ("regressed", "fixed", "added", "edited", "removed"):
            names = getattr(comparison, change)
            facts[f"{change} ({len(names):,})"] = _some([name(each) for each in names])
        slipped = comparison.slipped
        facts[f"also passing less often ({len(slipped):,})"] = _some([*map(name, slipped)])
        cost = "cost per repeat" if comparison.has_repeats else "cost"
        facts[cost] = _change(comparison.cost, dollars)
        facts["mean latency"] = _change(comparison.latency, duration_text)
    return [f"{label}: {text}" for label, text in facts.items() if text]


def _reruns(case: CaseResult, policy: Policy, name: Callable[[str], str]) -> str:
    statuses = Counter(attempt_status(each, policy) for each in case.reruns)
    return f"{name(case.name)} ({tally(statuses)})"


def _share(suite: SuiteVerdict) -> str:
    if suite.cases_elsewhere is None:
        return ""
    whole = plural(suite.total_cases + suite.cases_elsewhere, "case")
    return f"{suite.total_cases:,} of its {whole}; the merge decides the suite"


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _MAX_NAMES
    return ", ".join(items[:_MAX_NAMES]) + (f", … and {rest:,} more" if rest > 0 else "")


def _pass_hat_k(chances: Sequence[float]) -> str:
    return ", ".join(
        f"pass^{k} {chance:.2f}"
        for k, chance in enumerate(chances, 1)
        if k <= _MAX_K or k == len(chances)
    )


def _change(values: tuple[float, float] | None, show: Callable[[float], str]) -> str:
    if values is None:
        return ""
    before, after = values
    old, new = show(before), show(after)
    # A percentage says nothing when the old value reads as zero, or as the new one.
    if old in (show(0), new):
        return f"{old} before, {new} now"
    return f"{old} before, {new} now ({after / before - 1:+.0%})"


def duration_text(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.2f} s"
