"""What becomes of a run whose target caught a provider's outage and carried on."""

from evalgate.schema.results import Outcome
from evalgate.schema.run import Run
from evalgate.schema.text import plural, shorten


def excuse_outage(run: Run, outcomes: list[Outcome]) -> None:
    """What a target makes of an outage says nothing about the change under test."""
    if run.outage and (run.error or any(o.severity == "gate" and not o.passed for o in outcomes)):
        run.error, run.undecided = None, f"unavailable: {run.outage}"
        outcomes.clear()


class CaughtOutages:
    """The cases that were not excused, and so passed on the target's fallback."""

    def __init__(self) -> None:
        self._reasons: dict[str, str] = {}

    def note(self, run: Run) -> None:
        if run.outage and not run.undecided:
            self._reasons[run.case_name] = run.outage

    def warnings(self) -> list[str]:
        if not self._reasons:
            return []
        names, reason = ", ".join(self._reasons), next(iter(self._reasons.values()))
        return [
            f"the target caught an outage in {plural(len(self._reasons), 'case')} "
            f"({shorten(names, 400)}), so the graders saw its fallback: {shorten(reason, 400)}"
        ]
