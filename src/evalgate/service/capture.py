"""Saves a stored run as a case. Nothing is executed."""

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.text import quote, shorten
from evalgate.service.cases import append, free_name
from evalgate.service.context import Caller, Service
from evalgate.service.drafts import check_gradable, read_cases
from evalgate.service.rebuilding import Conversation, rebuild
from evalgate.service.saved import case_reply, definitions_lock, find_suite, invalid, suite_graders
from evalgate.store import run_reads
from evalgate.store.runs import UNFINISHED

_GIVEN = ("expected", "graders", "notes")


def preview_capture(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        conversation = _conversation(connection, caller.account, request["executionId"])
    return {
        "executionId": request["executionId"],
        "actions": [
            {
                "forkMessageIndex": index,
                "toolName": mock["toolName"],
                "input": mock["input"],
                "isError": "isError" in mock,
                "truncated": "truncated" in mock,
            }
            for index, mock in conversation.actions.items()
        ],
        "defaultForkMessageIndex": conversation.default_fork,
        "messageCount": len(conversation.messages),
        "replayable": conversation.replayable,
    }


def capture_case(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    run_id = request["executionId"]
    with service.store.write(definitions_lock(caller.account)) as connection:
        suite = find_suite(connection, caller.account, request["id"])
        conversation = _conversation(connection, caller.account, run_id)
        fork = _fork(conversation, request.get("forkMessageIndex"))
        name = request.get("name") or free_name(connection, suite.id, f"Saved from run {run_id}")
        fields = {key: request[key] for key in _GIVEN if key in request} | {
            "name": name,
            "origin": "saved_from_run",
            "input": {
                "variables": conversation.variables,
                "messages": conversation.messages[:fork],
                "toolMocks": conversation.mocks,
                "checkpoint": {"forkMessageIndex": fork, "sourceExecutionId": run_id},
            },
        }
        drafts, shared = read_cases([fields]), suite_graders(suite)
        check_gradable(drafts, shared, "expected")
        (case,) = append(connection, suite.id, drafts)
    return {"case": case_reply(case, shared), "replayable": conversation.replayable}


def _conversation(connection: Connection, account: str, run_id: str) -> Conversation:
    run = run_reads.run_by_id(connection, account, run_id)
    if run is None:
        raise NotFound(
            f"there is no execution {quote(run_id)}. It is the id of one case's run, not the "
            "suite's: `evalgate show RUN_ID -k CASE` and `evalgate runs list` print it."
        )
    if run.status in UNFINISHED:
        raise Conflict(
            f"the run {run.id} is still {run.status}. Capture it once it has finished.",
            "RUN_UNFINISHED",
        )
    return rebuild(run, run_reads.steps_of(connection, run.id))


def _fork(conversation: Conversation, wanted: int | None) -> int:
    if wanted is None:
        return conversation.default_fork
    if wanted not in (forks := conversation.forks()):
        choices = shorten(", ".join(map(str, forks)))
        raise invalid(
            "forkMessageIndex", f"it is not the agent's turn there. Choose from: {choices}"
        )
    return wanted
