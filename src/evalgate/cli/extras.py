"""Says how to install what a command lacks."""

import importlib.util

from evalgate.schema.errors import ConfigError


def require_extra(command: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise ConfigError(
            f"`evalgate {command}` needs the extra `{extra}`. Install it from your clone of "
            f"evalgate: pip install 'path/to/evalgate[{extra}]'"
        )
