"""Shows runs, the forms that score, fork and capture them, and datasets."""

import json

from starlette.responses import Response

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, NotFound, Refusal
from evalgate.schema.text import quote
from evalgate.server.dashboard.routing import Visit, action, page
from evalgate.store.runs import CANCELLED, FAILED, SUCCEEDED, UNFINISHED

_FILTERS = ("workflow", "status", "scoreName", "minScore", "maxScore")
_STATUSES = (*UNFINISHED, SUCCEEDED, FAILED, CANCELLED)
_LISTED_FORKS = 20
_BOOLEANS = {"true": True, "false": False}
# The refusals that leave a form worth showing again.
_CORRECTABLE = (Invalid, Conflict, NotFound, LimitReached)
_LISTED_SUITES = 1000
_DATASETS, _ITEMS, _SETS = 50, 25, 5


@page("/runs")
async def table(visit: Visit) -> Response:
    filters = {name: visit.query(name).strip() for name in (*_FILTERS, "replayOf", "evalSetId")}
    chosen = {name: value for name, value in filters.items() if value}
    found: JsonObject = {"runs": [], "nextCursor": None}
    refusal = None
    if chosen.keys() & {"minScore", "maxScore"} and "scoreName" not in chosen:
        refusal = Invalid("Name the score that the minimum and maximum apply to.")
    else:
        try:
            found = await visit.call("list_runs", cursor=visit.query("cursor"), **chosen)
        except Invalid as error:
            refusal = error
    return visit.render(
        "runs.html",
        "runs",
        refusal,
        runs=found["runs"],
        cursor=found["nextCursor"],
        filters=filters,
        statuses=_STATUSES,
    )


@page("/runs/{id}")
async def inspector(visit: Visit) -> Response:
    return await _inspector(visit)


@action("/runs/{id}/scores")
async def add_score(visit: Visit) -> Response:
    form = visit.form
    try:
        score = await visit.call(
            "score_run",
            id=visit.path["id"],
            name=form.get("name", "").strip(),
            comment=form.get("comment") or None,
            **_score_value(form.get("value", "").strip()),
        )
    except Invalid as refusal:
        return await _inspector(visit, refusal)
    return visit.redirect(f"/runs/{score['runId']}", f"Added the score {quote(score['name'])}.")


@action("/runs/{id}/cancel")
async def cancel(visit: Visit) -> Response:
    run = await visit.call("cancel_run", id=visit.path["id"])
    return visit.redirect(f"/runs/{run['id']}", "The run is cancelled.")


@page("/runs/{id}/compare")
async def comparison(visit: Visit) -> Response:
    if not (other := visit.query("with").strip()):
        raise Invalid("name the run to compare with: add ?with=RUN_ID to the address.")
    compared = await visit.call("compare_runs", id=visit.path["id"], **{"with": other})
    is_live = any(compared[side]["status"] in UNFINISHED for side in ("base", "candidate"))
    return visit.render("run_compare.html", "runs", is_live=is_live, **compared)


async def _inspector(visit: Visit, refusal: Invalid | None = None) -> Response:
    run = await visit.call("get_flow_run", id=visit.path["id"])
    forks = await visit.call("list_runs", replayOf=run["id"], limit=_LISTED_FORKS)
    return visit.render(
        "run.html",
        "runs",
        refusal,
        run=run,
        is_live=run["status"] in UNFINISHED,
        journal=await visit.call("get_journal", id=run["id"]),
        scores=await visit.call("list_scores", id=run["id"]),
        forks=forks,
        can_fork=visit.can("fork_run") and await _is_of_a_flow(visit, run),
        typed=visit.form,
    )


async def _is_of_a_flow(visit: Visit, run: JsonObject) -> bool:
    """Whether a run is a flow's. Only a suite runs an agent by itself."""
    if not run["suiteRunId"]:
        return "traceId" not in run
    suite_run = await visit.call("get_run", runId=run["suiteRunId"], summary=True)
    return bool(suite_run["targetType"] == "flow")


def _score_value(typed: str) -> JsonObject:
    """Parse a typed score. What is neither a number nor a boolean is a category."""
    if not typed:
        raise Invalid("a score needs a value: a number, true or false, or a category.")
    if typed.lower() in _BOOLEANS:
        return {"value": _BOOLEANS[typed.lower()]}
    try:
        return {"value": float(typed)}
    except ValueError:
        return {"stringValue": typed}


@page("/runs/{id}/fork")
async def fork_form(visit: Visit) -> Response:
    return await _fork_form(visit, {"step": visit.query("step")})


@action("/runs/{id}/fork")
async def fork(visit: Visit) -> Response:
    form = visit.form
    try:
        run = await visit.call(
            "fork_run",
            id=visit.path["id"],
            step=form.get("step", ""),
            model=form.get("model", "").strip() or None,
            prompt=_unless_blank(form.get("prompt", "")),
            params=_params(form.get("params", "")),
            realTools=form.get("realTools") == "on",
        )
    except _CORRECTABLE as refusal:
        return await _fork_form(visit, form, refusal)
    return visit.redirect(f"/runs/{run['replayOf']}/compare?with={run['id']}")


@page("/runs/{id}/capture")
async def capture_form(visit: Visit) -> Response:
    return await _capture_form(visit)


@action("/runs/{id}/capture")
async def capture(visit: Visit) -> Response:
    form = visit.form
    try:
        captured = await visit.call(
            "capture_case",
            id=form.get("suite", ""),
            executionId=visit.path["id"],
            forkMessageIndex=_message_index(form.get("action", "")),
            name=form.get("name", "").strip() or None,
            expected=_unless_blank(form.get("expected", "")),
            notes=_unless_blank(form.get("notes", "")),
        )
    except _CORRECTABLE as refusal:
        return await _capture_form(visit, refusal)
    notice = f"Captured the case {quote(captured['case']['name'])}."
    return visit.redirect(f"/suites/{form['suite']}/cases", notice)


async def _fork_form(
    visit: Visit, typed: dict[str, str], refusal: Refusal | None = None
) -> Response:
    run = await visit.call("get_flow_run", id=visit.path["id"])
    steps = await visit.call("list_steps", id=run["id"])
    return visit.render(
        "run_fork.html",
        "runs",
        refusal,
        run=run,
        steps=[step for step in steps if step["type"] == "prompt"],
        typed=typed,
    )


async def _capture_form(visit: Visit, refusal: Refusal | None = None) -> Response:
    run = await visit.call("get_flow_run", id=visit.path["id"])
    preview = await visit.call("preview_capture", executionId=run["id"])
    suites = (await visit.call("list_suites", limit=_LISTED_SUITES))["suites"]
    return visit.render(
        "run_capture.html",
        "runs",
        refusal,
        run=run,
        preview=preview,
        suites=sorted(suites, key=lambda suite: suite["targetName"] != run["workflowName"]),
        typed=visit.form,
    )


def _unless_blank(typed: str) -> str | None:
    return typed if typed.strip() else None


def _params(typed: str) -> Json:
    try:
        return json.loads(typed) if typed.strip() else None
    except (ValueError, RecursionError) as error:
        example = '{"temperature": 0}'
        raise Invalid(f"params: it is not JSON ({error}). Write it like {example}") from None


def _message_index(typed: str) -> int | None:
    try:
        return int(typed) if typed else None
    except ValueError:
        raise Invalid("choose one of the run's actions.") from None


@page("/datasets")
async def dataset_list(visit: Visit) -> Response:
    found, offset = await visit.call("list_datasets"), visit.number("offset")
    return visit.render(
        "datasets.html",
        "datasets",
        datasets=found[offset : offset + _DATASETS],
        offset=offset,
        limit=_DATASETS,
        total=len(found),
    )


@page("/datasets/{id}")
async def dataset_page(visit: Visit) -> Response:
    dataset = await visit.call("get_dataset", id=visit.path["id"])
    offset, skipped = visit.number("offset"), visit.number("sets")
    # One more than is shown tells whether there is another page.
    sets = await visit.call("list_eval_runs", id=dataset["id"], limit=_SETS + 1, offset=skipped)
    comparison = None
    if sets and skipped + len(sets) > 1:
        pair = {side: visit.query(side) or None for side in ("base", "candidate")}
        comparison = await visit.call("compare_eval_sets", id=dataset["id"], **pair)
    return visit.render(
        "dataset.html",
        "datasets",
        dataset=dataset,
        comparison=comparison,
        sets=sets[:_SETS],
        newer=visit.link(sets=max(skipped - _SETS, 0)) if skipped else None,
        older=visit.link(sets=skipped + _SETS) if len(sets) > _SETS else None,
        items=await visit.call("list_dataset_items", id=dataset["id"], limit=_ITEMS, offset=offset),
        offset=offset,
        limit=_ITEMS,
    )
