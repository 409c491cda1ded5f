"""An agent's hash as Runtype's clients compute it, so that they can ask whether it has changed.

It is taken over JavaScript's spelling of the definition, with the config's keys sorted and its
nulls left out.
"""

import hashlib
from decimal import Decimal

from evalgate.schema.jsonvalue import Json, JsonObject, readable

_MAX_ARRAY_INDEX = 2**32 - 2


def agent_hash(definition: JsonObject) -> str:
    keys: list[str] = [
        key for key in ("name", "description", "icon", "config") if key in definition
    ]
    return hashlib.sha256(_object(definition, keys).encode(errors="surrogatepass")).hexdigest()


def _object(value: JsonObject, keys: list[str]) -> str:
    return "{" + ",".join(f"{readable(key)}:{_spelled(value[key])}" for key in keys) + "}"


def _spelled(value: Json) -> str:
    if isinstance(value, dict):
        return _object(value, sorted((k for k in value if value[k] is not None), key=_rank))
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if not isinstance(value, float):
        return readable(value)
    if value == 0:
        return "0"
    return format(Decimal(repr(value)).normalize(), "f" if 1e-6 <= abs(value) < 1e21 else "e")


def _rank(key: str) -> tuple[int, bytes]:
    """Array indexes come first, by value; then the rest, by UTF-16 code unit."""
    if key.isdecimal() and len(key) <= 10 and str(int(key)) == key and int(key) <= _MAX_ARRAY_INDEX:
        return int(key), b""
    return _MAX_ARRAY_INDEX + 1, key.encode("utf-16-be", errors="surrogatepass")
