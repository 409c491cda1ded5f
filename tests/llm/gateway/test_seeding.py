import pytest

from evalgate.llm.seeding import messages_from_wire
from evalgate.schema.conversation import tool_calls_in
from evalgate.schema.errors import DefinitionError

USE = {"type": "tool_use", "id": "a", "name": "get", "input": {"id": 1}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "sent"}
WIRE_CALL = {"toolCalls": [{"toolCallId": "a", "toolName": "get", "args": {"id": 1}}]}
WIRE_RESULT = {"toolResults": [{"toolCallId": "a", "toolName": "get", "result": "sent"}]}
FUNCTION = {"name": "get", "arguments": '{"id": 1}'}
STYLES = [
    [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "a", "function": FUNCTION}]},
        {"role": "tool", "tool_call_id": "a", "content": "sent"},
    ],
    [{"role": "assistant", "content": [USE]}, {"role": "user", "content": [RESULT]}],
    [
        {"role": "assistant", "content": "", **WIRE_CALL},
        {"role": "tool", "content": "", **WIRE_RESULT},
    ],
    [{"role": "assistant", "content": "", **WIRE_CALL, **WIRE_RESULT}],
]


@pytest.mark.parametrize("turns", STYLES)
def test_every_style_reads_alike_and_a_reused_id_is_made_unique(turns):
    messages = messages_from_wire([{"role": "user", "content": "Hi"}, *turns, *turns])
    assert [m.role for m in messages] == ["user", "assistant", "tool", "assistant", "tool"]
    ids = [message.calls[0].id for message in messages[1:]]
    assert ids[0] == ids[1] != ids[2] == ids[3]
    for call in (messages[2].calls[0], *tool_calls_in(turns)):
        assert (call.name, call.args, call.output) == ("get", {"id": 1}, "sent")


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ({"role": "user", "content": [{"type": "image_url"}]}, "image_url"),
        ({"role": "user", "content": [{**RESULT, "content": [{"type": "image"}]}]}, "image"),
        ({"role": "human", "content": "Hi"}, "the role"),
        ({"role": "user", "content": [RESULT]}, "answers no call"),
        ({"role": "assistant", "content": [USE]}, "has no result"),
    ],
)
def test_what_cannot_be_sent_is_refused(message, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        messages_from_wire([message])
