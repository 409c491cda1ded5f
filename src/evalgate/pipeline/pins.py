"""Remembers the targets that this checkout ensured on a server.

Another branch may ensure its own before `run` starts; this one still tests its own.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evalgate.pipeline.settings import Settings
from evalgate.schema.jsonvalue import sha256


def _file(settings: Settings) -> Path:
    server = sha256(ascii((settings.url or "").rstrip("/")))[:16]
    return settings.root / ".evalgate" / f"ensured-{server}.json"


def ensured_here(settings: Settings) -> dict[str, str]:
    """Content hashes, by `flow:name` or `agent:name`."""
    try:
        return {
            str(key): str(value) for key, value in json.loads(_file(settings).read_bytes()).items()
        }
    except (OSError, ValueError, AttributeError):
        return {}


def remember_ensured(settings: Settings, hashes: Mapping[str, str]) -> None:
    if not settings.url:
        return
    path = _file(settings)
    # A read-only checkout can still deploy; its runs then use the server's current targets.
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.with_name(".gitignore").write_bytes(b"*\n")
        path.write_text(json.dumps(ensured_here(settings) | dict(hashes)), "ascii")
