"""Renders an audit for the console and as JSON."""

import json
from pathlib import Path

from evalgate.audit.findings import Audit, CaseAudit, Mutant, SuiteAudit, is_unanswered
from evalgate.audit.mutations import Mutation
from evalgate.reports.dialogue import outcome_title
from evalgate.reports.failure import interruption, outcome_line, reason
from evalgate.reports.files import Destination, ReportFiles
from evalgate.reports.terminal import Screen
from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Problem
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import one_line, plural, quote, shorten

_MOST_LISTED = 20
_ENDINGS = {
    ExitCode.PASSED: ("PASSED", "green"),
    ExitCode.FAILED: ("FAILED", "red"),
    ExitCode.MISCONFIGURED: ("MISCONFIGURED", "red"),
    ExitCode.UNDECIDED: ("UNDECIDED", "yellow"),
}
_NAMES = {
    Mutation.EMPTY: "an empty output",
    Mutation.REFUSAL: "a refusal",
    Mutation.SWAPPED: "another case's output",
    Mutation.NO_TOOL_CALLS: "its tool calls dropped",
    Mutation.NO_CONTEXT: "nothing retrieved",
}
_SAY_SOMETHING = "gate on what the answer must say: contains(...), json_field(...) or judge(...)"
_HINTS = {
    Mutation.EMPTY: _SAY_SOMETHING,
    Mutation.REFUSAL: _SAY_SOMETHING,
    Mutation.SWAPPED: "gate on a fact that only this case's answer has: contains(...), "
    "or expected= with matches_expected()",
    Mutation.NO_TOOL_CALLS: "gate on the call that matters: called_tool(name, args={...})",
    Mutation.NO_CONTEXT: "gate on the ranking: recall_at_k(k).at_least(...), or a threshold on it",
}
_IDLE_HINT = (
    "these may guard against other faults, such as a slow or unsafe answer; "
    "tighten any that was meant to check the answer or the calls"
)


def show_audit(screen: Screen, audit: Audit) -> None:
    for suite in audit.suites:
        screen.say()
        _show_suite(screen, suite)
    screen.say()
    for problem in audit.errors:
        place = f"{problem.file}: " if problem.file else ""
        screen.say(f"error: {place}{problem.message}", "red")
    counts, code = audit.counts, audit.exit_code
    parts = [
        f"{plural(counts['sound'] + counts['weak'], 'case')} audited",
        f"{counts['weak']:,} weak",
    ]
    if others := [f"{counts[s]:,} {s}" for s in ("failed", "errored", "undecided") if counts[s]]:
        parts.append(f"not audited: {', '.join(others)}")
    if audit.interrupted:
        parts.append(interruption(audit.interrupted))
    word, colour = _ENDINGS.get(code, ("INTERRUPTED", "yellow"))
    screen.say(f"{word} {', '.join(parts)} (exit {code:d})", colour)


def _show_suite(screen: Screen, suite: SuiteAudit) -> None:
    audited = [case for case in suite.cases if case.audited]
    tried = sum(len(case.mutants) for case in audited)
    caught = sum(len(case.with_fate("caught")) for case in audited)
    screen.say(
        f"{_name(suite.result.title)}: {len(audited):,} of {plural(len(suite.cases), 'case')} "
        f"audited, {caught:,} of {plural(tried, 'broken run')} caught"
    )
    for warning in suite.result.warnings:
        screen.say(f"warning: {warning}", "yellow")
    for case in audited:
        if case.status == "weak":
            screen.say(f"WEAK {_place(suite, case)}", "red")
            screen.say(f"  passes with {', '.join(map(_mutant_name, case.mutants))}")
            for hint in _hints(case):
                screen.say(f"  hint: {one_line(hint)}")
    left_out = [case for case in suite.cases if not case.audited]
    for case in left_out[:_MOST_LISTED]:
        screen.say(f"{case.status.upper()} {_place(suite, case)}", "yellow")
        screen.say(f"  not audited: {one_line(shorten(_why_not_audited(case) or '', 600))}")
    if len(left_out) > _MOST_LISTED:
        screen.say(f"… and {len(left_out) - _MOST_LISTED:,} more not audited; --json lists all")
    _show_gaps(screen, [case for case in audited if case.status == "sound"])
    if idle := suite.idle_graders:
        screen.say(f"  never caught a broken run: {_listing(idle)}\n    hint: {_IDLE_HINT}")


def _show_gaps(screen: Screen, sound: list[CaseAudit]) -> None:
    for mutation in Mutation:
        for fate, verb in (("survived", "survives"), ("undecided", "got no verdict")):
            names = [
                case.real.result.name
                for case in sound
                if any(m.mutation is mutation and m.fate == fate for m in case.mutants)
            ]
            if names:
                screen.say(f"  a run with {_NAMES[mutation]} {verb} in: {_listing(names)}")
            if names and fate == "survived":
                screen.say(f"    hint: {_HINTS[mutation]}")


def _place(suite: SuiteAudit, case: CaseAudit) -> str:
    result = case.real.result
    return one_line(
        f"{result.file}:{result.line}  {_name(suite.result.title)} › {_name(result.name)}"
    )


def _name(text: str) -> str:
    return one_line(shorten(text))


def _listing(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(map(_name, names[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")


class AuditFile:
    """Says "incomplete" from the moment it is opened, until `write` replaces it."""

    def __init__(self, path: Path) -> None:
        ReportFiles({"json": path.absolute()}).mark_incomplete()
        self._path, self._destination = path, Destination(path)

    def write(self, audit: Audit) -> None:
        """A file that cannot be written becomes one of the audit's problems."""
        try:
            self._destination.stage(json.dumps(mask_json(_report(audit))).encode() + b"\n")
            self._destination.commit()
        except OSError as error:
            self._destination.abandon()
            message = (
                f"--json: cannot write {self._path}: {error.strerror or error}. "
                "Name a file in a folder that can be written to."
            )
            audit.problems.append(Problem(message))


def _report(audit: Audit) -> JsonObject:
    counts = audit.counts
    return {
        "format": 1,
        "kind": "audit",
        "exitCode": int(audit.exit_code),
        "errors": [{"file": problem.file, "message": problem.message} for problem in audit.errors],
        "totalCases": counts.total(),
        "auditedCases": counts["sound"] + counts["weak"],
        "weakCases": counts["weak"],
        "judgeCalls": audit.judge_calls,
        "suites": [
            {
                "name": suite.result.name,
                **({"variant": suite.result.variant} if suite.result.variant else {}),
                "file": suite.result.file,
                "warnings": suite.result.warnings,
                "idleGraders": suite.idle_graders,
                "cases": [_case(case) for case in suite.cases],
            }
            for suite in audit.suites
        ],
    }


def _case(case: CaseAudit) -> JsonObject:
    result = case.real.result
    return {
        "name": result.name,
        "file": result.file,
        "line": result.line,
        "status": case.status,
        "reason": _why_not_audited(case),
        "hints": _hints(case),
        "mutations": [
            {
                "name": mutant.mutation.value,
                "result": mutant.fate,
                "from": mutant.donor,
                "objectors": _objectors(mutant),
            }
            for mutant in case.mutants
        ],
    }


def _mutant_name(mutant: Mutant) -> str:
    name = _NAMES[mutant.mutation]
    return name if mutant.donor is None else f"{name} (from {one_line(quote(mutant.donor, 80))})"


def _hints(case: CaseAudit) -> list[str]:
    """What would catch the mutations that survive."""
    return list(dict.fromkeys(map(_hint, case.with_fate("survived"))))


def _objectors(mutant: Mutant) -> list[str]:
    return [*map(outcome_title, mutant.objectors), *mutant.missed_thresholds]


def _hint(mutant: Mutant) -> str:
    if soft := _objectors(mutant):
        return f"{soft[0]} objects but is soft: make it a gate, or use --strict"
    if silent := [outcome for outcome in mutant.outcomes if outcome.abstained]:
        why = one_line(shorten(silent[0].reasoning, 400))
        return f"{outcome_title(silent[0])} gave no verdict: {why}"
    return _HINTS[mutant.mutation]


def _why_not_audited(case: CaseAudit) -> str | None:
    if case.audited:
        return None
    if case.real.status != "passed":
        return reason(case.real)
    mutant = case.with_fate("undecided")[0]
    causes = [outcome_line(outcome) for outcome in mutant.outcomes if is_unanswered(outcome)]
    causes += [f"{t.spec.text}: {t.reason}" for t in mutant.thresholds if t.status == "undecided"]
    return f"no verdict on {_mutant_name(mutant)}: {causes[0]}"
