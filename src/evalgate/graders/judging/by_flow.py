"""A user's own flow as the judge. One that is miswired abstains, and says what is wrong."""

import dataclasses
import time
from contextlib import suppress

from evalgate.graders.base import Judgement
from evalgate.graders.judging.by_model import judgement_of
from evalgate.graders.judging.replies import Unusable, read_ruling
from evalgate.graders.judging.transcript import Transcript
from evalgate.schema.errors import DefinitionError
from evalgate.schema.run import Run
from evalgate.schema.text import quote
from evalgate.targets.base import TargetName
from evalgate.targets.runtime import Runtime


def prepare(runtime: Runtime, flow_id: str) -> None:
    """Finds a missing key. Miswiring is left to be reported with each case."""
    with suppress(DefinitionError):
        if target := runtime.resolver.find_target(TargetName("flow", flow_id)):
            options = dataclasses.replace(runtime.options, model=None)
            target.prepare(dataclasses.replace(runtime, options=options), replay=False)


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
        target = runtime.resolver.find_target(TargetName("flow", flow_id))
        if target is None:
            remedy = "Define it in a suite file, or load its module with --app."
            return _miswired(f"{name} was not found. {remedy}", Run())
        run = await runtime.run_apart(target, variables)
    except DefinitionError as error:
        return _miswired(f"{name} cannot run: {error}", Run())
    # Whatever the flow made of an outage that it caught, no model has judged.
    if cause := run.undecided or run.outage:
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
    return Judgement("insufficient_evidence", problem, (), run.model, run.usage)
