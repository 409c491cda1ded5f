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
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.schema.text import quote, shorten, shorten_middle


class scored(Grader):
    """Passes when the run recorded this score on itself, with a value of `at_least` or more."""

    name: Text
    _: KW_ONLY
    at_least: Annotated[float, arguments.number] = 1

    def grade(self, run: Run) -> Finding:
        own = {score.name: score for score in run.scores if score.run_id is None}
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
        return miss(f"expected {wanted}, but {happened}")


def assertion_misses(run: Run, graders: Sequence[Grader]) -> list[Outcome]:
    """Make an outcome of each failed assertion that no `scored` grader reports or waives.

    They are numbered on from the graders. A label is the same in every run, as baselines need.
    """
    misses: list[tuple[str, Severity, str]] = []
    uses: Counter[str] = Counter()
    for made in run.assertions:
        label = f"assertion {quote(made.name)}"
        if made.step is not None:
            label += f" in step {quote(made.step)}"
        uses[label] += 1
        if made.fault is None:
            continue
        readers = [g for g in graders if isinstance(g, scored) and g.name == made.name]
        objecting = {g.severity for g in readers if g.at_least > 0}
        if readers and (made.is_the_score or not objecting):
            continue
        if uses[label] > 1:
            label += f" #{uses[label]}"
        misses.append((label, "soft" if objecting == {"soft"} else "gate", made.fault))
    if len(misses) > MAX_GRADERS:
        misses.sort(key=lambda found: found[1] == "soft")
        rest = misses[MAX_GRADERS - 1 :]
        misses[MAX_GRADERS - 1 :] = [(f"{len(rest):,} more assertions", *rest[0][1:])]
    return [
        Outcome(index, ASSERTION_KIND, label, severity, False, shorten_middle(fault, 2000))
        for index, (label, severity, fault) in enumerate(misses, len(graders))
    ]
