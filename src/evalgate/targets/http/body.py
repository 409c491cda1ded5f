"""Builds a request from `body=`, and checks that a conversation's turn is in it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, copy_json, strict_json, strings_in
from evalgate.targets.base import TurnInput
from evalgate.targets.templates import Template, check_paths
from evalgate.tracing.workers import call_fully

_EXAMPLE = 'lambda variables, messages: {"question": variables["message"]}'
# A shorter message, such as "no", may be part of another text by chance.
_DISTINCT_LENGTH = 16
_OTHER_MESSAGE = "Another message, to compare requests with."


class TurnLeftOut(Exception):
    """No request that holds the turn can be built."""


class Body:
    """A function of `variables` and `messages`, which may also name `session_id`."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        try:
            signature = inspect.signature(fn)
            self._takes_session = "session_id" in list(signature.parameters)[2:]
            signature.bind({}, [], **({"session_id": ""} if self._takes_session else {}))
        except (TypeError, ValueError):
            raise DefinitionError(
                f"body must be a function of two arguments, such as {_EXAMPLE}. "
                "After them it may take session_id."
            ) from None
        self._fn = fn

    def check(self, variables: JsonObject, messages: list[JsonObject]) -> None:
        """Refuse a case for which no request could be built, where that is known beforehand."""

    def leaves_out(self, variable: str) -> bool:
        from evalgate.targets.reads import never_reads

        first = next(iter(inspect.signature(self._fn).parameters.values()))
        return first.kind is not first.VAR_POSITIONAL and never_reads(
            self._fn, first.name, variable
        )

    async def build(
        self, variables: JsonObject, messages: list[JsonObject], session_id: str
    ) -> Json:
        fn = functools.partial(self._fn, session_id=session_id) if self._takes_session else self._fn
        return strict_json(await call_fully(fn, variables, messages), "what body= returned")

    async def for_turn(self, turn: TurnInput) -> Json:
        """Build a turn's request. Raises TurnLeftOut if the turn would not be sent."""
        try:
            sent = await self._saying(turn, turn.message)
        except KeyError as missing:
            raise TurnLeftOut(f"body= needs {missing}, which is not given") from None
        message = turn.message.strip()
        is_distinct = len(message) >= _DISTINCT_LENGTH
        for text in strings_in(sent):
            if message in text and (is_distinct or message == text.strip()):
                return sent
        # It may be there in a template, or in another form such as Base64.
        again, other = [await self._saying(turn, text) for text in (turn.message, _OTHER_MESSAGE)]
        if _differs(sent, again, other):
            return sent
        raise TurnLeftOut(f"what body= returned for turn {turn.number} leaves its message out")

    async def _saying(self, turn: TurnInput, message: str) -> Json:
        messages = [*copy_json(turn.messages[:-1]), {"role": "user", "content": message}]
        variables = copy_json(turn.variables) | {"message": message}
        return await self.build(variables, messages, turn.session_id)


class TemplateBody(Body):
    """JSON whose placeholders are a case's variables, `messages` and `session_id`."""

    def __init__(self, source: Json) -> None:
        self._template = Template(strict_json(source, "body"))
        if not self._template.paths:
            raise DefinitionError(
                "body has no placeholder, so every case would send the same. Write one, as in "
                '{"question": "{{message}}"}, or give a function of two arguments.',
                path="body",
            )

    def check(self, variables: JsonObject, messages: list[JsonObject]) -> None:
        check_paths(self._template.paths, variables, {"messages", "session_id"} - variables.keys())
        if not self.leaves_out("messages") and not self._values(variables, messages)["messages"]:
            raise DefinitionError(
                "body sends {{messages}}, but the case has no messages, turns or 'message'",
                path="input.messages",
            )

    def leaves_out(self, variable: str) -> bool:
        names = {path[0] for path in self._template.paths}
        return variable not in names and not (variable == "message" and "messages" in names)

    async def build(
        self, variables: JsonObject, messages: list[JsonObject], session_id: str
    ) -> Json:
        return self._template.value({"session_id": session_id} | self._values(variables, messages))

    def _values(self, variables: JsonObject, messages: list[JsonObject]) -> JsonObject:
        """Add `messages`, ending with the variable `message` unless the user has just spoken."""
        if "message" in variables and not (messages and messages[-1]["role"] == "user"):
            messages = [*messages, {"role": "user", "content": variables["message"]}]
        return {"messages": messages} | variables


def as_body(given: Callable[..., Any] | Json) -> Body:
    return TemplateBody(given) if isinstance(given, Mapping | list) else Body(given)


def _differs(sent: Json, again: Json, other: Json) -> bool:
    """Whether `other` changes a part that two like requests share, unlike an id or a time."""
    if sent == again:
        return bool(sent != other)
    if all(isinstance(each, dict) for each in (sent, again, other)):
        return any(_differs(sent[key], again.get(key), other.get(key)) for key in sent)
    if all(isinstance(each, list) for each in (sent, again, other)):
        return any(map(_differs, sent, again, other))
    return False
