"""Reruns the reliable cases that missed, for as long as the gate asks, and stores those runs."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

from evalgate.definitions.discovery import FoundSuite, Workspace
from evalgate.gate.confirm import cases_to_rerun
from evalgate.gate.verdict import Policy
from evalgate.pipeline.job import Job, Observer, RemoteJob, to_its_end
from evalgate.pipeline.local import LocalJob
from evalgate.runner.reruns import rerun
from evalgate.runner.suite import Graded, Item, hand_over
from evalgate.schema.codec import restore
from evalgate.schema.errors import EvalgateError
from evalgate.schema.results import CaseResult, Results, RunResult, SuiteResult
from evalgate.schema.secrets import mask

# The server answers a request only once all of its runs have finished.
_RERUNS_A_REQUEST = 50


async def confirm_misses(
    results: Results,
    policy: Policy,
    jobs: Mapping[FoundSuite, Job],
    workspace: Workspace,
    observer: Observer,
    note: Callable[[EvalgateError], None],
) -> None:
    """Add reruns to the results until the gate wants no more. Suites take turns, as they ran."""

    def rounds(at: int, wanted: dict[int, int]) -> Iterator[list[Item]]:
        """Yield the next reruns of the cases first wanted, which the items number in that order."""
        suite, places = results.suites[at], [*wanted]
        while items := [
            Item(number, _next_repeat(suite, suite.cases[place]) + more)
            for number, place in enumerate(places)
            for more in range(wanted.get(place, 0))
        ]:
            observer.confirming(suite, len({item.case_index for item in items}))
            yield items
            wanted = _of_suite(cases_to_rerun(results, policy), at)

    while asked := cases_to_rerun(results, policy):
        at = asked[0][0]
        suite, wanted = results.suites[at], _of_suite(asked, at)
        cases = [suite.cases[place] for place in wanted]
        found, job = next((found, job) for found, job in jobs.items() if job.result is suite)
        if isinstance(job, LocalJob):
            workspace.importer.activate(found.path)
            await _rerun_here(job, cases, rounds(at, wanted), note)
        else:
            assert isinstance(job, RemoteJob)
            await _rerun_on_server(job, cases, rounds(at, wanted))


def _of_suite(asked: Sequence[tuple[int, int, int]], at: int) -> dict[int, int]:
    return {case: more for suite, case, more in asked if suite == at}


def _next_repeat(suite: SuiteResult, case: CaseResult) -> int:
    return max([suite.repeats + len(case.reruns), *(each.repeat + 1 for each in case.reruns)])


async def _rerun_here(
    job: LocalJob,
    cases: list[CaseResult],
    rounds: Iterator[list[Item]],
    note: Callable[[EvalgateError], None],
) -> None:
    entries = {entry.case.name: entry for entry in job.plan.entries}
    plan = dataclasses.replace(job.plan, entries=[entries[case.name] for case in cases])
    recorder = None
    if job.backend and job.result.run_id:
        from evalgate.pipeline.recorder import Recorder

        recorder = Recorder(job.backend, job.result.run_id)
    # These wait for the fixture's clean-up, which can still leave them undecided.
    held: list[Graded] = []

    async def keep(graded: Graded) -> None:
        cases[graded.case_index].reruns.append(graded.attempt)
        if recorder and plan.suite.around_suite:
            held.append(graded)
        elif recorder:
            await hand_over(graded, recorder.add)

    async def store_the_rest() -> None:
        if recorder:
            for graded in held:
                await hand_over(graded, recorder.add)
            await recorder.finish(None)

    try:
        warnings = await rerun(plan, rounds, keep)
        job.result.warnings += [each for each in warnings if each not in job.result.warnings]
    finally:
        try:
            await to_its_end(store_the_rest())
        except EvalgateError as error:
            note(error)


async def _rerun_on_server(
    job: RemoteJob, cases: list[CaseResult], rounds: Iterator[list[Item]]
) -> None:
    by_name = {mask(case.name): case for case in cases}
    names = [*by_name]
    request = {key: value for key, value in job.request.items() if key != "selection"}
    if job.result.run_id:
        request["runId"] = job.result.run_id
    for items in rounds:
        for start in range(0, len(items), _RERUNS_A_REQUEST):
            part = items[start : start + _RERUNS_A_REQUEST]
            reruns = [{"case": names[item.case_index], "repeat": item.repeat} for item in part]
            reply = await job.backend.call("rerun_cases", request | {"reruns": reruns})
            for record in reply["results"]:
                by_name[record["case"]].reruns.append(restore(RunResult, record))
