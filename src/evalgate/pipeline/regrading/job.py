"""Puts one stored suite run through the runner, which grades it and calls no target."""

import dataclasses
from collections.abc import AsyncIterator, Callable
from dataclasses import field

from evalgate.client.backend import Backend
from evalgate.client.results import whole_results
from evalgate.client.waiting import suite_result
from evalgate.pipeline.job import Observer, to_its_end
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.recorder import start_recording
from evalgate.pipeline.regrading.restoring import Restorer, undecided_run
from evalgate.runner.share import Share
from evalgate.runner.suite import Graded, Item, SuiteRunner, hand_over
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import Usage
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural


@dataclass(kw_only=True)
class RegradeJob(LocalJob):
    # The stored suite run, and where it is. `backend` is where the new one goes.
    record: JsonObject
    source: Backend
    # The fixtures' model calls by run id, kept from the graders as they were the first time.
    _unseen: dict[str, list[Usage]] = field(default_factory=dict)
    _reruns: list[Item] = field(default_factory=list)

    async def run(
        self, observer: Observer, note: Callable[[EvalgateError], None], share: Share | None = None
    ) -> None:
        assert share is None  # Its cases are read as it goes, so their number is not known.
        result = self.result
        recorder = self.backend and await start_recording(self, self.plan.entries, self.backend)

        async def on_graded(graded: Graded) -> None:
            index, run, attempt = graded
            case = result.cases[index]
            run.usage[:0] = self._unseen.pop(run.id, ())
            attempt.count_usage(run)
            attempt.regraded, attempt.rerun = True, attempt.repeat >= result.repeats
            if attempt.rerun:
                case.reruns.append(attempt)
            else:
                if self.details:
                    self.details.offer(result, graded)
                if len(case.attempts) == result.repeats:
                    observer.case_finished(result, case)
            if recorder:
                await hand_over(graded, recorder.add)

        suite = dataclasses.replace(self.suite, around_suite=None, around_case=None)
        plan = dataclasses.replace(self.plan, suite=suite)
        try:
            warnings = len(result.warnings)
            await SuiteRunner(plan, result, on_graded).run_batches(self._batches())
            if plan.metering and not plan.metering.calls[suite.title]:
                del result.warnings[warnings:]  # That no model was called is no surprise here.
            if self._reruns:
                again = dataclasses.replace(plan, is_rerun=True)
                await SuiteRunner(again, None, on_graded).run(self._reruns)
        finally:
            try:
                if recorder:
                    await to_its_end(recorder.finish(None, result.warnings))
            except EvalgateError as error:
                note(error)

    async def _batches(self) -> AsyncIterator[list[Item]]:
        """Yield an item for every repeat of every case, whether or not it was stored."""
        plan, earlier = self.plan, suite_result(self.record)
        restorer = Restorer(self.suite, plan, self.record)
        then = {case.name: case for case in earlier.cases}
        places = {mask(entry.case.name): at for at, entry in enumerate(plan.entries)}
        due = {(at, repeat) for at in places.values() for repeat in range(plan.repeats)}
        async for page in whole_results(self.source, self.record["runId"]):
            items: list[Item] = []
            for stored in page:
                at = places.get(stored.case)
                is_wanted = stored.rerun and plan.repeats == earlier.repeats
                if at is None or not (is_wanted if stored.rerun else (at, stored.repeat) in due):
                    continue
                due.discard((at, stored.repeat))
                run = restorer.run_of(plan.entries[at], then[stored.case], stored)
                plan.review(plan.entries[at], run)
                if run.target_calls is not None:
                    split = len(run.usage) - run.target_calls
                    self._unseen[run.id], run.usage = run.usage[:split], run.usage[split:]
                (self._reruns if stored.rerun else items).append(Item(at, stored.repeat, run))
            yield items

        def missing(at: int, repeat: int) -> Item:
            entry = plan.entries[at]
            if mask(entry.case.name) not in then:
                reason = "the stored run does not have this case, which is new or was filtered out"
            elif repeat >= earlier.repeats:
                reason = f"the stored run has {plural(earlier.repeats, 'repeat')} of {plan.repeats}"
            else:
                reason = "the stored run stopped before this case finished"
            return Item(at, repeat, undecided_run(entry, reason))

        yield [missing(at, repeat) for at, repeat in sorted(due)]
