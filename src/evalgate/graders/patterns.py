"""Regular expressions that cannot hang a run."""

from functools import lru_cache
from typing import TYPE_CHECKING

from evalgate.schema.errors import DefinitionError, GraderError
from evalgate.schema.text import quote, shorten

if TYPE_CHECKING:
    from regex import Pattern

FLAGS = "imsx"
TIME_LIMIT_SECONDS = 2


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str, flags: str = "") -> "Pattern[str]":
    import regex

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
    try:
        return compile_pattern(pattern, flags).search(text, timeout=TIME_LIMIT_SECONDS) is not None
    except TimeoutError:
        raise GraderError(
            f"the pattern {quote(pattern)} ran past the limit of {TIME_LIMIT_SECONDS} s on this "
            "output. Simplify it: a repeat inside a repeat, such as (a+)+, is the usual cause."
        ) from None
