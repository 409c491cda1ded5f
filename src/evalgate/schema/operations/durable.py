"""Operations that start and stop the runs of flows."""

from evalgate.schema.operations.base import Operation

_EXECUTE = ("FLOWS:EXECUTE",)

# A trigger or an event is safe to send twice only with a `dedupeId`.
OPERATIONS: dict[str, Operation] = {
    "trigger_workflow": Operation(
        "POST", "/v1/workflows/{app}/{name}/trigger", "triggering", "durable.Trigger", _EXECUTE, 202
    ),
    "send_event": Operation("POST", "/v1/events", "triggering", "durable.SendEvent", _EXECUTE, 202),
    "cancel_run": Operation(
        "POST", "/v1/runs/{id}/cancel", "cancelling", "durable.Cancel", _EXECUTE, idempotent=True
    ),
    "fork_run": Operation("POST", "/v1/runs/{id}/fork", "forking", "durable.Fork", _EXECUTE, 201),
}
