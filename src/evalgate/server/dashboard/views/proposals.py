"""The queue of generated cases: generate, accept, edit and reject."""

from contextlib import suppress

from starlette.responses import Response

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, ModelFailed, NotFound, Refusal
from evalgate.schema.text import plural, quote
from evalgate.server.dashboard.case_form.editor import CORRECTABLE, Editor
from evalgate.server.dashboard.routing import Visit, action, page
from evalgate.server.dashboard.views.suites import suite_header

_PAGE = 20
_SEARCHED = 200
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
    return _form(*await _open(visit))


@action("/suites/{id}/proposals/{proposal}")
async def accept(visit: Visit) -> Response:
    """Accept a proposal with the edits in the form. The queue's own button sends none."""
    editor, proposal = await _open(visit)
    try:
        if editor.command:
            await editor.obey()
            return _form(editor, proposal)
        edits = editor.reading.edits()
        reply = await visit.call("accept_proposal", case=edits or None, **_address(visit))
    except CORRECTABLE as refusal:
        if refusal.code == "PROPOSAL_RESOLVED":
            return await _queue(visit, refusal)
        return _form(editor, proposal, refusal)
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
    """Show a proposal as the case that it would become."""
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
    for proposal in found["proposals"]:
        proposal["place"] = proposal["acceptedCaseId"] and await _place_of(visit, proposal)
    return visit.render(
        "proposals.html",
        "suites",
        refusal,
        suite=suite,
        tab="proposals",
        shown=shown,
        found=found,
        guide=await visit.call("get_case_guide", id=suite["id"]),
    )


async def _place_of(visit: Visit, proposal: JsonObject) -> tuple[str, str] | None:
    """Link to an accepted case. One that was archived or restored since has another id."""
    suite_id, name = visit.path["id"], proposal["proposedCase"]["name"]
    home = f"/suites/{suite_id}/cases"
    with suppress(NotFound):
        case = await visit.call("get_case", id=suite_id, caseId=proposal["acceptedCaseId"])
        return "Open the case", f"{home}/{case['id']}"
    current = await visit.call("list_cases", id=suite_id, search=name[:_SEARCHED])
    for case in current["cases"]:
        if case["name"] == name and case["origin"] == "generated":
            return "Open the case", f"{home}/{case['id']}"
    archive = await visit.call("list_cases", id=suite_id, state="archived", limit=1)
    return ("Look in the archive", f"{home}?state=archived") if archive["total"] else None


async def _open(visit: Visit) -> tuple[Editor, JsonObject]:
    suite, proposal = await suite_header(visit), await visit.call("get_proposal", **_address(visit))
    return await Editor.open(visit, suite, _as_case(suite, proposal)), proposal


def _form(editor: Editor, proposal: JsonObject, refusal: Refusal | None = None) -> Response:
    return editor.render(
        "proposal_edit.html", "suites", refusal, tab="proposals", proposal=proposal
    )
