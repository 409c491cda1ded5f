"""Finds where a conversation broke off, from the summary of its result."""

from evalgate.schema.results import Outcome, RunResult


def broken_turn(attempt: RunResult) -> int | None:
    """Find the turn in which the error or the outage happened, if it was in one."""
    return next((each.turn for each in attempt.dialogue if each.reply is None), None)


def is_of_finished_turn(outcome: Outcome, attempt: RunResult) -> bool:
    """Whether it grades a turn that the target answered, whatever went wrong afterwards."""
    if outcome.turn is None or not attempt.dialogue:
        return False
    return outcome.turn < (broken_turn(attempt) or attempt.dialogue[-1].turn + 1)
