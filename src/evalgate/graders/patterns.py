"""Compiles and searches regular expressions, within limits on time and memory."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from evalgate.schema.errors import DefinitionError, GraderError
from evalgate.schema.lazy_regex import lazy_regex
from evalgate.schema.text import quote, shorten

if TYPE_CHECKING:
    from regex import Pattern

FLAGS = "imsx"
TIME_LIMIT_SECONDS = 2
_MAX_UNROLLED = 100_000
_TOKEN = lazy_regex(r"\\.|\[(?:\\.|[^\[\]\\])*+\]|\{(?P<least>\d{1,20})(?:,\d*)?\}|.", re.DOTALL)


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str, flags: str = "") -> "Pattern[str]":
    import regex

    if _unrolls_too_far(pattern):
        raise DefinitionError(
            f"the counted repeats in {quote(pattern)} are past the limit of {_MAX_UNROLLED:,}; "
            "use + or *, and check the size with length()",
            path="pattern",
        )
    try:
        return regex.compile(pattern, sum(regex.RegexFlag[letter.upper()] for letter in flags))
    # The library's parser lets several built-in errors out, besides its own.
    except Exception as error:
        raise DefinitionError(
            f"invalid pattern {quote(pattern)}: {shorten(str(error))}. "
            "Put a backslash before a special character to match it as typed.",
            path="pattern",
        ) from None


def is_found(pattern: str, text: str, flags: str = "") -> bool:
    return first_match(pattern, text, flags) is not None


def first_match(pattern: str, text: str, flags: str = "") -> str | None:
    try:
        found = compile_pattern(pattern, flags).search(text, timeout=TIME_LIMIT_SECONDS)
    except TimeoutError:
        raise GraderError(
            f"the pattern {quote(pattern)} ran past the limit of {TIME_LIMIT_SECONDS} s on this "
            "output. Simplify it: a repeat inside a repeat, such as (a+)+, is the usual cause."
        ) from None
    return None if found is None else found[0]


def _unrolls_too_far(pattern: str) -> bool:
    """Detect counted repeats that would need gigabytes: `x{n}` compiles to n copies of x."""
    group_starts: list[int] = []
    size = last = 0
    for token in _TOKEN.finditer(pattern):
        if token["least"] or token[0] == "+":
            copies = last * int(token["least"] or 1)
            size, last = size + copies, last + copies
            if size > _MAX_UNROLLED + len(pattern):
                return True
        elif token[0] == "(":
            group_starts.append(size)
        elif token[0] == ")" and group_starts:
            last = size - group_starts.pop()
        else:
            size, last = size + 1, 1
    return False
