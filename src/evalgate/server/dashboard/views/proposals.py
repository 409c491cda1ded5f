"""The queue of generated cases: generate, accept, edit and reject."""

from starlette.responses import Response

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, ModelFailed, Refusal
from evalgate.schema.text import plural, quote
from evalgate.server.dashboard.case_form import edits_of, typed_fields
from evalgate.server.dashboard.routing import Visit, action, page
from evalgate.server.dashboard.views.suites import suite_header

_PAGE = 20
_LEFT_OUT = {
    "droppedCount": "could not be run or graded",
    "duplicateCount": "already known",
    "overLimitCount": "over the daily limit",
}


@page("/suites/{id}/proposals")
async def proposal_list(visit: Visit) -> Response:
    return await _queue(visit)


@action("/suites/{id}/proposals")
async def generate(visit: Visit) -> Response:
    form = visit.form
    try:
        reply = await visit.call(
            "generate_cases",
            id=visit.path["id"],
            count=_count(form.get("count", "")),
            hint=form.get("hint") or None,
            gap={key: form[key] for key in ("toolName", "instruction") if key in form} or None,
        )
    except (Invalid, LimitReached, ModelFailed) as refusal:
        return await _queue(visit, refusal)
    notice = f"Proposed {plural(len(reply['proposals']), 'case')}."
    if reasons := [f"{reply[key]} {reason}" for key, reason in _LEFT_OUT.items() if reply[key]]:
        notice += f" Left out: {', '.join(reasons)}."
    return _to_queue(visit, notice)


@page("/suites/{id}/proposals/{proposal}")
async def proposal_page(visit: Visit) -> Response:
    return await _form(visit)


@action("/suites/{id}/proposals/{proposal}")
async def accept(visit: Visit) -> Response:
    """Accept a proposal with the edits in the form. The queue's own button sends none."""
    case = _as_case(await suite_header(visit), await visit.call("get_proposal", **_address(visit)))
    try:
        edits = edits_of(case, typed_fields(case, visit.form))
        reply = await visit.call("accept_proposal", case=edits or None, **_address(visit))
    except (Invalid, Conflict) as refusal:
        if refusal.code == "PROPOSAL_RESOLVED":
            return await _queue(visit, refusal)
        return await _form(visit, refusal)
    return _to_queue(visit, f"Accepted {quote(reply['case']['name'], 80)} as a case.")


@action("/suites/{id}/proposals/{proposal}/reject")
async def reject(visit: Visit) -> Response:
    try:
        reply = await visit.call("reject_proposal", **_address(visit))
    except Conflict as refusal:
        return await _queue(visit, refusal)
    return _to_queue(visit, f"Rejected {quote(reply['proposal']['proposedCase']['name'], 80)}.")


def _count(text: str) -> int | None:
    try:
        return int(text) if text else None
    except ValueError:
        raise Invalid(f"the number of cases must be a whole number; got {quote(text)}") from None


def _address(visit: Visit) -> JsonObject:
    return {"id": visit.path["id"], "proposalId": visit.path["proposal"]}


def _as_case(suite: JsonObject, proposal: JsonObject) -> JsonObject:
    """Show a proposal as a case. Edited graders replace the suite's, so both are listed."""
    case: JsonObject = proposal["proposedCase"]
    return case | {"graders": suite["graders"] + proposal["suggestedGraders"]}


def _to_queue(visit: Visit, notice: str) -> Response:
    return visit.redirect(f"/suites/{visit.path['id']}/proposals", notice)


async def _queue(visit: Visit, refusal: Refusal | None = None) -> Response:
    suite, shown = await suite_header(visit), visit.query("status", "proposed")
    found = await visit.call(
        "list_proposals",
        id=suite["id"],
        status=None if shown == "all" else shown,
        limit=_PAGE,
        offset=visit.number("offset"),
    )
    return visit.render(
        "proposals.html", "suites", refusal, suite=suite, tab="proposals", shown=shown, found=found
    )


async def _form(visit: Visit, refusal: Refusal | None = None) -> Response:
    suite, proposal = await suite_header(visit), await visit.call("get_proposal", **_address(visit))
    return visit.render(
        "proposal_edit.html",
        "suites",
        refusal,
        suite=suite,
        tab="proposals",
        proposal=proposal,
        fields=typed_fields(_as_case(suite, proposal), visit.form),
    )
