"""Outlines a run's tool calls, in a form small enough to keep for every run and to compare."""

import json
from collections.abc import Sequence
from typing import Protocol

from evalgate.schema.jsonvalue import Json, sha256
from evalgate.schema.secrets import mask, mask_json

MAX_CALLS = 50
MAX_CALL_CHARACTERS = 120
_HASH_CHARACTERS = 6

_as_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, default=str).encode


class Call(Protocol):
    name: str
    args: Json


def call_path(calls: Sequence[Call], limit: int = MAX_CALLS) -> tuple[str, ...]:
    """Write each call as `name(key=value)`, masked. A last entry counts those past the limit."""
    path = [_outline(call) for call in calls[:limit]]
    if (rest := len(calls) - limit) > 0:
        path.append(f"… and {rest:,} more")
    return tuple(path)


def _outline(call: Call) -> str:
    args = mask_json(call.args)
    if isinstance(args, dict):
        listed = ", ".join(f"{key}={_as_json(args[key])}" for key in sorted(args))
    else:
        listed = "" if args is None else _as_json(args)
    # Spelled as a JSON report would, so that a path equals itself once it is read back.
    text = f"{mask(call.name)}({listed})".encode(errors="backslashreplace").decode()
    if len(text) <= MAX_CALL_CHARACTERS:
        return text
    # The hash tells apart calls that differ only in what is cut.
    ending = f"… #{sha256(text)[:_HASH_CHARACTERS]})"
    return text[: MAX_CALL_CHARACTERS - len(ending)] + ending
