"""Shows runs, and the forms that score and fork them."""

import json
from typing import get_args

from starlette.responses import Response

from evalgate.reports.outstanding import awaits_scores, run_notices
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, NotFound, Refusal
from evalgate.schema.results import Status
from evalgate.schema.scores import DATA_TYPES, read_typed
from evalgate.schema.text import quote
from evalgate.server.dashboard.routing import Visit, action, page
from evalgate.store.run_search import Kind
from evalgate.store.runs import CANCELLED, FAILED, SUCCEEDED, UNFINISHED

_FILTERS = ("workflow", "kind", "status", "verdict", "scoreName", "minScore", "maxScore")
_CHOICES = {
    "kind": get_args(Kind),
    "status": (*UNFINISHED, SUCCEEDED, FAILED, CANCELLED),
    "verdict": get_args(Status),
}
_LISTED_FORKS = 20
# The refusals that leave a form worth showing again.
_CORRECTABLE = (Invalid, Conflict, NotFound, LimitReached)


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
        choices=_CHOICES,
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
            dataType=form.get("type") or None,
            **read_typed(form.get("value", ""), form.get("type") or None),
        )
    except (Invalid, DefinitionError) as refusal:
        return await _inspector(visit, Invalid(str(refusal)))
    return visit.redirect(f"/runs/{score['runId']}", f"Added the score {quote(score['name'])}.")


@page("/runs/{id}/scores")
async def after_a_refused_score(visit: Visit) -> Response:
    """Lead back to the run from the address at which a refused score leaves the browser."""
    run = await visit.call("get_flow_run", id=visit.path["id"])
    return visit.redirect(f"/runs/{run['id']}#scores")


@action("/runs/{id}/scores/{score}/delete")
async def remove_score(visit: Visit) -> Response:
    score = await visit.call("delete_score", id=visit.path["id"], scoreId=visit.path["score"])
    return visit.redirect(f"/runs/{score['runId']}", f"Removed the score {quote(score['name'])}.")


@action("/runs/{id}/cancel")
async def cancel(visit: Visit) -> Response:
    run = await visit.call("cancel_run", id=visit.path["id"])
    return visit.redirect(f"/runs/{run['id']}", "The run is cancelled.")


@page("/runs/{id}/compare")
async def comparison(visit: Visit) -> Response:
    if not (other := visit.query("with").strip()):
        raise Invalid("name the run to compare with: add ?with=RUN_ID to the address.")
    compared = await visit.call("compare_runs", id=visit.path["id"], **{"with": other})
    runs = compared["base"], compared["candidate"]
    is_live = any(run["status"] in UNFINISHED or awaits_scores(run) for run in runs)
    return visit.render(
        "run_compare.html", "runs", is_live=is_live, notices_of=run_notices, **compared
    )


async def _inspector(visit: Visit, refusal: Invalid | None = None) -> Response:
    run = await visit.call("get_flow_run", id=visit.path["id"])
    forks = await visit.call("list_runs", replayOf=run["id"], limit=_LISTED_FORKS)
    options = await visit.call("get_fork_options", id=run["id"])
    return visit.render(
        "run.html",
        "runs",
        refusal,
        run=run,
        is_live=run["status"] in UNFINISHED,
        journal=await visit.call("get_journal", id=run["id"]),
        scores=await visit.call("list_scores", id=run["id"]),
        forks=forks,
        fork_steps=options["steps"] if visit.can("fork_run") else [],
        fork_refusal=options["refusal"],
        notices=run_notices(run),
        awaits_scores=awaits_scores(run),
        data_types=DATA_TYPES,
        typed=visit.form,
    )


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


async def _fork_form(
    visit: Visit, typed: dict[str, str], refusal: Refusal | None = None
) -> Response:
    run = await visit.call("get_flow_run", id=visit.path["id"])
    steps = await visit.call("list_steps", id=run["id"])
    options = await visit.call("get_fork_options", id=run["id"])
    asking = [step for step in steps if step["type"] == "prompt"]
    return visit.render(
        "run_fork.html",
        "runs",
        refusal,
        run=run,
        steps=[step for step in asking if (step["id"] or step["name"]) in options["steps"]],
        fork_refusal=options["refusal"],
        typed=typed,
    )


def _unless_blank(typed: str) -> str | None:
    return typed if typed.strip() else None


def _params(typed: str) -> Json:
    try:
        return json.loads(typed) if typed.strip() else None
    except (ValueError, RecursionError) as error:
        example = '{"temperature": 0}'
        raise Invalid(f"params: it is not JSON ({error}). Write it like {example}") from None
