"""Asks a model for a structured answer: picks the model, sends the request and reads the reply."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar, get_args

from evalgate.graders.judging.fitting import fitted
from evalgate.llm.exchange import Message, Reply, Request
from evalgate.llm.failures import ModelError
from evalgate.llm.gateway import Models
from evalgate.llm.meter import current_meter
from evalgate.llm.names import DEFAULT_JUDGES, family_among, parse_model
from evalgate.llm.providers import variable
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.results import JudgeVerdict
from evalgate.schema.run import Usage
from evalgate.schema.text import quote, shorten
from evalgate.schema.thinking import without_thinking
from evalgate.tracing.time_limits import timeout_without_waits

_VERDICTS = get_args(JudgeVerdict)
_END_OF_THOUGHT = re.compile(r"</think(?:ing)?>")
_FENCED = re.compile(r"(```|~~~)(?:json)?(.*)\1", re.DOTALL | re.IGNORECASE)


class Unusable(Exception):
    """A reply that cannot be used. The message completes the sentence "the reply ..."."""


class Ruling(NamedTuple):
    verdict: JudgeVerdict
    reasoning: str
    cited: list[tuple[str, int]]


def object_schema(**properties: JsonObject) -> JsonObject:
    """Build an object's schema in the closed form that providers' strict modes require."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


RULING_SCHEMA = object_schema(
    reasoning={"type": "string"},
    verdict={"type": "string", "enum": list(_VERDICTS)},
    evidence={
        "type": "array",
        "items": object_schema(
            kind={"type": "string", "enum": ["message", "tool_call"]}, index={"type": "integer"}
        ),
    },
)


def read_object(reply: str) -> JsonObject:
    """Parse a reply as one JSON object, which may follow a think block or be in a code fence."""
    return locate_object(reply)[0]


def read_ruling(reply: str, graded: str = "") -> Ruling:
    """Parse a judge's verdict, refusing a pass that is copied from the `graded` text."""
    found, source = locate_object(reply)
    verdict: Json = found.get("verdict")
    reasoning = found.get("reasoning", found.get("explanation"))
    if isinstance(verdict, str):
        verdict = verdict.strip().lower()
    if verdict not in _VERDICTS:
        raise Unusable(f'has no "verdict" of pass, fail or insufficient_evidence: {quote(found)}')
    if not isinstance(reasoning, str):
        raise Unusable(f'has no "reasoning" text: {quote(found)}')
    if verdict == "pass" and is_copied(source, graded):
        raise Unusable("only repeats a verdict that the graded run holds")
    evidence = found.get("evidence")
    cited = [
        (item["kind"], item["index"])
        for item in (evidence if isinstance(evidence, list) else ())
        if isinstance(item, dict)
        and isinstance(item.get("kind"), str)
        and type(item.get("index")) is int
    ]
    return Ruling(verdict, reasoning, cited)


def is_copied(source: str, text: str) -> bool:
    """Whether `text` holds the `source` of a reply's object, however either is spaced."""
    return "".join(source.split()) in "".join(text.split())


def locate_object(reply: str) -> tuple[JsonObject, str]:
    """Find a reply's one JSON object, and the text that it was read from."""
    if not reply.strip():
        raise Unusable("is empty")
    # Only the first closing tag counts: a later one may be part of a quotation.
    for text in (reply, without_thinking(reply), *_END_OF_THOUGHT.split(reply, maxsplit=1)[1:]):
        fenced = _FENCED.fullmatch(text.strip())
        source = fenced[2] if fenced else text
        try:
            value = json.loads(source.strip(), object_pairs_hook=_unambiguous, strict=False)
        except (ValueError, RecursionError):
            continue
        if isinstance(value, dict):
            return value, source
    raise Unusable(f"is not one JSON object: {quote(reply)}")


def _unambiguous(pairs: list[tuple[str, Json]]) -> JsonObject:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise Unusable("gives one key twice")
    return found


NAME_A_JUDGE = "Name the judge with --judge-model, or with judge_models under [tool.evalgate]."
_KEYLESS = "openai-without-key"


def default_judges(models: Models, first: str | None, listed: Sequence[str]) -> list[str]:
    """List the judges for a grader that pins none. Raises ConfigError if one named has no key."""
    named = list(dict.fromkeys([first, *listed] if first else listed))
    for model in named:
        models.check(model)
    if listed:
        return named
    providers = _providers(models)
    reachable = [m for m in DEFAULT_JUDGES if _provider(m) in providers]
    taken = {_provider(model) for model in named}
    if _KEYLESS in providers:
        # A server that needs no key seldom has OpenAI's models, so it is only a last resort.
        taken.add("openai")
    if found := named + [m for m in reachable if _provider(m) not in taken] or reachable:
        return found
    for model in DEFAULT_JUDGES:
        provider = models.providers[_provider(model)]
        if provider.given_url or variable(provider.key_variable or ""):
            models.check(model)  # Says what is wrong with a provider that is half set up.
    raise ConfigError(
        "a judge needs a model, and no provider is set up. Set OPENAI_API_KEY, ANTHROPIC_API_KEY "
        "or GEMINI_API_KEY; or name a model of another provider, as with --judge-model "
        "azure:DEPLOYMENT. For a compatible server, set OPENAI_BASE_URL, and --judge-model "
        "openai:NAME."
    )


def other_families_first(
    models: Models, candidates: Sequence[str], tested: Iterable[str]
) -> list[str]:
    """Put judges of a tested model's family last: models favour their own maker's writing."""
    families = {family_among(models.providers, model) for model in set(tested)} - {None}
    return sorted(candidates, key=lambda model: family_among(models.providers, model) in families)


def _providers(models: Models) -> list[str]:
    """List the providers that are set up, or that were when the case was recorded."""
    present = [_provider(model) for model in DEFAULT_JUDGES if models.is_available(model)]
    if "openai" in present and not variable(models.providers["openai"].key_variable or ""):
        present.append(_KEYLESS)
    meter = current_meter()
    return meter.providers(present) if meter else present


def _provider(model: str) -> str:
    return parse_model(model).provider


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
    timeout: float | None,
    spent: list[Usage] | None = None,
) -> Answer[T]:
    """Ask each candidate in turn, for up to `timeout` seconds, adding all usage to `spent`.

    Raises Unavailable, saying what went wrong with each, if none answered.
    """
    spent = [] if spent is None else spent
    failures = []
    for model in candidates:
        try:
            async with timeout_without_waits(timeout):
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
    replies: list[Reply] = []
    while True:
        request = Request(
            model,
            [Message("user", question.prompt + reminder)],
            system=question.system,
            schema=schema,
            params={"temperature": 0, "max_tokens": max_tokens},
        )
        # A recording of the plain request stays valid.
        if (fit := fitted(request, replies)) != request and not await models.is_recorded(request):
            request = fit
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
        replies.append(reply)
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
