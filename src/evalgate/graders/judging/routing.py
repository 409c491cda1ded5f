"""Chooses the judge models, and the order in which they are tried."""

import os
from collections.abc import Iterable, Sequence

from evalgate.llm.gateway import Models
from evalgate.llm.meter import current_meter
from evalgate.llm.names import DEFAULT_JUDGES, family, parse_model
from evalgate.llm.providers import PROVIDERS
from evalgate.schema.errors import ConfigError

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
        entry = PROVIDERS[_provider(model)]
        if any(os.environ.get(v, "").strip() for v in (entry.key_variable, entry.url_variable)):
            models.check(model)  # Says what is wrong with a provider that is half set up.
    raise ConfigError(
        "a judge needs a model, and no provider is set up. Set OPENAI_API_KEY, ANTHROPIC_API_KEY "
        "or GEMINI_API_KEY; or set OPENAI_BASE_URL to a compatible server, and name one of its "
        "models with --judge-model openai:NAME."
    )


def other_families_first(candidates: Sequence[str], tested: Iterable[str]) -> list[str]:
    """Put judges of a tested model's family last: models favour their own maker's writing."""
    families = {family(model) for model in set(tested)} - {None}
    return sorted(candidates, key=lambda model: family(model) in families)


def _providers(models: Models) -> list[str]:
    """List the providers that are set up, or that were when the case was recorded."""
    present = [_provider(model) for model in DEFAULT_JUDGES if models.is_available(model)]
    if "openai" in present and not os.environ.get("OPENAI_API_KEY", "").strip():
        present.append(_KEYLESS)
    meter = current_meter()
    return meter.providers(present) if meter else present


def _provider(model: str) -> str:
    return parse_model(model).provider
