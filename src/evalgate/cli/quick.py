"""Reads a command's ordinary values without pydantic, which typer imports to convert them.

That import would be a quarter of a small run's time.
"""

import os
import re
from pathlib import Path
from typing import Any, get_args, get_type_hints

from typer.core import TyperCommand


class QuickCommand(TyperCommand):
    """Leaves the whole command line to typer unless every value is plainly valid.

    For commands whose parameters all default to None, with no range, callback or variable.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given, extra, _ = self.make_parser(ctx).parse_args(list(args))
        hints = get_type_hints(self.callback)
        values = {
            name: _convert(typed, get_args(hints[name])[0]) if name in hints else None
            for name, typed in given.items()
            if typed not in (None, ())
        }
        if extra or None in values.values():
            return super().parse_args(ctx, args)
        ctx.params = {param.name: values.get(param.name) for param in self.params}
        return []


def _convert(typed: Any, kind: object) -> object:
    """Convert what was typed, or return None if typer must judge it."""
    if kind is bool or (kind is str and typed.isprintable()):
        return typed
    if kind == list[str] and all(word.isprintable() for word in typed):
        return list(typed)
    if kind is int and re.fullmatch(r"[0-9]{1,9}", typed):
        return int(typed)
    if kind is float and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", typed):
        return float(typed)
    if kind is Path and typed.isprintable() and os.access(typed, os.R_OK):
        return Path(typed)
    return None
