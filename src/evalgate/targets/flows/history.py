"""Keeps the conversation that each model step of a declared flow continues from turn to turn."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from evalgate.llm.exchange import Message
from evalgate.schema.jsonpath import JsonPath
from evalgate.schema.jsonvalue import Json, as_text
from evalgate.targets.agents.loop import Answer


class _Exchange(NamedTuple):
    """What a step asked its model in this turn, and what came of it."""

    asked: list[Message]
    answer: Answer
    value: Json


class History:
    """A conversation as each model step knows it.

    A step that gave a turn's reply continues its own exchange as it was. Any other, such as a
    classifier, continues what the user and the flow said, with its own tool calls in between.
    """

    def __init__(self, steps: Iterable[object], seeded: list[Message]) -> None:
        self._threads = {step: list(seeded) for step in steps}
        self._exchanges: dict[object, _Exchange] = {}
        self._said = Message("user")
        # The variables that hold this turn's message, or something made of it.
        self._derived: set[str] = set()

    def begin_turn(self, message: str) -> None:
        self._said, self._derived = Message("user", message), {"message", "messages"}

    def assign(self, variable: str, sources: Collection[JsonPath], asks_a_model: bool) -> None:
        """Note that a step has set a variable from these placeholders."""
        if asks_a_model or self._carries_the_turn(sources):
            self._derived.add(variable)
        else:
            self._derived.discard(variable)

    def follows(self, step: object) -> bool:
        return step in self._threads

    def earlier(self, step: object) -> list[Message]:
        return self._threads[step]

    def asking(self, prompt: str, sources: Collection[JsonPath]) -> list[Message]:
        """Build a step's new messages: its prompt, after the user's own if it leaves that out."""
        own = Message("user", prompt)
        return [own] if self._carries_the_turn(sources) else [self._said, own]

    def note(self, step: object, asked: list[Message], answer: Answer, value: Json) -> None:
        self._exchanges[step] = _Exchange(asked, answer, value)

    def end_turn(self, reply: Json) -> None:
        spoken = Message("assistant", "" if reply is None else as_text(reply))
        for step, thread in self._threads.items():
            exchange = self._exchanges.pop(step, None)
            if exchange and as_text(exchange.value) == spoken.text:
                thread += [*exchange.asked, *exchange.answer.messages]
            elif exchange and (tool_use := exchange.answer.messages[:-1]):
                thread += [*exchange.asked, *tool_use, spoken]
            else:
                thread += [self._said, spoken]

    def _carries_the_turn(self, sources: Collection[JsonPath]) -> bool:
        return any(path[0] in self._derived for path in sources)
