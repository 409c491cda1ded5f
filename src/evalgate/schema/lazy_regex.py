"""Compiles a regular expression on first use, for one that most runs never need."""

import re
from typing import Any, cast


class _LazyRegex:
    def __init__(self, source: str, flags: int) -> None:
        self._arguments = source, flags

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(re.compile(*self._arguments), name)
        return value


def lazy_regex(source: str, flags: int = 0) -> re.Pattern[str]:
    """Stand in for `re.compile`. Call the result's methods: the functions of `re` refuse it."""
    return cast(re.Pattern[str], _LazyRegex(source, flags))
