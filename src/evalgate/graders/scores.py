"""Lets the scores and assertions that a flow makes of itself gate a build."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated

from evalgate.graders import arguments
from evalgate.graders.arguments import Text
from evalgate.graders.base import PASSED, Finding, Grader, miss
from evalgate.schema.limits import MAX_GRADERS
from evalgate.schema.results import Outcome, Severity
from evalgate.schema.run import Run
from evalgate.schema.scores import ASSERTION_KIND, Score
from evalgate.schema.text import quote, shorten, shorten_middle


class scored(Grader):
    """Passes when the run recorded this score on itself, with a value of `at_least` or more.

    On a conversation's case, each turn that recorded it must reach that.
    """

    name: Text
    _: KW_ONLY
    at_least: Annotated[float, arguments.number] = 1

    def grade(self, run: Run) -> Finding:
        if not run.turns:
            return self._grade(run.scores, "")
        recording = [
            (number, scores)
            for number in range(1, len(run.turns) + 1)
            if self.name in _own(scores := run.for_turn(number).scores)
        ]
        if not recording:
            return self._grade(run.scores, "")
        findings = (self._grade(scores, f"in turn {number} ") for number, scores in recording)
        return next((finding for finding in findings if not finding.passed), PASSED)

    def _grade(self, scores: list[Score], where: str) -> Finding:
        own = _own(scores)
        score = own.get(self.name)
        if score is None and own:
            happened = f"the run recorded only {shorten(', '.join(own))}"
            happened += ". A deferred scorer runs after grading, so it cannot gate."
        elif score is None:
            happened = "the run recorded no score. Call ctx.score or ctx.asserts in its @flow."
        elif score.value is None:
            happened = f"it is the category {quote(score.string_value)}, which has no value"
        elif score.value >= self.at_least:
            return PASSED
        else:
            note = f": {shorten(score.comment)}" if score.comment else ""
            happened = f"it is {score.value:.15g}{note}"
        wanted = f"the score {quote(self.name)} to be at least {self.at_least:.15g}"
        return miss(f"expected {wanted}, but {where}{happened}")


def _own(scores: list[Score]) -> dict[str, Score]:
    return {score.name: score for score in scores if score.run_id is None}


def assertion_misses(
    run: Run, graders: Sequence[Grader], turns: Sequence[int | None] = ()
) -> list[Outcome]:
    """Make an outcome of each failed assertion that no `scored` grader reports or waives.

    They are numbered on from the graders. A label is the same in every run, as baselines need.
    `turns` gives each grader's turn, outside which it reads no assertion.
    """
    made_in = {at: number for number, turn in enumerate(run.turns, 1) for at in turn.assertions}
    misses: list[tuple[str, Severity, str, int | None]] = []
    uses: Counter[str] = Counter()
    for at, made in enumerate(run.assertions):
        label = f"assertion {quote(made.name)}"
        if made.step is not None:
            label += f" in step {quote(made.step)}"
        uses[label] += 1
        if made.fault is None:
            continue
        turn = made_in.get(at)
        seeing = (g for index, g in enumerate(graders) if not turns or turns[index] in (None, turn))
        readers = [g for g in seeing if isinstance(g, scored) and g.name == made.name]
        objecting = {g.severity for g in readers if g.at_least > 0}
        if readers and (made.is_the_score or not objecting):
            continue
        if uses[label] > 1:
            label += f" #{uses[label]}"
        misses.append((label, "soft" if objecting == {"soft"} else "gate", made.fault, turn))
    if len(misses) > MAX_GRADERS:
        misses.sort(key=lambda found: found[1] == "soft")
        rest = misses[MAX_GRADERS - 1 :]
        misses[MAX_GRADERS - 1 :] = [(f"{len(rest):,} more assertions", *rest[0][1:])]
    return [
        Outcome(
            index, ASSERTION_KIND, label, severity, False, shorten_middle(fault, 2000), turn=turn
        )
        for index, (label, severity, fault, turn) in enumerate(misses, len(graders))
    ]
