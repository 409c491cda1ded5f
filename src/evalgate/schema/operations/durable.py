"""Operations that start and stop the runs of flows."""

from evalgate.schema.operations.base import EXECUTE, Operation

# A trigger or an event is safe to send twice only with a `dedupeId`.
OPERATIONS: dict[str, Operation] = {
    "trigger_workflow": Operation(
        "POST", "/v1/workflows/{app}/{name}/trigger", "triggering", "durable.Trigger", EXECUTE, 202
    ),
    "send_event": Operation("POST", "/v1/events", "triggering", "durable.SendEvent", EXECUTE, 202),
    "cancel_run": Operation(
        "POST", "/v1/runs/{id}/cancel", "cancelling", "durable.Cancel", EXECUTE, idempotent=True
    ),
    "fork_run": Operation("POST", "/v1/runs/{id}/fork", "forking", "durable.Fork", EXECUTE, 201),
}
