"""Known failures: what a suite of nothing else comes to, and the marks that are out of date."""

from dataclasses import replace

from evalgate.gate.cases import CaseVerdict
from evalgate.schema.results import Results, SuiteResult
from evalgate.schema.text import one_line, quote, shorten

_ALONE = "it is a known failure, but no other case passed, so nothing would be checked"


def block_alone(known: list[CaseVerdict]) -> None:
    """Take the excuse from known failures that are all that ran."""
    for case in known:
        case.blocking, case.excuse, case.note = True, None, _ALONE


def checks_others(results: Results) -> bool:
    """Whether a filter may leave a suite only its known failures, since other cases are checked."""
    return results.shard is not None or (
        results.selected is not None
        and any(not (c.known_failure or c.added) for suite in results.suites for c in suite.cases)
    )


def with_stale_marks(suite: SuiteResult, cases: list[CaseVerdict]) -> SuiteResult:
    """The suite, with a warning for each known failure that passed."""
    warnings = [stale_mark(case) for case in cases if has_stale_mark(case)]
    if not warnings:
        return suite
    return replace(suite, warnings=list(dict.fromkeys([*suite.warnings, *warnings])))


def has_stale_mark(case: CaseVerdict) -> bool:
    """Whether a known failure passed. It may yet be broken if a judge could not tell."""
    return case.result.known_failure is not None and case.status == "passed" and not case.unjudged


def stale_mark(case: CaseVerdict) -> str:
    name, reason = quote(case.result.name), shorten(case.result.known_failure or "")
    return one_line(
        f"{name} passed, but is marked as a known failure ({reason}). "
        "Remove its known_failure, so that a miss blocks again."
    )
