"""Reads the token counts at a reply's `usage=` path, under the names that providers give them."""

from evalgate.llm.prices import Prices
from evalgate.llm.providers.base import count
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import Usage
from evalgate.schema.text import quote

# Keys are compared in lower case, without underscores.
_INPUT = ("inputtokens", "prompttokens", "prompttokencount", "promptevalcount")
_OUTPUT = ("outputtokens", "completiontokens", "candidatestokencount", "evalcount")
# Counted within the input.
_CACHED = ("cachedtokens", "cachedinputtokens", "cachedcontenttokencount")
_DETAILS = ("prompttokensdetails", "inputtokensdetails")
_MODEL = ("model", "modelid", "modelname", "modelversion")


def read_usage(found: Json, around: list[Json], prices: Prices) -> list[Usage]:
    """Read one model call's counts, or a list of them. `around` may name the model."""
    listed = found if isinstance(found, list) else [found]
    return [_usage(each, around, prices) for each in listed]


def _usage(given: Json, around: list[Json], prices: Prices) -> Usage:
    named = (_plain(holder).get(key) for holder in (given, *around) for key in _MODEL)
    model = next((name for name in named if isinstance(name, str) and name.strip()), "unknown")
    if given is None:
        return Usage(model, None, None)
    counts = _plain(given)
    read, written = _first(counts, _INPUT), _first(counts, _OUTPUT)
    if read is None or written is None:
        raise EvalgateError(
            'usage= must lead to token counts, such as {"model": "gpt-5.4-mini", "input_tokens": '
            f'12, "output_tokens": 3}}, but the reply has {quote(given, 400)} there'
        )
    # Anthropic and Bedrock count the cache apart from the input, and Google counts thinking apart.
    from_cache = count(counts, "cachereadinputtokens") or 0
    to_cache = _first(counts, ("cachecreationinputtokens", "cachewriteinputtokens")) or 0
    read += from_cache + to_cache
    written += count(counts, "thoughtstokencount") or 0
    holders = [counts, *(_plain(counts.get(key)) for key in _DETAILS)]
    cached = from_cache or max(_first(holder, _CACHED) or 0 for holder in holders)
    cost = prices.cost(model, read, written, cached, to_cache, {"usage": given})
    return Usage(model, read, written, cost)


def _plain(value: Json) -> JsonObject:
    items = value.items() if isinstance(value, dict) else ()
    return {key.lower().replace("_", ""): item for key, item in items}


def _first(counts: JsonObject, keys: tuple[str, ...]) -> int | None:
    return next((n for key in keys if (n := count(counts, key)) is not None), None)
