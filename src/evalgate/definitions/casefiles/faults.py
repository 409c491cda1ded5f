"""Defines the errors and the rules that the readers of every format share."""

import math
import unicodedata
from collections.abc import Iterable

from evalgate.schema.errors import DefinitionError
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_CASES, MAX_DEPTH, MIB
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote, shorten

TOO_MANY = f"the file is past the limit of {MAX_CASES:,} cases. Split it into several suites."
TOO_LARGE = f"the case is past the limit of {MAX_CASE_BYTES // MIB} MiB"
TOO_DEEP = f"nested past the limit of {MAX_DEPTH} levels"
NOT_A_LIST = 'the file must hold a list of cases, or {"cases": [...]}'
ODD_SPACE = r"[\xa0\u2000-\u200b\u202f\u3000\ufeff]"

_CHECKS = ("expect", "expects", "graders", "assert", "asserts", "assertions", "defaulttest")
_CASE_SETTINGS = frozenset({*_CHECKS, "expected", "variables", "vars", "tags"})


class Fault(Exception):
    """Something wrong in a case file, raised by code that does not know the file's name."""

    def __init__(self, line: int | None, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def located(file: object, line: int | None, cause: object, path: str = "") -> DefinitionError:
    place = f"{file}:{line}" if line else file
    return DefinitionError(mask(f"{place}: {cause}"), path=path)


def look_alike(character: str) -> str:
    """Explain a character that pasting left in place of a space or a quote."""
    name = unicodedata.name(character).lower()
    return (
        f"the line has a {name} (U+{ord(character):04X}) outside any text, as pasting can leave. "
        "Type it again with plain spaces and quotes."
    )


def repeated_key(key: str) -> str:
    return f"the key {quote(key)} is given twice. Remove or rename one."


def not_finite(number: str) -> str:
    return f"{shorten(number, 40)} is not a number that JSON can hold. Quote it to keep it as text."


def finite_float(number: str) -> float:
    value = float(number)
    if not math.isfinite(value):
        raise ValueError(not_finite(number))
    return value


def check_wrapper(keys: Iterable[str], line: int) -> None:
    """Check the keys beside "cases": notes are allowed, but not settings that have no effect."""
    given = list(keys)
    if "cases" not in given and "tests" in given:
        raise Fault(
            line,
            f"{NOT_A_LIST}; this looks like a promptfoo configuration. Move the list under 'tests' "
            "to a file of its own, and give the assertions of 'defaultTest' as graders in expect=.",
        )
    if "cases" not in given:
        raise Fault(line, f"{NOT_A_LIST}; this is an object with the keys {quote(given)}")
    for key in given:
        if key.casefold() in _CASE_SETTINGS:
            raise Fault(
                line,
                f'{quote(key)} beside "cases" would have no effect. Put it in each case; '
                "graders for all of them go in load_cases(expect=...).",
            )
