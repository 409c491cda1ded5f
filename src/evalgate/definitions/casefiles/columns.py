"""Decides what each column of a flat row is for."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import shorten

_REAL_WORDS = ("expert", "except")
_GRADER_LISTS = ("graders", "assert", "asserts", "assertions", "checks", "expectations")


class Columns(NamedTuple):
    """A row's own spelling of each column that has a role."""

    name: str | None
    expected: str | None
    tags: str | None
    expect: str | None
    messages: str | None
    tool_mocks: str | None
    variables: dict[str, str]


def find_column(wanted: str | None, keys: Collection[str]) -> str | None:
    if wanted is None:
        return None
    folded = wanted.strip().casefold()
    found = [key for key in keys if key.strip().casefold() == folded]
    if len(found) > 1:
        raise DefinitionError(f"{found[0]!r} and {found[1]!r} are the same column. Rename one.")
    return found[0] if found else None


def missing_column(argument: str, wanted: str, keys: Collection[str]) -> DefinitionError:
    hint = suggestion(wanted, (shorten(key, 60) for key in keys))
    return DefinitionError(f"{argument}= names the column {wanted!r}, which is not there. {hint}")


def assign_columns(
    keys: Collection[str], name: str | None, expected: str | None, mapped: Mapping[str, str] | None
) -> Columns:
    variables: dict[str, str] = {}
    for variable, wanted in (mapped or {}).items():
        column = wanted if wanted in keys else find_column(wanted, keys)
        if column is None:
            raise missing_column("variables", wanted, keys)
        variables[variable] = column
    name, expected = find_column(name, keys), find_column(expected, keys)
    claimed = {name, expected, *variables.values()}
    free = [key for key in keys if key not in claimed]
    tags, expect, messages = (find_column(role, free) for role in ("tags", "expect", "messages"))
    mocks = find_column("toolMocks", free) or find_column("tool_mocks", free)
    rest = [key for key in free if key not in (tags, expect, messages, mocks)]
    for key in rest:
        if meant := _misspelling_of(key, ("expect", "expected", "toolmocks")):
            raise _near_miss(key, meant)
    if mapped is None:
        variables = {key: key for key in rest}
    return Columns(name, expected, tags, expect, messages, mocks, variables)


def refuse_misplaced(row: JsonObject, claimed: Collection[str | None]) -> None:
    """Refuses graders, mocks, messages and variables under a key where they would be mere data."""
    for key, value in row.items():
        if isinstance(value, str) or key in claimed:
            continue
        if key == "variables" and isinstance(value, dict):
            raise DefinitionError(
                "'variables' belongs inside \"input\": {...}; or write each one as a key of the row"
            )
        if key.casefold() in _GRADER_LISTS and _is_list_with(value, "kind"):
            raise _near_miss(key, "expect")
        if "mock" in key.casefold() and _is_list_with(value, "toolName"):
            raise _near_miss(key, "toolMocks")
        if _is_list_with(value, "role") and _misspelling_of(key, ("messages",)):
            raise _near_miss(key, "messages")


def _is_list_with(value: Json, key: str) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and key in item for item in value)


def _near_miss(key: str, meant: str) -> DefinitionError:
    return DefinitionError(
        f"unknown key {key!r}. Did you mean {meant!r}? If it is a variable, list it in variables=.",
        path=key,
    )


@lru_cache(maxsize=256)
def _misspelling_of(key: str, words: tuple[str, ...]) -> str | None:
    """The word that `key` is about one keystroke away from."""
    typed = key.strip().casefold()
    near = [word for word in words if abs(len(word) - len(typed)) <= 1]
    if not near or not typed.isalpha() or typed in words or typed in _REAL_WORDS:
        return None
    import difflib

    return next(iter(difflib.get_close_matches(typed, near, n=1, cutoff=0.83)), None)
