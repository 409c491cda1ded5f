"""A user's own flow as the judge. One that is miswired decides nothing, and says why."""

import dataclasses
import time
from contextlib import suppress

from evalgate.graders.base import Judgement
from evalgate.graders.judging.by_model import judgement_of
from evalgate.graders.judging.replies import Unusable, read_ruling
from evalgate.graders.judging.transcript import Transcript
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.run import Run
from evalgate.schema.text import quote
from evalgate.targets.base import Runtime, Target, TargetName


def prepare(runtime: Runtime, flow_id: str) -> None:
    """Refuses an unknown name or a missing key. Other miswiring is reported with each case."""
    with suppress(DefinitionError):
        options = dataclasses.replace(runtime.options, model=None)
        _find(runtime, flow_id).prepare(dataclasses.replace(runtime, options=options), replay=False)


def _find(runtime: Runtime, flow_id: str) -> Target:
    wanted = TargetName("flow", flow_id)
    target = runtime.resolver.find_target(wanted)
    if target is None:
        raise ConfigError(f"judge_flow_id: {runtime.resolver.unknown_target(wanted)}")
    return target


async def rule(runtime: Runtime, flow_id: str, transcript: Transcript) -> Judgement:
    name = f"the judge flow {quote(flow_id)}"
    page = transcript.page()
    variables = {
        "criteria": page.criteria,
        "caseName": page.case_name,
        "expected": page.expected,
        "transcript": page.transcript,
    }
    started = time.monotonic()
    try:
        run = await runtime.run_apart(_find(runtime, flow_id), variables)
    except DefinitionError as error:
        return _miswired(f"{name} cannot run: {error}", Run())
    # Whatever the flow made of an outage that it caught, no model has judged.
    if cause := run.undecided:
        return Judgement(None, f"{name} gave no verdict: {cause}", usage=run.usage)
    if run.error is not None:
        # Slowness comes and goes, so it is no sign of miswiring.
        if time.monotonic() - started >= runtime.timeout:
            return Judgement(None, f"{name} gave no verdict: {run.error}", usage=run.usage)
        return _miswired(f"{name} failed: {run.error}", run)
    try:
        ruling = read_ruling(run.text, page.transcript)
    except Unusable as error:
        return _miswired(f"{name} did not return the verdict JSON: its output {error}", run)
    return judgement_of(ruling, transcript, page, run.model, run.usage)


def _miswired(problem: str, run: Run) -> Judgement:
    return Judgement("insufficient_evidence", problem, (), run.model, run.usage, crashed=True)
