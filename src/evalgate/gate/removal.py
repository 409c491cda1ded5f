"""Finds the baseline's cases that a run no longer has, under any name or in any suite."""

from collections import Counter
from collections.abc import Sequence

from evalgate.gate.policy import as_reported
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, Problem, SuiteResult
from evalgate.schema.text import quote

_MAX_NAMES = 10


class Removal(Problem):
    """Over half of a suite's cases are gone."""


def gone_cases(
    earlier: Sequence[SuiteResult], now: Sequence[SuiteResult]
) -> dict[str, list[CaseResult]]:
    """By the baseline's suite. A new case with the same content stands in for one old case."""
    old, new = _unmatched(earlier, now), _unmatched(now, earlier)
    elsewhere: Counter[str] = Counter()
    for name, cases in new.items():
        renamed = Counter(case.fingerprint for case in cases)
        if name in old:
            old[name] = _not_among(old[name], renamed)
        elsewhere += renamed
    return {s.name: _not_among(old[as_reported(s.name)], elsewhere) for s in earlier}


def removals(earlier: Sequence[SuiteResult], gone: dict[str, list[CaseResult]]) -> list[Removal]:
    return [
        _removal(suite, gone[suite.name])
        for suite in earlier
        if 2 * len(gone[suite.name]) > len(suite.cases)
    ]


def _unmatched(
    suites: Sequence[SuiteResult], others: Sequence[SuiteResult]
) -> dict[str, list[CaseResult]]:
    """The cases whose name the suite of the same name does not have."""
    names = {as_reported(s.name): {as_reported(case.name) for case in s.cases} for s in others}
    found = {}
    for suite in suites:
        key = as_reported(suite.name)
        shared = names.get(key, ())
        found[key] = [case for case in suite.cases if as_reported(case.name) not in shared]
    return found


def _not_among(cases: list[CaseResult], fingerprints: Counter[str]) -> list[CaseResult]:
    """Uses up each fingerprint that it finds."""
    left = []
    for case in cases:
        if fingerprints[case.fingerprint] > 0:
            fingerprints[case.fingerprint] -= 1
        else:
            left.append(case)
    return left


def _removal(suite: SuiteResult, gone: list[CaseResult]) -> Removal:
    names = ", ".join(quote(case.name) for case in gone[:_MAX_NAMES])
    if len(gone) > _MAX_NAMES:
        names += f" and {len(gone) - _MAX_NAMES:,} more"
    lost, remedy = f"has lost {len(gone):,} of its {len(suite.cases):,} cases", "Restore them"
    if len(gone) == len(suite.cases):
        lost = "is gone, or has lost all its cases"
        remedy += " (a suite file is found only if its name ends in _eval.py)"
    return Removal(
        f"Since the baseline, the suite {quote(suite.name)} {lost}: {names}. "
        f"{remedy}, or pass --allow-removed if they were meant to go.",
        suite.file,
        ExitCode.FAILED,
    )
