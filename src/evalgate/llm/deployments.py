"""Names and prices a call whose model is known only from its reply, as a deployment's is."""

from evalgate.llm.names import ModelName, family
from evalgate.llm.prices import Prices
from evalgate.llm.providers.base import Tokens
from evalgate.schema.run import Usage

# Their recordings hold the judges that were chosen by the name as it was written.
_AS_WRITTEN = ("openai", "anthropic", "google")


def usage_of(prices: Prices, model: ModelName, tokens: Tokens, url: str) -> Usage:
    """Make a call's usage, under the reply's model if the name that was asked for hides it."""
    name, provider = str(model), prices.providers[model.provider]
    cost = prices.cost(name, *tokens, url=url)
    served = tokens.reply.get("model") if isinstance(tokens.reply, dict) else None
    is_known = model.provider in _AS_WRITTEN or model.name in provider.models
    if not is_known and isinstance(served, str) and served.isprintable() and family(served):
        real = f"{model.provider}:{served}"
        # A deployment may be named after one model, and serve another.
        if cost is None or (provider.kind == "azure" and not prices.is_set(name)):
            listed = prices.cost(real, *tokens, url=url)
            cost = cost if listed is None else listed
        name = name if family(model.name) == family(served) else real
    return Usage(name, tokens.input, tokens.output, cost)
