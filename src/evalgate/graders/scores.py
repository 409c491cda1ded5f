"""Lets a score that a flow gave itself gate a build."""

from dataclasses import KW_ONLY

from evalgate.graders import arguments
from evalgate.graders.base import PASSED, Finding, Grader, miss
from evalgate.schema.run import Run
from evalgate.schema.text import quote, shorten


class scored(Grader):
    """Passes when the run recorded this score on itself, with a value of `at_least` or more."""

    name: str
    _: KW_ONLY
    at_least: float = 1

    def _validate(self) -> None:
        arguments.text(self.name, "name")
        self._store(at_least=arguments.number(self.at_least, "at_least"))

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
