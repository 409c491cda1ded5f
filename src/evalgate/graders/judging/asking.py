"""Asks one model after another for JSON, until one gives a reply that can be used."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from evalgate.graders.judging.replies import Unusable
from evalgate.llm.exchange import Message, Reply, Request
from evalgate.llm.failures import ModelError
from evalgate.llm.gateway import Models
from evalgate.schema.errors import Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import Usage
from evalgate.schema.text import shorten

T = TypeVar("T")

# Reasoning counts against this limit, so it is far more than an answer needs.
_MAX_TOKENS = 8192
_MIN_TOKENS = 1024
_REMINDER = (
    "\n\nYour last reply could not be read. Reply with the one JSON object and nothing else, "
    "and keep it short."
)


@dataclass(frozen=True)
class Question(Generic[T]):
    system: str
    prompt: str
    schema: JsonObject
    # Raises Unusable for a reply that it does not accept.
    parse: Callable[[str], T]
    # The same question in fewer words, or None if it cannot be any shorter.
    shorter: Callable[[], "Question[T] | None"] = lambda: None


class Answer(NamedTuple, Generic[T]):
    value: T
    model: str


async def ask(
    models: Models,
    candidates: Sequence[str],
    question: Question[T],
    *,
    timeout: float,
    spent: list[Usage] | None = None,
) -> Answer[T]:
    """Ask each candidate in turn, for up to `timeout` seconds, adding all usage to `spent`.

    Raises Unavailable, saying what went wrong with each, if none answered.
    """
    spent = [] if spent is None else spent
    failures = []
    for model in candidates:
        try:
            async with asyncio.timeout(timeout):
                return Answer(await _ask_one(models, model, question, spent), model)
        except TimeoutError:
            failures.append(f"{model} did not answer within {timeout:g} s")
        except Unusable as error:
            failures.append(f"{model} was asked twice, and its reply {error}")
        except (Unavailable, ModelError) as error:
            failures.append(str(error) if model in str(error) else f"{model}: {error}")
    raise Unavailable("; ".join(failures))


async def _ask_one(models: Models, model: str, question: Question[T], spent: list[Usage]) -> T:
    schema: JsonObject | None = question.schema
    max_tokens, reminder = _MAX_TOKENS, ""
    while True:
        request = Request(
            model,
            [Message("user", question.prompt + reminder)],
            system=question.system,
            schema=schema,
            params={"temperature": 0, "max_tokens": max_tokens},
        )
        try:
            reply = await models.generate(request)
        except ModelError as error:
            if not error.too_long:
                if schema is None:
                    raise
                schema = None
            elif shorter := question.shorter():
                question = shorter
            elif max_tokens == _MIN_TOKENS:
                raise
            # Some servers count the room for the reply against the context, or cap it.
            max_tokens = max(max_tokens // 2, _MIN_TOKENS)
            continue
        spent.append(reply.usage)
        try:
            return question.parse(_whole_text(reply))
        except Unusable:
            if reminder:
                raise
            reminder = _REMINDER


def _whole_text(reply: Reply) -> str:
    if reply.stop == "length":
        raise Unusable("was cut off by the token limit")
    if reply.stop == "refusal":
        raise Unusable(f"is a refusal, or unfinished: it stopped with {shorten(reply.reason)}")
    return reply.message.text
