"""Plans a suite that a request names, and runs it into the store."""

import asyncio
import dataclasses
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from evalgate.definitions.measures import check_measures, expected_class, measured_by
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.definitions.wire import holds_masked_secret
from evalgate.runner.plan import Plan
from evalgate.runner.suite import Graded, Item, SuiteRunner
from evalgate.schema.errors import DefinitionError, EvalgateError, Unavailable, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.schema.results import RunResult
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote
from evalgate.service.context import Service
from evalgate.service.suite_runs.lifecycle import store_results
from evalgate.service.suite_runs.replies import find_run
from evalgate.store import suite_runs
from evalgate.store.suite_runs import SelectedCase


@dataclass(frozen=True)
class Overrides:
    """What a request sets in place of the server's and the suite's own settings."""

    model_override: str | None = None
    judge_model: str | None = None
    timeout: float | None = None
    concurrency: int | None = None
    repeats: int | None = None
    variant: str | None = None


def plan_request(
    service: Service,
    asked: Overrides,
    suite: Suite,
    entries: Sequence[SuiteCase],
    targets: list[JsonObject],
    stored: Collection[str] = (),
    run_id: str | None = None,
) -> Plan:
    """Plan a suite run. `stored` names the cases that error by themselves if unable to run.

    The plans of one `run_id` share a budget.
    """
    for entry in entries:
        if not entry.problem and holds_masked_secret(entry.wire):
            raise Invalid(
                f"the case {quote(entry.case.name)} holds a masked secret, which cannot be run "
                "as if it were the original. Keep secrets out of cases.",
                "MASKED_VALUE",
            )
    suite, shared = _in_variant(suite, asked), service.session
    options = dataclasses.replace(
        shared.options,
        model=asked.model_override or shared.options.model,
        judge_model=asked.judge_model or shared.options.judge_model,
    )
    concurrency = min(asked.concurrency or shared.concurrency, shared.concurrency)
    session = dataclasses.replace(shared, options=options, concurrency=concurrency)
    catalog = service.catalog.for_requests().with_saved(targets)
    try:
        return session.metered(run_id).plan(
            suite, entries, catalog, stored=stored, timeout=asked.timeout, repeats=asked.repeats
        )
    except (DefinitionError, Unavailable):
        raise
    except EvalgateError as error:
        raise Invalid(mask(str(error))) from None


def _in_variant(suite: Suite, asked: Overrides) -> Suite:
    """Find the suite in the one variant that a request is for."""
    model, name = asked.model_override, asked.variant
    runs = suite.in_variants([model] if model else [], [name] if name else [])
    found = next((run for run in runs if run.variant_name == (name or None)), None)
    names = [run.variant.name for run in runs if run.variant]
    if found is None and not name:
        raise Invalid(
            f"the suite has the variants {quote(names, 400)}, and a run is of one. Send a request "
            "with `variant` for each.",
            "VARIANT_REQUIRED",
        )
    if found is None:
        hint = suggestion(str(name), names) if names else "A model's is named as `modelOverride`."
        raise Invalid(f"the suite has no variant {quote(name)}. {hint}", "NOTHING_SELECTED")
    if variant := found.variant:
        if model and variant.model not in (None, model):
            raise Invalid(f"the variant {quote(name)} has its own model: leave out modelOverride")
        if holds_masked_secret(variant.wire):
            raise Invalid(
                f"the variant {quote(name)} holds a masked secret, which cannot be run as if it "
                "were the original. Keep secrets out of variants.",
                "MASKED_VALUE",
            )
    return found


def check_saved_measures(suite: Suite) -> None:
    """Refuse a saved suite whose edits have left a threshold with nothing to read, or no gate."""
    try:
        check_measures(suite)
    except DefinitionError as error:
        raise error.within(f"the enabled cases of {quote(suite.name)}") from None


def case_records(entries: Sequence[SuiteCase], case_ids: Mapping[str, str]) -> list[SelectedCase]:
    cases = []
    for entry in entries:
        case: SelectedCase = {
            "caseId": case_ids.get(entry.case.name),
            "name": mask(entry.case.name),
            "fingerprint": entry.fingerprint,
            "tags": [*map(mask, entry.case.tags)],
        }
        if entry.input_fingerprint:
            case["inputFingerprint"] = entry.input_fingerprint
        if entry.graders:
            case["graderKeys"] = list(entry.grader_keys)
        if entry.case.known_failure:
            case["knownFailure"] = mask(entry.case.known_failure)
        if entry.added:
            case["added"] = True
        if names := measured_by(entry.graders).names:
            case["measures"] = list(names)
            if (expected := expected_class(entry)) is not None:
                case["expectedLabel"] = expected
        cases.append(case)
    return cases


async def run_into_store(
    service: Service, account: str, run_id: str, plan: Plan, items: Sequence[Item] | None = None
) -> None:
    """Store each run before its task takes the next. Runs that finish meanwhile share a write."""
    waiting: list[RunResult] = []
    writing = asyncio.Lock()

    def write(results: list[RunResult]) -> None:
        with service.store.write(run_id) as connection:
            suite_run = find_run(connection, account, run_id)
            store_results(connection, suite_run, results)
            used = suite_run.model_override_used or plan.used_model_override
            suite_runs.update_suite_run(
                connection, run_id, alive_at=time.time(), model_override_used=used
            )

    async def on_graded(graded: Graded) -> None:
        waiting.append(graded.attempt.with_detail(graded.run))
        async with writing:
            if results := waiting.copy():
                waiting.clear()
                await asyncio.to_thread(write, results)

    await SuiteRunner(plan, on_graded=on_graded).run(items)
