"""Prints to the process's own streams, and says how to install what a command lacks."""

import importlib.util
import sys

from evalgate.reports.terminal import Screen
from evalgate.schema.errors import ConfigError

STDOUT, STDERR = sys.stdout, sys.stderr


def echo(text: str = "") -> None:
    Screen(STDOUT).say(text)


def echo_error(text: str) -> None:
    Screen(STDERR).say(text)


def require_extra(command: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise ConfigError(
            f"`evalgate {command}` needs the extra `{extra}`. Install it from your clone of "
            f"evalgate: pip install 'path/to/evalgate[{extra}]'"
        )
