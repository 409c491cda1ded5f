"""Decides whether a variant had an effect. One that had none has no result, wherever it ran."""

from collections.abc import Iterable

from evalgate.schema.results import RunResult, SuiteResult

NOT_TESTED = "the variant had no effect, so this is no result of it"


def idle_variant(
    title: str, without_effect: str | None, was_read: bool, runs: Iterable[RunResult]
) -> str | None:
    """Say that a variant gave output without reading what sets it apart, if it did."""
    if without_effect and not was_read and gave_output(runs):
        return f"suite {title!r}: {without_effect}"
    return None


def gave_output(runs: Iterable[RunResult]) -> bool:
    return any(not (run.error or run.undecided) for run in runs)


def leave_untested(runs: Iterable[RunResult]) -> None:
    """Make an idle variant's runs undecided, so that nothing says that it passed or failed."""
    for run in runs:
        run.undecided = run.undecided or NOT_TESTED


def attempts_of(result: SuiteResult) -> Iterable[RunResult]:
    return (attempt for case in result.cases for attempt in case.attempts)
