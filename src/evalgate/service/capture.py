"""Saves a stored run as a case. Nothing is executed."""

from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.text import quote, shorten
from evalgate.service.admission import check_runnable
from evalgate.service.cases import append, free_name
from evalgate.service.context import Caller, Service
from evalgate.service.drafts import check_gradable, read_cases
from evalgate.service.rebuilding import Conversation, rebuild
from evalgate.service.saved import case_reply, definitions_lock, find_suite, invalid, suite_graders
from evalgate.store import run_reads, suite_runs, targets
from evalgate.store.runs import UNFINISHED

_GIVEN = ("expected", "graders", "notes")


def preview_capture(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        conversation = _conversation(connection, _finished_run(connection, caller, request))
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
        run = _finished_run(connection, caller, request)
        conversation = _conversation(connection, run)
        _require_same_target(connection, suite, run)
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
        check_runnable(service, connection, suite, drafts, "")
        (case,) = append(connection, suite.id, drafts)
    return {"case": case_reply(case, shared), "replayable": conversation.replayable}


def _finished_run(connection: Connection, caller: Caller, request: JsonObject) -> Row[Any]:
    run_id = request["executionId"]
    run = run_reads.run_by_id(connection, caller.account, run_id)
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
    return run


def _conversation(connection: Connection, run: Row[Any]) -> Conversation:
    return rebuild(run, run_reads.steps_of(connection, run.id))


def _require_same_target(connection: Connection, suite: Row[Any], run: Row[Any]) -> None:
    ((kind, name),) = suite.definition["target"].items()
    by_id = targets.target_by_id(connection, suite.account, kind, name)
    if run.target_name in (name, by_id and by_id.name):
        return
    # The suite's own run, from before its target was renamed.
    made_by = run.suite_run_id and suite_runs.suite_run_by_id(
        connection, suite.account, run.suite_run_id
    )
    if not made_by or made_by["suite_id"] != suite.id:
        raise invalid(
            "executionId",
            f"{run.id} is a run of {quote(run.target_name)}, and the suite {quote(suite.name)} "
            f"tests {quote(name)}. Capture it into a suite of its own target.",
        )


def _fork(conversation: Conversation, wanted: int | None) -> int:
    if wanted is None:
        return conversation.default_fork
    if wanted not in (forks := conversation.forks()):
        choices = shorten(", ".join(map(str, forks)))
        raise invalid(
            "forkMessageIndex", f"it is not the agent's turn there. Choose from: {choices}"
        )
    return wanted
