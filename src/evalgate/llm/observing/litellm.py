"""Notices the calls that LiteLLM sends from native code. Its others go through httpx."""

from collections.abc import Iterator
from typing import Any

from evalgate.llm.observing.call import goes_unseen
from evalgate.tracing.imports import Hook

_NO_MODEL_CALL = ("token_counter", "tokenizer")


def hooks(runtime: Any) -> Iterator[Hook]:
    if hasattr(runtime, "decision"):
        yield runtime, "decision", _noting_native_calls


def _noting_native_calls(original: Any) -> Any:
    def decision(context: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = original(context, *args, **kwargs)
        if chosen.name != "PYTHON" and context.route.value not in _NO_MODEL_CALL:
            model = context.model or "unknown"
            goes_unseen(
                model,
                f"LiteLLM calls {model} from native code",
                "Use litellm.completion or litellm.acompletion.",
                offers_tools=True,
            )
        return chosen

    return decision
