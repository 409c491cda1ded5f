"""Fits a judge's request to models that think before they answer."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from evalgate.llm.exchange import Reply, Request
from evalgate.llm.providers import claude
from evalgate.schema.thinking import without_thinking

# From Gemini 3 on, Google warns that a low temperature makes a model loop.
_LOOPS_WHEN_COLD = re.compile(r"gemini-(?![12]\.)")


def fitted(request: Request, earlier: Sequence[Reply]) -> Request:
    """Adjust a request for its model, and for how the `earlier` replies to the question ended."""
    params = dict(request.params)
    only_thought = any(
        reply.stop == "length" and not without_thinking(reply.message.text).strip()
        for reply in earlier
    )
    if only_thought or _LOOPS_WHEN_COLD.search(request.model):
        del params["temperature"]
    if only_thought:
        params["max_tokens"] *= 2
    request = replace(request, params=params)
    # Claude 5 reads "reasoning" as a request for its private thinking, which a judge does not need.
    misread = any("reasoning_extraction" in reply.reason for reply in earlier)
    is_asked = '"reasoning":' in (request.system or "")
    if is_asked and (misread or claude.is_at_least(request.model, 5)):
        schema = json.loads(_reworded(json.dumps(request.schema)))
        return replace(request, system=_reworded(request.system or ""), schema=schema)
    return request


def _reworded(text: str) -> str:
    return text.replace("reasoning", "explanation")
