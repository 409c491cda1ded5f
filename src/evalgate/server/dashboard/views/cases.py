"""A suite's cases: find, add, edit, disable and restore."""

from starlette.responses import Response

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, Refusal
from evalgate.schema.text import plural, quote
from evalgate.server.dashboard.case_form import edits_of, typed_fields
from evalgate.server.dashboard.routing import Visit, action, page
from evalgate.server.dashboard.views.suites import suite_header

_NEW: JsonObject = {"name": "", "input": {"variables": {}}}


@page("/suites/{id}/cases")
async def case_list(visit: Visit) -> Response:
    suite = await suite_header(visit)
    found = await visit.call(
        "list_cases",
        id=suite["id"],
        search=visit.query("q") or None,
        state=visit.query("state") or None,
        offset=visit.number("offset"),
    )
    archive = await visit.call("list_cases", id=suite["id"], state="archived", limit=1)
    return visit.render(
        "cases.html", "suites", suite=suite, tab="cases", found=found, archived=archive["total"]
    )


@page("/suites/{id}/new-case")
async def new_case(visit: Visit) -> Response:
    """Show the form for a new case, with the variables of the suite's first case."""
    first = await visit.call("list_cases", id=visit.path["id"], limit=1)
    names = [name for case in first["cases"] for name in case["input"].get("variables", ())]
    return await _form(visit, _NEW | {"input": {"variables": dict.fromkeys(names, "")}})


@action("/suites/{id}/new-case")
async def add_case(visit: Visit) -> Response:
    try:
        case = _NEW | edits_of(_NEW, typed_fields(_NEW, visit.form))
        await visit.call("add_cases", id=visit.path["id"], cases=[case])
    except (Invalid, Conflict) as refusal:
        return await _form(visit, _NEW, refusal)
    return _to_list(visit, f"Added {quote(case['name'], 80)}.")


@page("/suites/{id}/cases/{case}")
async def case_page(visit: Visit) -> Response:
    return await _form(visit, await visit.call("get_case", **_address(visit)))


@action("/suites/{id}/cases/{case}")
async def save_case(visit: Visit) -> Response:
    case = await visit.call("get_case", **_address(visit))
    try:
        edits = edits_of(case, typed_fields(case, visit.form))
        if not edits:
            return _to_list(visit, "Nothing was changed.")
        saved = await visit.send("update_case", _address(visit) | edits)
    except (Invalid, Conflict) as refusal:
        return await _form(visit, case, refusal)
    return _to_list(visit, f"Saved {quote(saved['name'], 80)}.")


@action("/suites/{id}/cases/{case}/enabled")
async def switch_case(visit: Visit) -> Response:
    enabled = visit.form.get("enabled") == "true"
    case = await visit.call("update_case", enabled=enabled, **_address(visit))
    return _to_list(visit, f"{'Enabled' if enabled else 'Disabled'} {quote(case['name'], 80)}.")


@action("/suites/{id}/archived/restore")
async def restore(visit: Visit) -> Response:
    """Restore an archived case by id, since a form cannot carry every name."""
    suite_id, names = visit.path["id"], None
    if chosen := visit.form.get("case"):
        archive = await visit.call("list_archived", id=suite_id)
        names = [case["name"] for case in archive["cases"] if case["id"] == chosen]
    restored = await visit.call("restore_cases", id=suite_id, names=names)
    return _to_list(visit, f"Restored {plural(len(restored['cases']), 'case')}.")


def _address(visit: Visit) -> JsonObject:
    return {"id": visit.path["id"], "caseId": visit.path["case"]}


def _to_list(visit: Visit, notice: str) -> Response:
    """Redirect to the list, with the search and the page that the visitor came from."""
    _, mark, query = visit.link().partition("?")
    return visit.redirect(f"/suites/{visit.path['id']}/cases{mark}{query}", notice)


async def _form(visit: Visit, case: JsonObject, refusal: Refusal | None = None) -> Response:
    return visit.render(
        "case_edit.html",
        "suites",
        refusal,
        suite=await suite_header(visit),
        tab="cases",
        saved="id" in case,
        fields=typed_fields(case, visit.form),
    )
