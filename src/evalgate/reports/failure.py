"""The words for a case that did not pass, shared by the console and the report files."""

import heapq
import shlex
from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from evalgate.gate.explain import comparison_sentence
from evalgate.gate.verdict import CaseVerdict, SuiteVerdict, Verdict
from evalgate.reports.dialogue import dialogue_lines, in_turn, outcome_title
from evalgate.reports.divergence import NO_CALL, Divergence, divergence_of
from evalgate.reports.findings import blocks, findings_in
from evalgate.reports.spend import spend_line
from evalgate.schema.broken_turns import broken_turn, is_of_finished_turn
from evalgate.schema.case_names import typed_name
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import Outcome, SuiteResult
from evalgate.schema.text import one_line, printable, shorten, shorten_middle
from evalgate.schema.variants import without_model

Entry: TypeAlias = tuple[SuiteVerdict, CaseVerdict]

_LABELS = {"passed": "WARN", "failed": "FAIL", "errored": "ERROR", "undecided": "UNDECIDED"}
_NEVER_FINISHED = "the run was stopped before the case finished"
_NO_GRADER = "no grader checked this case, so it cannot pass"
_MAX_OUTCOMES = 20
_MAX_EVIDENCE = 10


def reason(case: CaseVerdict) -> str:
    """Why the case did not pass, the deciding cause first."""
    attempt = case.attempt
    if attempt is None:
        return _NEVER_FINISHED
    if attempt.error is not None:
        return in_turn(broken_turn(attempt), attempt.error or "the target failed")
    causes = [outcome_line(outcome) for outcome in _misses_first(case.faults)]
    if attempt.undecided is not None:
        place = 0 if case.status == "undecided" else len(causes)
        cause = attempt.undecided or "something other than the target broke"
        causes.insert(place, in_turn(broken_turn(attempt), cause))
    return "; ".join(causes) or _NO_GRADER


def outcome_line(outcome: Outcome) -> str:
    return f"{outcome_title(outcome)}: {_finding(outcome)}"


def heading(suite: SuiteResult, case: CaseVerdict) -> str:
    where = place(case.result.file or suite.file, case.result.line)
    return one_line(f"{_LABELS[case.status]} {where}{title(suite, case)}")


def place(file: str | None, line: int | None) -> str:
    """A file and line with the gap that follows them, or nothing."""
    return "" if file is None else f"{file}  " if line is None else f"{file}:{line}  "


def title(suite: SuiteResult, case: CaseVerdict) -> str:
    return f"{shorten(suite.title)} › {shorten(case.result.name)}"


def entries_of(verdict: Verdict) -> list[Entry]:
    return [(suite, case) for suite in verdict.suites for case in suite.cases]


def most_urgent(entries: list[Entry], limit: int) -> list[Entry]:
    """Chooses the cases to show: blocking ones first, misses before outages, some of each suite."""
    seen: Counter[tuple[int, bool, bool]] = Counter()
    ranks = []
    for index, (suite, case) in enumerate(entries):
        kind = (not case.blocking, case.status == "undecided")
        seen[id(suite), *kind] += 1
        ranks.append((*kind, seen[id(suite), *kind], index))
    return [entries[index] for *_, index in heapq.nsmallest(limit, ranks)]


def describe_in_suite(suite: SuiteVerdict, case: CaseVerdict, command: str) -> str:
    """Describes a case, with what the same case said in the baseline."""
    return describe(suite.result, case, command, _before(suite, case), divergence_of(suite, case))


def describe(
    suite: SuiteResult,
    case: CaseVerdict,
    command: str,
    before: CaseVerdict | None = None,
    divergence: Divergence | None = None,
) -> str:
    """A heading, and enough below it to fix the case without opening anything else."""
    lines = [heading(suite, case) + (f"  ({case.excuse})" if case.excuse else "")]
    if case.repeats > 1:
        lines.append(f"  {repeats_line(suite, case)}")
    attempt = case.attempt
    if case.status == "passed":
        lines += _outcome_lines(case)
    elif attempt is None or attempt.error is not None or not (case.faults or case.warnings):
        lines.append(indent(reason(case), 2))
        if attempt is not None and attempt.dialogue:
            lines += _outcome_lines(case, lambda o: is_of_finished_turn(o, attempt))
    else:
        lines += _outcome_lines(case)
        if attempt.undecided:
            lines.append(indent(in_turn(broken_turn(attempt), attempt.undecided), 2))
    if case.note:
        lines.append(f"  {case.note}")
    if divergence is not None:
        lines += [
            f"  left the baseline's path at tool call {divergence.call:,}",
            f"    before: {one_line(divergence.before or NO_CALL)}",
            f"    now:    {one_line(divergence.after or NO_CALL)}",
        ]
    if before is not None:
        lines.append(field_line("before:", _past(before, case)))
    if attempt is not None:
        if attempt.dialogue:
            lines += dialogue_lines(attempt, [*case.faults, *case.warnings])
        elif attempt.output_excerpt or (attempt.error is None and attempt.outcomes):
            lines.append(field_line("output:", attempt.output_excerpt or "(empty)"))
        if attempt.traceback:
            lines.append(indent(attempt.traceback, 4))
        if attempt.printed.strip():
            lines.append(field_line("printed:", attempt.printed))
        if spent := spend_line([case.result]):
            lines.append(field_line("spent: ", spent))
    if suite.file is not None:
        rerun = rerun_command(in_variant(command, suite), suite.file, case.result.name)
        lines.append(f"  rerun:  {printable(rerun)}")
    return "\n".join(lines)


def repeats_line(suite: SuiteResult, case: CaseVerdict) -> str:
    needed = "all" if suite.min_passes is None else f"{suite.min_passes:,}"
    line = f"passed {case.passes:,} of {case.repeats:,} repeats, and needs {needed}"
    return f"flaky: {line}" if case.flaky else line


def fixed_cases(verdict: Verdict) -> list[Entry]:
    entries = []
    for suite in verdict.suites:
        if suite.comparison is not None:
            names = set(suite.comparison.fixed)
            entries += [(suite, case) for case in suite.cases if case.result.name in names]
    return entries


def describe_fix(suite: SuiteVerdict, case: CaseVerdict) -> str:
    lines = [f"FIXED {one_line(title(suite.result, case))}"]
    if (before := _before(suite, case)) is not None:
        lines.append(field_line("before:", _past(before, case)))
    return "\n".join([*lines, field_line("output:", _output(case))])


def _before(suite: SuiteVerdict, case: CaseVerdict) -> CaseVerdict | None:
    return suite.comparison.before.get(case.result.name) if suite.comparison else None


def _past(before: CaseVerdict, case: CaseVerdict) -> str:
    status = f"{before.passes}/{before.repeats} passed" if before.repeats > 1 else before.status
    output = _output(before)
    if output == _output(case) and case.attempt and case.attempt.is_abridged:
        return f"({status}) it starts and ends alike, and may differ in the part that is left out"
    if case.attempt and case.attempt.dialogue and not (before.attempt and before.attempt.error):
        same = output == _output(case)
        return f"({status}) {'the same last reply' if same else f'last reply: {output}'}"
    return f"({status}) {'the same output' if output == _output(case) else output}"


def _output(case: CaseVerdict) -> str:
    if case.attempt is None:
        return "(none)"
    return case.attempt.output_excerpt or case.attempt.error or "(empty)"


def judge_lines(outcome: Outcome) -> list[str]:
    """What a judge's verdict rests on, and whose it is."""
    lines = [
        f"evidence: [{cited.kind} {cited.index}] {cited.description}"
        for cited in outcome.evidence[:_MAX_EVIDENCE]
    ]
    if len(outcome.evidence) > _MAX_EVIDENCE:
        lines.append(f"evidence: … and {len(outcome.evidence) - _MAX_EVIDENCE:,} more")
    if outcome.model:
        lines.append(f"judged by {outcome.model}")
    return [f"    {one_line(line)}" for line in lines]


def errors_outside_cases(verdict: Verdict) -> list[tuple[str | None, str, str]]:
    """The file, kind and message of each thing that went wrong with no case to take the blame."""
    errors = [(p.file, p.exit_code.name.lower(), p.message) for p in verdict.problems]
    if verdict.interrupted is not None:
        errors.insert(0, (None, "interrupted", f"The run was {interruption(verdict.interrupted)}"))
    # Such as a drop in pass rates that leaves every case at its min_passes.
    for suite in verdict.suites:
        if is_unexplained(suite):
            why = comparison_sentence(suite.comparison, verdict.policy) if suite.comparison else ""
            why = " ".join([why, *(each.sentence for each in findings_in(suite) if blocks(each))])
            message = f"{shorten(suite.result.title)} did not pass. {why}".rstrip()
            errors.append((suite.result.file, suite.status, message))
    return errors


def is_unexplained(suite: SuiteVerdict) -> bool:
    """Whether a suite did not pass, and no case, threshold or metric is to blame."""
    changes = suite.comparison.metrics.values() if suite.comparison else ()
    return not (
        suite.passed
        or not suite.cases
        or any(case.blocking and case.status != "passed" for case in suite.cases)
        or any(each.blocking and each.status == suite.status for each in suite.thresholds)
        or any(each.undecided if suite.status == "undecided" else each.blocks for each in changes)
    )


def interruption(code: ExitCode) -> str:
    return f"interrupted by {'SIGTERM' if code == ExitCode.TERMINATED else 'SIGINT'}"


def with_file(file: str | None, message: str) -> str:
    return message if not file or file in message else f"{file}: {message}"


def rerun_command(command: str, file: str, name: str) -> str:
    words = [f"./{file}" if file.startswith("-") else file, *_flag("--case", typed_name(name))]
    return f"{command} {shlex.join(words)}"


def in_variant(command: str, suite: SuiteResult) -> str:
    """Add to a command the flags that select the suite's variant."""
    variant = None if suite.variant_is_alias else suite.variant
    words = _flag("--variant", variant)
    if variant != without_model(variant, suite.model) and " --model " not in command:
        words[:0] = _flag("--model", suite.model)
    return f"{command} {shlex.join(words)}" if words else command


def _flag(flag: str, value: str | None) -> list[str]:
    if not value:
        return []
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _misses_first(outcomes: list[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda outcome: outcome.crashed or outcome.abstained)


def _finding(outcome: Outcome) -> str:
    if outcome.crashed:
        return f"grader error: {outcome.reasoning}"
    if outcome.abstained:
        return f"insufficient evidence: {outcome.reasoning}"
    return outcome.reasoning or "missed"


def _outcome_lines(
    case: CaseVerdict, keep: Callable[[Outcome], bool] = lambda _: True
) -> list[str]:
    noted = [(outcome, "") for outcome in _misses_first(case.faults) if keep(outcome)]
    noted += [(outcome, "  (warning)") for outcome in case.warnings if keep(outcome)]
    lines = []
    for outcome, note in noted[:_MAX_OUTCOMES]:
        lines += [f"  {one_line(outcome_title(outcome))}{note}", indent(_finding(outcome), 4)]
        lines += judge_lines(outcome)
    if len(noted) > _MAX_OUTCOMES:
        lines.append(f"  … and {len(noted) - _MAX_OUTCOMES} more graders")
    return lines


def indent(text: str, width: int, limit: int = 4000) -> str:
    margin = " " * width
    return margin + printable(shorten_middle(text, limit)).rstrip().replace("\n", "\n" + margin)


def field_line(label: str, text: str) -> str:
    width = len(label) + 3
    return f"  {label} {indent(text, width, 1200)[width:]}"


def suite_notes(suite: SuiteResult) -> list[str]:
    """The suite's warnings, and the cases that were changed outside the repository."""
    changed: dict[str, list[str]] = {}
    for item in suite.drift:
        changed.setdefault(item["change"], []).append(item["name"])
    return suite.warnings + [
        f"{change} outside the repository: {one_line(shorten(', '.join(names), 2000))}"
        for change, names in changed.items()
    ]
