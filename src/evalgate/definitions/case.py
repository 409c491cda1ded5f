"""A case: an input, what is expected of it, and its own graders."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from evalgate.definitions.expected import as_expected, expected_from_wire
from evalgate.definitions.fields import Fields, inside, is_text
from evalgate.definitions.simulated_user import SimulatedUser, as_user
from evalgate.definitions.turns import Turn, as_turns, turn_to_wire
from evalgate.graders.base import Grader
from evalgate.graders.parse import as_graders
from evalgate.schema.alternatives import as_pattern
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.text import shorten
from evalgate.targets.tools.tool import tool_of

_WIRE_KEYS = ("name", "input", "expected", "expect", "tags", "knownFailure")
_INPUT_KEYS = ("variables", "messages", "turns", "user", "toolMocks", "checkpoint")
_MAX_REASON = 1000


class Source(NamedTuple):
    """Where something is written."""

    file: str
    line: int | None


def caller_source() -> Source:
    """Return the line that called the function that calls this."""
    frame = sys._getframe(2)
    return Source(frame.f_code.co_filename, frame.f_lineno)


class Case:
    """One input to a target, with what is expected of the run."""

    __slots__ = (
        "checkpoint",
        "expect",
        "expected",
        "known_failure",
        "messages",
        "name",
        "source",
        "tags",
        "tool_mocks",
        "turns",
        "user",
        "variables",
    )

    def __init__(
        self,
        name: str,
        *,
        variables: Mapping[str, Any] | None = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        turns: Iterable[str | Turn | Mapping[str, Any]] | None = None,
        user: SimulatedUser | str | Mapping[str, Any] | None = None,
        tool_mocks: Sequence[Mapping[str, Any]] | None = None,
        checkpoint: Mapping[str, Any] | None = None,
        expected: Json = None,
        expect: Iterable[Grader | Mapping[str, Any]] = (),
        tags: Iterable[str] = (),
        known_failure: str | None = None,
        **unknown: object,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DefinitionError(f"a case needs a name, as text; got {name!r}", path="name")
        self.name = name
        self.source: Source | None = caller_source()
        try:
            if unknown:
                refuse_unknown_keys(unknown, ("name", *(Case.__init__.__kwdefaults__ or ())))
            self.variables = {} if variables is None else _variables(variables)
            self.messages = [] if messages is None else _messages(messages)
            self.tool_mocks = None if tool_mocks is None else _tool_mocks(tool_mocks)
            self.checkpoint = None if checkpoint is None else _checkpoint(checkpoint)
            self.turns = as_turns(turns)
            self.user = as_user(user)
            if self.turns or self.user:
                _refuse_second_opening(self)
            self.expected = as_expected(expected)
            self.expect = as_graders(expect, "expect")
            self.tags = () if type(tags) is tuple and not tags else _tags(tags)
            self.known_failure = _known_failure(known_failure)
        except DefinitionError as error:
            raise error.within(f"case {shorten(name)!r}") from None

    @property
    def is_conversation(self) -> bool:
        return bool(self.turns) or self.user is not None

    def __repr__(self) -> str:
        return f"Case({self.name!r})"


def case_to_wire(case: Case, graders: Iterable[Grader]) -> JsonObject:
    """Write a case in the form that is hashed, sent and stored, with `graders` as its `expect`."""
    wire: JsonObject = {"name": case.name, "input": case_input(case)}
    wire["expect"] = [grader.wire for grader in graders]
    if case.expected is not None:
        wire["expected"] = case.expected.to_wire()
    if case.tags:
        wire["tags"] = list(case.tags)
    if case.known_failure:
        wire["knownFailure"] = case.known_failure
    return wire


def case_content(case: Case) -> JsonObject:
    """Write the parts of the wire form that say what is asked, and what is expected."""
    content = {"input": case_input(case)}
    if case.expected is not None:
        content["expected"] = case.expected.to_wire()
    return content


def case_from_wire(wire: Mapping[str, Any]) -> Case:
    name: Any = wire.get("name")
    try:
        for key in _INPUT_KEYS:
            if key in wire:
                raise DefinitionError(f'{key!r} belongs inside "input": {{...}}', path=key)
        refuse_unknown_keys(wire, _WIRE_KEYS)
        given = {} if wire.get("input") is None else wire["input"]
        if not isinstance(given, Mapping):
            raise DefinitionError(
                'input must be an object, such as {"variables": {...}}', path="input"
            )
        _refuse_loose_variables(given)
    except DefinitionError as error:
        raise error.within(f"case {shorten(str(name))!r}") from None
    case = Case(
        name,
        variables=given.get("variables"),
        messages=given.get("messages"),
        turns=given.get("turns"),
        user=given.get("user"),
        tool_mocks=given.get("toolMocks"),
        checkpoint=given.get("checkpoint"),
        expected=expected_from_wire(wire.get("expected")),
        expect=() if wire.get("expect") is None else wire["expect"],
        tags=() if wire.get("tags") is None else wire["tags"],
        known_failure=wire.get("knownFailure"),
    )
    case.source = None
    return case


def case_input(case: Case) -> JsonObject:
    wire: JsonObject = {"variables": case.variables} if case.variables else {}
    if case.messages:
        wire["messages"] = case.messages
    if case.turns:
        wire["turns"] = [*map(turn_to_wire, case.turns)]
    if case.user:
        wire["user"] = case.user.wire
    if case.checkpoint:
        wire["checkpoint"] = case.checkpoint
    if case.tool_mocks is not None:
        wire["toolMocks"] = case.tool_mocks
    return wire


def _refuse_second_opening(case: Case) -> None:
    """Refuse a conversation whose first turn is also given in some other way."""
    other = "turns" if case.turns else "a simulated user"
    if case.checkpoint is not None:
        raise DefinitionError(
            f"it has both a checkpoint and {other}, but a captured case replays one turn. "
            "Remove one of them.",
            path="input.checkpoint",
        )
    if "message" in case.variables:
        raise DefinitionError(
            f"it has both the variable 'message' and {other}. Make that message the first of "
            "its turns, or rename the variable.",
            path="input.variables.message",
        )
    if "session_id" in case.variables:
        raise DefinitionError(
            "each run of a conversation gets a session_id of its own, so that cannot be a "
            "variable too. Rename or remove the variable.",
            path="input.variables.session_id",
        )
    if case.messages and case.messages[-1]["role"] == "user":
        raise DefinitionError(
            f"it has {other}, and its messages end with one of the user's, which would get no "
            "reply. Make that message the first of its turns.",
            path="input.messages",
        )


def _refuse_loose_variables(given: Mapping[str, Any]) -> None:
    try:
        refuse_unknown_keys(given, _INPUT_KEYS)
    except DefinitionError as error:
        remedy = 'A variable goes inside "variables": {...}.'
        raise DefinitionError(f"{error} {remedy}", path=error.path) from None


def _variables(variables: object) -> JsonObject:
    if type(variables) is not dict and not isinstance(variables, Mapping):
        raise DefinitionError(
            'variables must map names to values, such as {"message": "Hi"}', path="input.variables"
        )
    converted: JsonObject = strict_json(variables, "variables")
    return converted


def _messages(messages: object) -> list[JsonObject]:
    converted = strict_json(messages, "messages")
    if not isinstance(converted, list) or not all(
        isinstance(message, dict) and isinstance(message.get("role"), str) for message in converted
    ):
        raise DefinitionError(
            'messages must be a list such as [{"role": "user", "content": "Hi"}]',
            path="input.messages",
        )
    return converted


def _tags(tags: object) -> tuple[str, ...]:
    if isinstance(tags, str):
        tags = [tags]
    if isinstance(tags, Iterable) and not isinstance(tags, Mapping):
        listed = list(tags)
        if all(isinstance(tag, str) and tag for tag in listed):
            # A set has no order of its own, and the hash must not depend on the process.
            return tuple(
                sorted(listed) if isinstance(tags, set | frozenset) else dict.fromkeys(listed)
            )
    raise DefinitionError('tags must be a list of texts, such as ["billing"]', path="tags")


def _known_failure(reason: object) -> str | None:
    if reason is None or reason is False:
        return None
    if not isinstance(reason, str) or not reason.strip():
        raise DefinitionError(
            'known_failure must say why the case fails, as in "misreads dates"; '
            f"got {shorten(repr(reason))}. Leave it out for a case that must pass.",
            path="knownFailure",
        )
    if len(reason) > _MAX_REASON:
        raise DefinitionError(
            f"known_failure is past the limit of {_MAX_REASON:,} characters", path="knownFailure"
        )
    return " ".join(reason.split())


def _tool_mocks(given: object) -> list[JsonObject]:
    """Validate tool mocks. Without any list the real tools run; with an empty one, none may."""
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


def _checkpoint(given: object) -> JsonObject:
    """Validate a checkpoint: where in which run a captured case was frozen."""
    with inside("input.checkpoint", "checkpoint"):
        fields = Fields(given, "it")
        index = fields.take(
            "forkMessageIndex", lambda v: type(v) is int and v >= 0, "0 or more", required=True
        )
        mode = fields.take("mode", ("next_step", "continue").__contains__, "next_step or continue")
        sources = fields.labels("sourceExecutionId", "sourceConversationId")
        fields.finish()
    return {"forkMessageIndex": index, **sources} | ({"mode": mode} if mode else {})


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
        mock["input"] = as_pattern(arguments, "input")
    for flag in ("isError", "truncated"):
        if fields.take(flag, lambda value: isinstance(value, bool), "true or false"):
            mock[flag] = True
    mock |= fields.labels("sourceToolExecutionId")
    fields.finish()
    return mock
