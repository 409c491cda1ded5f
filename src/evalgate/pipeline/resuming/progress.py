"""Follows one suite in the journal, and gives it the results that it had decided before."""

from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

from evalgate.gate.cases import attempt_status
from evalgate.gate.policy import Policy, policy_for
from evalgate.pipeline.job import Observer
from evalgate.pipeline.resuming.journal import Journal, Note
from evalgate.runner.suite import Graded, Item, OnGraded, SuiteRunner, hand_over
from evalgate.schema.results import RunResult, SuiteResult
from evalgate.schema.secrets import mask

if TYPE_CHECKING:
    from evalgate.pipeline.local import LocalJob


def is_decided(attempt: RunResult, suite: SuiteResult, policy: Policy) -> bool:
    """Whether a run stands. A miss always does; a pass, unless a threshold lacks its value."""
    status = attempt_status(attempt, policy)
    if status != "passed":
        return status != "undecided"
    broken = {o.name for o in attempt.outcomes if o.name and o.value is None}
    return not broken or not any(
        spec.name in broken or (spec.name is None and spec.measure != "pass_rate")
        for spec in suite.thresholds
        if not spec.skipped and (policy.strict or spec.severity == "gate")
    )


def is_unfinished(suite: SuiteResult, policy: Policy) -> bool:
    policy = policy_for(suite.cases, policy)
    return any(
        len(case.attempts) < suite.repeats
        or not all(is_decided(attempt, suite, policy) for attempt in case.runs)
        for case in suite.cases
    )


class Progress:
    def __init__(self, job: "LocalJob", journal: Journal) -> None:
        self._job, self._journal = job, journal
        self._name = mask(job.suite.title)
        # The kept runs with their cases' indexes, by suite run and then by their own ids.
        self._kept: dict[str, dict[str, tuple[int, RunResult]]] = {}
        # The stored suite runs that this one carries on, oldest first.
        notes = journal.notes
        self._earlier: list[str] = [
            run_id
            for name, run_id in notes["suite_run"]
            if name == self._name and run_id not in notes["fixture_broke"]
        ]

    async def restore(self) -> None:
        """Put the decided results of the earlier suite runs into the job's result."""
        from evalgate.client.waiting import suite_result

        job, result = self._job, self._job.result
        if job.backend is None:
            return
        indexes = {mask(case.name): at for at, case in enumerate(result.cases)}
        # A later run of a case's repeat is a copy, or replaces one that was undecided.
        latest: dict[tuple[int, int], tuple[str, RunResult]] = {}
        for run_id in self._earlier:
            for case in suite_result(await job.backend.call("get_run", {"runId": run_id})).cases:
                for attempt in case.runs:
                    latest[indexes[case.name], attempt.repeat] = run_id, attempt
        for (index, _), (_, attempt) in latest.items():
            if not attempt.rerun:
                result.cases[index].attempts.append(attempt)
        policy = policy_for(result.cases, job.policy)
        for case in result.cases:
            case.attempts.clear()
        for (index, _), (run_id, attempt) in sorted(latest.items()):
            if is_decided(attempt, result, policy):
                case = result.cases[index]
                (case.reruns if attempt.rerun else case.attempts).append(attempt)
                self._kept.setdefault(run_id, {})[attempt.id] = index, attempt
        if self._name in self._journal.notes["read_model"]:
            job.plan.runtime.override_was_read = job.plan.runtime.variant_was_read = True

    def began(self, run_id: str) -> None:
        self._journal.note("suite_run", [self._name, run_id])

    async def run(self, runner: SuiteRunner, observer: Observer, record: OnGraded) -> None:
        """Record the kept runs again, for the new suite run and the reports, and make the rest."""
        result, journal = self._job.result, self._journal
        async for graded in self._whole():
            await hand_over(graded, record)
        items: list[Item] = []
        for index, case in enumerate(result.cases):
            done = {attempt.repeat for attempt in case.attempts}
            items += [Item(index, at) for at in range(result.repeats) if at not in done]
            if len(done) == result.repeats:
                observer.case_finished(result, case)
        # A fixture's clean-up may fail, so no suite passes until it has run once.
        unchecked = self._job.suite.around_suite and self._name not in journal.notes["fixture_left"]
        if not items and not unchecked:
            return
        try:
            await runner.run(items)
        finally:
            if runner.fault:
                journal.note("fixture_broke", result.run_id)
        if unchecked and not runner.fault:
            self._note_once("fixture_left")

    async def _whole(self) -> AsyncIterator[Graded]:
        for run_id, kept in self._kept.items():
            from evalgate.client.results import whole_results

            assert self._job.backend
            async for page in whole_results(self._job.backend, run_id):
                for whole in page:
                    if whole.id in kept:
                        index, attempt = kept[whole.id]
                        yield Graded(index, whole.to_run(), attempt)

    def graded(self, attempt: RunResult) -> None:
        if self._job.plan.used_model_override:
            self._note_once("read_model")
        if self._job.backend is None:
            self.not_stored([attempt])

    def not_stored(self, attempts: Iterable[RunResult]) -> None:
        """Note a miss that no store holds, since resuming would retry it."""
        policy = self._job.policy
        if any(attempt_status(each, policy) in ("failed", "errored") for each in attempts):
            self._note_once("unstored_miss")

    def _note_once(self, kind: Note) -> None:
        if self._name not in self._journal.notes[kind]:
            self._journal.note(kind, self._name)
