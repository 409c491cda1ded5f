"""Executes a stored run, and a fork under the guards that keep a replay from real tools."""

from evalgate.llm.observing import observing_models
from evalgate.runner.execute import execute
from evalgate.schema.run import Run
from evalgate.service.runs.base_calls import with_remedy
from evalgate.service.runs.journal import StoredJournal
from evalgate.targets.base import Runtime, Target
from evalgate.tracing.background.hooks import following_work
from evalgate.tracing.background.watch import Watch, last_calls
from evalgate.tracing.threads import threads_join_their_run


async def execute_stored(flow: Target, run: Run, runtime: Runtime, journal: StoredJournal) -> None:
    base_calls = journal.base_calls
    if base_calls is None:
        await execute(flow, run, runtime, journal=journal)
        return
    with threads_join_their_run(), observing_models():
        if base_calls.real_tools:
            await execute(flow, run, runtime, journal=journal)
            return
        watch = Watch(run, runtime.timeout, lambda: False)
        with following_work():
            try:
                await execute(flow, run, runtime, base_calls, journal, watch)
                await last_calls()
            finally:
                watch.release()
    if fault := watch.trace.fault or watch.late_refusal:
        run.error, run.undecided = with_remedy(fault), None
    elif watch.late_doubt and not (run.error or run.undecided):
        run.undecided = watch.late_doubt
