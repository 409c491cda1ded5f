"""Prices a model call: as its reply says, else from the settings, else from genai-prices."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from evalgate.llm import charges
from evalgate.llm.names import parse_model
from evalgate.llm.providers import KINDS, Providers, all_providers
from evalgate.schema.jsonvalue import Json

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

Rates = Mapping[str, float]


class Prices:
    def __init__(
        self, overrides: Mapping[str, Rates] | None = None, providers: Providers | None = None
    ) -> None:
        """`overrides` maps a model to its `input` and `output` prices, in USD a million tokens."""
        self._providers = all_providers(providers)
        self._overrides = {self._split(model): rates for model, rates in (overrides or {}).items()}

    @property
    def providers(self) -> Providers:
        return self._providers

    def cost(
        self,
        model: str,
        input_tokens: int | None,
        output_tokens: int | None,
        cached_tokens: int = 0,
        cache_write_tokens: int = 0,
        reply: Json = None,
        *,
        url: str | None = None,
    ) -> float | None:
        """Price a call in USD, or None. Input includes cached tokens, and output reasoning.

        `reply` is the response's body, which may show searches, a tier or the cost itself. `url` is
        the server's address, since other hosts have prices of their own.
        """
        reply = reply if isinstance(reply, dict) else {}
        if (reported := charges.reported_cost(reply)) is not None:
            return reported
        if input_tokens is None or output_tokens is None:
            return None
        provider, name = self._split(model)
        seller, behind = None, name
        if provider:
            entry = self._providers[provider]
            deployed = {each.lower(): real.lower() for each, real in entry.models.items()}
            seller, behind = KINDS[entry.kind].seller, deployed.get(name, name)
        elif name.startswith("cohere:"):  # Its client is observed, though it is no provider.
            seller, behind = "cohere", name.removeprefix("cohere:")
        if rates := self._override(provider, name) or self._override(provider, behind):
            return (input_tokens * rates["input"] + output_tokens * rates["output"]) / 1e6
        if provider and entry.kind == "ollama":
            return None if _is_ollama_cloud(behind, url or entry.address()) else 0.0
        if (listing := _listing(seller, behind, url)) is None:
            return None
        counted: dict[str, float] = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cached_tokens,
            "cache_write_tokens": cache_write_tokens,
        }
        units = charges.units(reply, listing[0], listing[1].id) if reply else {}
        # Some servers count reasoning or cached tokens where genai-prices does not look.
        units |= {unit: max(number, units.get(unit, 0)) for unit, number in counted.items()}
        tier = tuple(charges.tier(reply).items())
        cost = _listed_cost(seller, behind, url, tuple(units.items()), tier)
        if cost is None:
            return _listed_cost(seller, behind, url, tuple(counted.items()), tier)
        return cost

    def is_set(self, model: str) -> bool:
        """Whether the settings give this model's price."""
        return self._override(*self._split(model)) is not None

    def _override(self, provider: str | None, name: str) -> Rates | None:
        if not self._overrides:
            return None
        candidates = (provider, None) if provider else (None, *KINDS)
        keys = ((candidate, name) for candidate in candidates)
        return next((self._overrides[key] for key in keys if key in self._overrides), None)

    def _split(self, model: str) -> tuple[str | None, str]:
        model = model.strip().lower()
        prefix, colon, rest = model.partition(":")
        provider, name = (prefix, rest) if colon and prefix in self._providers else (None, model)
        return provider, name.removeprefix("models/")


def _is_ollama_cloud(name: str, url: str | None) -> bool:
    return name.endswith((":cloud", "-cloud")) or "ollama.com" in (url or "").lower()


@lru_cache(maxsize=1024)
def _listed_cost(
    provider: str | None,
    name: str,
    url: str | None,
    units: tuple[tuple[str, float], ...],
    tier: tuple[tuple[str, str], ...],
) -> float | None:
    from genai_prices import Usage

    if (listing := _listing(provider, name, url)) is None:
        return None
    seller, model = listing
    try:
        usage = Usage(**dict(units))
        return float(model.calc_price(usage, seller, price_context=dict(tier)).total_price)
    except ValueError:  # Counts that contradict each other.
        return None


@lru_cache(maxsize=256)
def _listing(
    provider: str | None, name: str, url: str | None
) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    lookups: list[tuple[str, str | None, str | None]] = [(name, None, url)] if url else []
    lookups.append((name, provider, None))
    # A gateway may serve a maker's model under another protocol, or behind a prefix.
    with suppress(ValueError):
        maker = parse_model(name.rpartition("/")[2], all_providers())
        lookups.append((maker.name, maker.provider, None))
    for reference, provider_id, api_url in lookups:
        with suppress(LookupError):
            return get_snapshot().find_provider_model(reference, None, provider_id, api_url)
    return None
