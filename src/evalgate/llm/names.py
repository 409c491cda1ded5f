"""Reads a model's name: who serves it, and who made it."""

import re
from functools import lru_cache
from typing import NamedTuple

from evalgate.llm.providers import KINDS, NAME, Providers
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.lazy_regex import lazy_regex
from evalgate.schema.text import shorten

DEFAULT_JUDGES = ("anthropic:claude-haiku-4-5", "openai:gpt-5.4-mini", "google:gemini-3.5-flash")

_IMPLIED_PROVIDER = lazy_regex(
    r"(?P<openai>(ft:)?(gpt-|chatgpt-|o\d(-|$))|text-embedding-(3|ada)-)"
    r"|(?P<anthropic>claude-)"
    r"|(?P<google>(models/)?gemini-)"
)
_MODEL_LINES = {
    "openai": r"(chat)?gpt(?!-?(j|neox?|4all)\b)|o\d(?=-|$)|codex|davinci",
    "anthropic": r"claude|haiku|sonnet|opus",
    "google": r"gemini|(code|med)?gemma",
    "meta": r"(code)?llama|muse",
    "mistral": r"(mis|mix|minis|magis|codes|devs|pix)tral",
    "alibaba": r"qwen|qwq",
    "deepseek": r"deepseek",
    "xai": r"grok",
    "microsoft": r"phi",
    "cohere": r"command|aya",
    "amazon": r"nova|titan",
    "ai21": r"jamba",
    "writer": r"palmyra",
    "moonshot": r"kimi",
    "zhipu": r"(chat)?glm",
    "minimax": r"minimax",
    "ibm": r"granite",
    "nvidia": r"nemotron",
    "huggingface": r"smollm",
}
_MAKER = lazy_regex(
    "|".join(f"(?<![a-z])(?P<{maker}>{line})(?![a-z])" for maker, line in _MODEL_LINES.items())
)


class ModelName(NamedTuple):
    provider: str
    name: str

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


def parse_model(text: object, providers: Providers | None = None) -> ModelName:
    """Split a model's name. Suites are defined before settings are read, so without `providers`
    any prefix that could be a provider's name passes for one.
    """
    if not isinstance(text, str) or not text.strip():
        raise DefinitionError(f"a model is text such as {DEFAULT_JUDGES[0]!r}, not {text!r}")
    text = text.strip()
    if not text.isprintable():
        raise DefinitionError(f"the model {shorten(text)!r} holds a control character")
    prefix, colon, rest = text.partition(":")
    implied = _IMPLIED_PROVIDER.match(text)
    may_be_named = providers is None and not implied and re.fullmatch(NAME, prefix)
    if colon and (may_be_named or prefix.lower() in (providers or KINDS)):
        if not rest.strip():
            raise DefinitionError(f"the model {text!r} has no name after the colon")
        return ModelName(prefix.lower(), rest.strip())
    if implied:
        return ModelName(str(implied.lastgroup), text)
    shown, known = shorten(text), providers or KINDS
    nearest = f" {suggestion(prefix, known)}" if colon else ""
    raise DefinitionError(
        f"the model {shown!r} names no known provider.{nearest} Write it as provider:name, as in "
        f"'ollama:{shown}', with one of {', '.join(known)}, or with the NAME of a table "
        "[tool.evalgate.providers.NAME] in pyproject.toml."
    )


def family_among(providers: Providers, model: str) -> str | None:
    """Name a model's maker, seeing through a provider's name and its table of deployments."""
    prefix, colon, name = model.partition(":")
    provider = providers.get(prefix.lower()) if colon else None
    return family(provider.model_behind(name.strip()) if provider else model)


@lru_cache(maxsize=256)
def family(model: str) -> str | None:
    """Name the model's maker, whoever serves it; None when the name does not say."""
    # The last part of a path is the model; the parts before it may only be its host.
    for part in reversed(model.lower().split("/")):
        if found := _MAKER.search(part):
            return found.lastgroup
    return None
