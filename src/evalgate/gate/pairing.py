"""Finds each suite in the baseline, each case by its input, and each grader by what it checks."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from evalgate.gate.policy import as_reported
from evalgate.schema.results import CaseResult, Outcome, RunResult, SuiteResult
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.schema.variants import on_model, variant_title, without_model


def find_suites(suites: Sequence[SuiteResult], earlier: Sequence[SuiteResult]) -> list[int | None]:
    """Find each suite run's place in the baseline: the same variant, or failing that its nearest.

    That is the same with or without its model in its name, and then the suite before it had
    variants. A variant is never compared with another that the suite declares.
    """
    places = {as_reported(each.title): at for at, each in enumerate(earlier)}

    def place(suite: SuiteResult) -> int | None:
        variant, model = suite.variant, suite.model
        others = (on_model(variant, model), without_model(variant, model)) if model else ()
        titles = (as_reported(variant_title(suite.name, n)) for n in (variant, *others, None))
        return next((places[title] for title in titles if title in places), None)

    return [*map(place, suites)]


def find_cases(
    cases: Sequence[CaseResult],
    earlier: Sequence[CaseResult],
    may_be_renamed: Callable[[CaseResult], bool],
) -> list[int | None]:
    """Find each case's place in the baseline: by its input, and failing that by its name.

    An input that several cases share tells them apart only together with the name.
    """
    by_name = {as_reported(case.name): at for at, case in enumerate(earlier)}
    named = [by_name.get(as_reported(case.name)) for case in cases]
    unsure = [
        index
        for index, at in enumerate(named)
        if at is None or not has_same_input(earlier[at], cases[index])
    ]
    if not unsure:
        return named
    then, now = _by_input(earlier), _by_input(cases)
    moved = {
        index: then[key]
        for index in unsure
        if (key := cases[index].input_fingerprint) in now
        and key in then
        and may_be_renamed(earlier[then[key]])
    }
    taken = set(moved.values())
    return [moved.get(index, None if at in taken else at) for index, at in enumerate(named)]


def _by_input(cases: Sequence[CaseResult]) -> dict[str | None, int]:
    """The place of each case whose input no other has."""
    counts = Counter(case.input_fingerprint for case in cases)
    keys = (case.input_fingerprint for case in cases)
    return {key: at for at, key in enumerate(keys) if key and counts[key] == 1}


def has_same_input(before: CaseResult, after: CaseResult) -> bool:
    """Whether the input and the expected value are unchanged, as far as an old baseline shows."""
    if before.input_fingerprint and after.input_fingerprint:
        return before.input_fingerprint == after.input_fingerprint
    return before.fingerprint == after.fingerprint


def shared_graders(before: CaseResult, after: CaseResult) -> dict[int, int]:
    """Map the baseline's index of each grader that the case still has to its index now.

    Graders that are written alike, such as two unnamed checks, pair in order. If one of them has
    gone, it is not known which, so the rest pair only if they all said the same.
    """
    then, now = _places(before.grader_keys), _places(after.grader_keys)
    shared: dict[int, int] = {}
    for key, places in now.items():
        old = then.get(key, [])
        if len(old) <= len(places) or _agree(before, old):
            shared.update(zip(old, places, strict=False))
    return shared


def _places(keys: Sequence[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        places.setdefault(key, []).append(index)
    return places


def _agree(case: CaseResult, graders: Collection[int]) -> bool:
    return all(
        len({(o.passed, o.crashed) for o in run.outcomes if o.grader_index in graders}) <= 1
        for run in case.attempts
    )


def with_graders(case: CaseResult, kept: Mapping[int, int]) -> CaseResult:
    """The case as if it had only these graders, each moved to the index that it maps to."""

    def is_kept(outcome: Outcome) -> bool:
        return outcome.kind == ASSERTION_KIND or outcome.grader_index in kept

    def moved(outcome: Outcome) -> Outcome:
        index = kept.get(outcome.grader_index, outcome.grader_index)
        return outcome if index == outcome.grader_index else replace(outcome, grader_index=index)

    def narrowed(runs: list[RunResult]) -> list[RunResult]:
        return [
            replace(run, outcomes=[moved(o) for o in run.outcomes if is_kept(o)]) for run in runs
        ]

    return replace(case, attempts=narrowed(case.attempts), reruns=narrowed(case.reruns))
