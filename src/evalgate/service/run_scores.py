"""A run's scores, and annotating it with one."""

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.scores import make_score
from evalgate.schema.secrets import mask, mask_json
from evalgate.service.context import Caller, Service
from evalgate.service.flow_runs import find_flow_run
from evalgate.service.run_shapes import score_reply
from evalgate.service.saved import invalid
from evalgate.store import run_reads
from evalgate.store.scores import insert_scores, score_row


def list_scores(service: Service, caller: Caller, request: JsonObject) -> list[JsonObject]:
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request["id"])
        return score_replies(connection, run.id)


def score_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Each annotation is a row of its own, even under a name that the run already has."""
    if request.get("runId") not in (None, request["id"]):
        raise invalid("runId", "it is not the run in the path. Leave it out")
    score = make_score(
        request["name"],
        request.get("value"),
        string_value=request.get("stringValue"),
        data_type=request.get("dataType"),
        comment=request.get("comment"),
        source=request.get("source") or "human",
    )
    wire = {
        "name": mask(score.name),
        "dataType": score.data_type,
        "value": score.value,
        "stringValue": mask_json(score.string_value),
        "comment": mask_json(score.comment),
        "source": score.source,
        "step": mask_json(request.get("step")),
    }
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request["id"])
    row = score_row(caller.account, run.id, wire)
    with service.store.write(row["id"]) as connection:
        insert_scores(connection, [row])
    return score_reply(row)


def score_replies(connection: Connection, run_id: str) -> list[JsonObject]:
    return [score_reply(score._asdict()) for score in run_reads.scores_of(connection, run_id)]
