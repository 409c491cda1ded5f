"""Fits parameters to a Claude model, whoever serves it."""

import re
from collections.abc import Set

from evalgate.llm.exchange import Request
from evalgate.llm.providers import base
from evalgate.schema.jsonvalue import JsonObject

_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d))?(?!\d)")
# The API needs a limit, and this is the highest that every model takes.
ANSWER_TOKENS = 4096
# The most that Anthropic expects within the ten minutes of a call that is not streamed.
_TOKENS_WITH_THINKING = 21_333
_LEAST_BUDGET = 1024


def version(name: str) -> tuple[int, int] | None:
    """Read a Claude model's version from its name, its Bedrock id or its ARN."""
    found = _VERSION.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else None


def is_at_least(name: str, major: int, minor: int = 0) -> bool:
    return (version(name) or (0, 0)) >= (major, minor)


def settings(name: str, request: Request, refused: Set[str]) -> JsonObject:
    """Build the parameters of a Messages request, but for `stop`, which keeps its name."""
    body = base.settings(request, refused | {"seed"})
    if "reasoning_effort" in body:
        _set_effort(name, body, str(body.pop("reasoning_effort")))
    thinking = body.get("thinking")
    thinks = thinking.get("type") != "disabled" if isinstance(thinking, dict) else None
    if thinks or is_at_least(name, 4, 7):
        body = {key: value for key, value in body.items() if key not in base.SAMPLING}
    if budget := base.count(thinking, "budget_tokens"):
        body.setdefault("max_tokens", ANSWER_TOKENS + budget)
    elif thinks or (thinks is None and is_at_least(name, 5)):
        body.setdefault("max_tokens", _TOKENS_WITH_THINKING)
    body.setdefault("max_tokens", ANSWER_TOKENS)
    return body


def _set_effort(name: str, body: JsonObject, effort: str) -> None:
    takes_a_budget = (version(name) or (5, 0)) < (4, 6)
    if effort == "none":
        body.setdefault("thinking", {"type": "disabled"})
    elif takes_a_budget and effort in base.THINKING_BUDGETS:
        budget = base.THINKING_BUDGETS[effort]
        if limit := base.count(body, "max_tokens"):
            budget = max(min(budget, limit // 2), _LEAST_BUDGET)
        body.setdefault("thinking", {"type": "enabled", "budget_tokens": budget})
    else:
        body.setdefault("thinking", {"type": "adaptive"})
        base.nest(body, "output_config", effort="low" if effort == "minimal" else effort)
