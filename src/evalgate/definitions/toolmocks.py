"""Validates a case's tool mocks and checkpoint, and returns their wire form."""

from evalgate.definitions.fields import Fields, inside, is_text
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, strict_json
from evalgate.targets.tools.tool import tool_of


def read_tool_mocks(given: object) -> list[JsonObject] | None:
    """Validate tool mocks. None means that the real tools run; an empty list, that none may."""
    if given is None:
        return None
    with inside("input.toolMocks"):
        if not isinstance(given, list | tuple):
            raise DefinitionError(
                'tool_mocks must be a list such as [{"toolName": "look_up", "output": "found"}]'
            )
        mocks = []
        for index, entry in enumerate(given):
            with inside(f"[{index}]", f"tool_mocks[{index}]"):
                mocks.append(_mock(Fields(entry, "a mock")))
        converted: list[JsonObject] = strict_json(mocks, "tool_mocks")
    return converted


def read_checkpoint(given: object) -> JsonObject | None:
    """Validate a checkpoint: where in which run a captured case was frozen."""
    if given is None:
        return None
    with inside("input.checkpoint", "checkpoint"):
        fields = Fields(given, "it")
        index = fields.take(
            "forkMessageIndex", lambda v: type(v) is int and v >= 0, "0 or more", required=True
        )
        sources = fields.labels("sourceExecutionId", "sourceConversationId")
        fields.finish()
    return {"forkMessageIndex": index, **sources}


def _mock(fields: Fields) -> JsonObject:
    named = fields.take(
        "toolName", lambda v: is_text(v) or bool(tool_of(v)), "a @tool or its name", required=True
    )
    marked = tool_of(named)
    mock = {
        "toolName": marked.name if marked else named,
        "output": fields.take("output", lambda _: True, "JSON"),
    }
    arguments = fields.take("input", lambda _: True, "JSON")
    if arguments is not None:
        mock["input"] = arguments
    for flag in ("isError", "truncated"):
        if fields.take(flag, lambda value: isinstance(value, bool), "true or false"):
            mock[flag] = True
    mock |= fields.labels("sourceToolExecutionId")
    fields.finish()
    return mock
