"""The form that captures a run as a case."""

from starlette.responses import Response

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid, Refusal
from evalgate.schema.text import quote
from evalgate.server.dashboard.case_form.editor import CORRECTABLE, Editor
from evalgate.server.dashboard.routing import Visit, action, page

_LISTED_SUITES = 1000
_DOUBTS = ("runPasses", "unmockedTools")


@page("/runs/{id}/capture")
@action("/runs/{id}/capture")
async def capture(visit: Visit) -> Response:
    run = await visit.call("get_flow_run", id=visit.path["id"])
    suites = await _suites_for(visit, run)
    if not suites:
        return visit.render("run_capture.html", "runs", run=run, editor=None)
    wanted = visit.form.get("suite") or visit.query("suite")
    suite = next((each for each in suites if each["id"] == wanted), suites[0])
    editor = await Editor.open(visit, suite, {})
    point = {"id": suite["id"], "executionId": run["id"]}
    given, preview, refusal = await _preview(visit, point)
    if not visit.form and editor.fields["compare"] and isinstance(run["result"], dict | list):
        editor.fields["compare"] = "contains"  # Typed text never equals a structure.
    doubts: JsonObject = {}
    try:
        editor.change_rows()
        if "name" in visit.form and editor.command in ("", "try"):
            request = point | _request(editor, is_replayable=preview is not None)
            draft = await visit.call("draft_capture", **request)
            editor.reading.refuse_unchecked(draft["case"], is_expected_new=False)
            if editor.command == "try":
                await editor.try_case(draft["case"])
            elif not (doubts := _unanswered_doubts(editor, draft)):
                case = (await visit.call("capture_case", **request))["case"]
                notice = _notice(case["name"], draft)
                return visit.redirect(f"/suites/{suite['id']}/cases/{case['id']}", notice)
    except CORRECTABLE as error:
        refusal = error
    shown = {"run": run, "suites": suites, "preview": preview, "doubts": doubts, "given": given}
    shown["exchanges"] = await _exchanges(visit, run) if "turns" in given else []
    return editor.render("run_capture.html", "runs", refusal, **shown)


async def _suites_for(visit: Visit, run: JsonObject) -> list[JsonObject]:
    """List the suites of the run's target, its own first."""
    suites: list[JsonObject] = (await visit.call("list_suites", limit=_LISTED_SUITES))["suites"]
    own = None
    if run["suiteRunId"]:
        own = (await visit.call("get_run", runId=run["suiteRunId"], summary=True))["suiteId"]
    suites.sort(key=lambda suite: (suite["id"] != own, suite["targetName"] != run["workflowName"]))
    fitting = [s for s in suites if s["id"] == own or s["targetName"] == run["workflowName"]]
    # A service's name in a trace need not be its target's.
    return suites if "traceId" in run else fitting


async def _preview(
    visit: Visit, point: JsonObject
) -> tuple[JsonObject, JsonObject | None, Refusal | None]:
    """Fetch the run's input and actions. A run that can only be captured as its input has none."""
    given: JsonObject = {}
    try:
        draft = await visit.call("draft_capture", **point, mode="input")
        given = draft["case"]["input"]
        if not draft["servesMocks"]:
            return given, None, None
        return given, await visit.call("preview_capture", executionId=point["executionId"]), None
    except Invalid as refusal:
        return given, None, None if refusal.code == "NOT_AN_AGENT_RUN" else refusal


async def _exchanges(visit: Visit, run: JsonObject) -> list[JsonObject]:
    """List a conversation's turns, each with its reply and the names of the tools it called."""
    journal = await visit.call("get_journal", id=run["id"])
    names = {index: call["name"] for index, call in enumerate(journal["toolCalls"])}
    return [
        {
            "turn": number,
            "message": turn["message"],
            "reply": turn.get("reply", "") if turn.get("finished") else None,
            "calls": [names[index] for index in turn.get("toolCalls", ()) if index in names],
        }
        for number, turn in enumerate(journal.get("turns", ()), 1)
    ]


def _request(editor: Editor, *, is_replayable: bool) -> JsonObject:
    typed = editor.fields
    expected, own = editor.reading.grading()
    return {
        "forkMessageIndex": _message_index(typed.get("action", "")),
        "mode": (typed.get("mode") or None) if is_replayable else "input",
        "name": typed["name"].strip() or None,
        "notes": typed.get("notes", "").strip() or None,
        "expected": expected,
        "turnGraders": editor.reading.turn_graders() or None,
        "extraGraders" if typed.get("shared") else "graders": own,
    }


def _message_index(typed: str) -> int | None:
    try:
        return int(typed) if typed else None
    except ValueError:
        raise Invalid("choose one of the run's actions.") from None


def _unanswered_doubts(editor: Editor, draft: JsonObject) -> JsonObject:
    """Pick the reasons to think again, unless each was shown and overruled."""
    doubts = {key: draft[key] for key in _DOUBTS if key in draft}
    return {} if doubts.keys() <= set(editor.fields.get("overruled", "").split()) else doubts


def _notice(name: str, draft: JsonObject) -> str:
    notice = f"Captured the case {quote(name, 80)}."
    if missing := draft.get("missingVariables"):
        notice += f" The trace does not give {quote(missing, 200)}: fill in what the target needs."
    return notice
