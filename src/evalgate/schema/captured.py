"""Defines how a captured case keeps its conversation, for capture to write and a replay to read."""

import re

from evalgate.schema.jsonvalue import Json, JsonObject, as_text

_CAPTURED_ID = re.compile(r"run_[0-9a-f]+_tool\d+")


def captured_id(run_id: str, index: int) -> str:
    """Both a frozen call's `toolCallId` and its mock's `sourceToolExecutionId`."""
    return f"{run_id}_tool{index}"


def is_captured_id(call_id: str | None) -> bool:
    return bool(call_id and _CAPTURED_ID.fullmatch(call_id))


def user_turn(variables: JsonObject, names: list[str] | None = None) -> list[JsonObject]:
    """The message, if any, that these variables make. Without names, the likeliest are taken."""
    if names is None:
        usual: list[str] = ["message", "input"]
        names = [name for name in usual if name in variables][:1] or [*variables]
    if not names:
        return []
    said: Json = (
        variables.get(names[0]) if len(names) == 1 else {n: variables.get(n) for n in names}
    )
    return [{"role": "user", "content": as_text(said)}]
