"""A suite's cases: find, add, try, edit, disable, delete and restore."""

from starlette.responses import Response

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, NotFound, Refusal
from evalgate.schema.text import plural, quote
from evalgate.server.dashboard.case_form.editor import CORRECTABLE, Editor
from evalgate.server.dashboard.routing import Visit, action, page
from evalgate.server.dashboard.views.suites import suite_header

_CHANGED = (
    "Not saved: someone changed this case after you opened it. The form now has their changes and "
    "all that you typed. Check it, and save again."
)
_GONE = "This case was deleted or archived after you opened it. To keep it, add it again."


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
    return _form(await _editor(visit, {}))


@action("/suites/{id}/new-case")
async def add_case(visit: Visit) -> Response:
    editor = await _editor(visit, {})
    try:
        if editor.command:
            await editor.obey()
            return _form(editor)
        case = editor.reading.whole()
        editor.reading.refuse_blank(case)
        editor.reading.refuse_unchecked(case)
        await visit.call("add_cases", id=visit.path["id"], cases=[case])
    except CORRECTABLE as refusal:
        return _form(editor, refusal)
    return _to_list(visit, f"Added {quote(case['name'], 80)}.")


@page("/suites/{id}/cases/{case}")
async def case_page(visit: Visit) -> Response:
    if case := await _saved_case(visit):
        return _form(await _editor(visit, case))
    await suite_header(visit)
    return _to_list(visit, "That case is no longer in the suite: it was deleted or archived.")


@action("/suites/{id}/cases/{case}")
async def save_case(visit: Visit) -> Response:
    case, version = await _saved_case(visit), visit.form.get("version")
    if not case:
        return (
            _form(await _editor(visit, {}), Conflict(_GONE)) if version else await add_case(visit)
        )
    editor = await _editor(visit, case)
    if version not in (None, case["updatedAt"]):
        editor.merge()
        return _form(editor, Conflict(_CHANGED))
    try:
        if editor.command:
            await editor.obey()
            return _form(editor)
        if not (edits := editor.reading.edits()):
            return _to_list(visit, "Nothing was changed.")
        saved = await visit.send("update_case", _address(visit) | edits | {"ifUpdatedAt": version})
    except CORRECTABLE as refusal:
        if refusal.code == "CASE_CHANGED":
            return await save_case(visit)
        return _form(editor, refusal)
    return _to_list(visit, f"Saved {quote(saved['name'], 80)}.")


@action("/suites/{id}/cases/{case}/delete")
async def delete_case(visit: Visit) -> Response:
    if not (case := await _saved_case(visit)):
        return await case_page(visit)
    await visit.call("delete_case", **_address(visit))
    return _to_list(visit, f"Deleted {quote(case['name'], 80)}.")


@action("/suites/{id}/cases/{case}/enabled")
async def switch_case(visit: Visit) -> Response:
    enabled = visit.form.get("enabled") == "true"
    case = await visit.call("update_case", enabled=enabled, **_address(visit))
    return _to_list(visit, f"{'Enabled' if enabled else 'Disabled'} {quote(case['name'], 80)}.")


@action("/suites/{id}/archived/restore")
async def restore(visit: Visit) -> Response:
    """Restore one archived version, or the newest of each name."""
    chosen = visit.form.get("case")
    restored = await visit.call(
        "restore_cases", id=visit.path["id"], ids=[chosen] if chosen else None
    )
    return _to_list(visit, f"Restored {plural(len(restored['cases']), 'case')}.")


def _address(visit: Visit) -> JsonObject:
    return {"id": visit.path["id"], "caseId": visit.path["case"]}


def _to_list(visit: Visit, notice: str) -> Response:
    """Redirect to the list, with the search and the page that the visitor came from."""
    _, mark, query = visit.link().partition("?")
    return visit.redirect(f"/suites/{visit.path['id']}/cases{mark}{query}", notice)


async def _saved_case(visit: Visit) -> JsonObject | None:
    try:
        case: JsonObject = await visit.call("get_case", **_address(visit))
    except NotFound:
        return None
    return case


async def _editor(visit: Visit, case: JsonObject) -> Editor:
    return await Editor.open(visit, await suite_header(visit), case)


def _form(editor: Editor, refusal: Refusal | None = None) -> Response:
    return editor.render("case_edit.html", "suites", refusal, tab="cases")
