"""What can be made from a finished run: a fork at an AI step, or a case in a suite."""

import json

from starlette.responses import Response

from evalgate.schema.jsonvalue import Json
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, NotFound, Refusal
from evalgate.schema.text import quote
from evalgate.server.dashboard.routing import action, page
from evalgate.server.dashboard.visit import Visit

# The refusals that leave a form worth showing again.
_CORRECTABLE = (Invalid, Conflict, NotFound, LimitReached)
_LISTED_SUITES = 1000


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
