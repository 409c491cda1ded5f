"""Turns a file's rows into cases: decides what each column is for, and names unnamed rows."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.definitions.case import Case, Source, caller_source, case_from_wire, case_input
from evalgate.definitions.casefiles.faults import located
from evalgate.definitions.casefiles.rows import read_rows
from evalgate.definitions.fields import inside
from evalgate.graders.base import Grader
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject, content_hash, strict_json
from evalgate.schema.secrets import MARKER, mask
from evalgate.schema.text import quote, shorten

# Stands in until the case is valid and can be named after its content.
_UNNAMED = "(no name)"
_PROMPT_VARIABLES = ("question", "message", "input", "prompt", "query", "text")
_PREFIX_LENGTH = 32
_MASKED = re.compile(re.escape(MARKER) + r"[^\]]*\]?")
# Words and small numbers only: keys, addresses and account numbers stay out of names.
_WORD = re.compile(r"\W*([^\W\d_]+(?:['’][^\W\d_]+)?|\d{1,4})\W*")
_REAL_WORDS = ("expert", "except")
_GRADER_LISTS = ("graders", "assert", "asserts", "assertions", "checks", "expectations")


def load_cases(
    path: str | os.PathLike[str],
    *,
    name: str | None = "name",
    expected: str | None = "expected",
    variables: Mapping[str, str] | None = None,
    expect: Iterable[Grader | Mapping[str, Any]] = (),
    **unknown: object,
) -> list[Case]:
    """Read the cases in a CSV, TSV, JSON, JSON Lines or YAML file.

    A relative path is relative to the calling file. `name` and `expected` say which columns hold
    those, and `variables` maps variables to columns; without it, every other column is one.
    `expect` adds graders to every case, ahead of its own.
    """
    with inside("", "load_cases"):
        refuse_unknown_keys(unknown, ("name", "expected", "variables", "expect"))
        _check_arguments(path, name, expected, variables)
        builder = _CaseBuilder(name, expected, variables, as_graders(expect, "expect"))
    file = Path(caller_source().file).parent.joinpath(os.path.expanduser(path)).resolve()
    wanted = filter(None, (name, expected, "tags", *(variables or {}).values()))
    rows = list(read_rows(file, list(wanted)))
    filename, line = str(file), None
    try:
        keys = {key for _, row in rows for key in row}
        _require_column("name", name, keys)
        _require_column("expected", expected, keys)
        cases = []
        for line, row in rows:
            cases.append(builder.build(row, filename, line))
    except DefinitionError as error:
        raise located(file, line, error, error.path) from None
    return cases


def _check_arguments(path: object, name: object, expected: object, variables: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise DefinitionError(f"needs the path of a file; got a {type(path).__name__}")
    for argument, column in (("name", name), ("expected", expected)):
        if not isinstance(column, str | None):
            remedy = "; graders go in expect=" if argument == "expected" else ""
            raise DefinitionError(f"{argument}= must be the name of a column{remedy}")
    if variables is not None and not (
        isinstance(variables, Mapping)
        and all(isinstance(part, str) for pair in variables.items() for part in pair)
    ):
        raise DefinitionError(
            'variables= must map variables to columns, such as {"message": "Ticket Text"}'
        )


def _require_column(argument: str, column: str | None, keys: set[str]) -> None:
    """Refuse a column that was asked for and is in no row. The default ones are optional."""
    if column is None or column == argument:
        return
    if column.strip().casefold() not in {key.strip().casefold() for key in keys}:
        raise _missing_column(argument, column, keys)


class _Columns(NamedTuple):
    """A row's own spelling of each column that has a role."""

    name: str | None
    expected: str | None
    tags: str | None
    expect: str | None
    messages: str | None
    tool_mocks: str | None
    variables: dict[str, str]


class _CaseBuilder:
    def __init__(
        self,
        name: str | None,
        expected: str | None,
        variables: Mapping[str, str] | None,
        graders: Iterable[Grader],
    ) -> None:
        self.name = name
        self.expected = expected
        self.variables = variables
        self.graders = tuple(graders)
        self.mapped = set((variables or {}).values())
        self.layouts: dict[tuple[str, ...], _Columns] = {}
        self.lines: dict[str, int] = {}
        self.copies: Counter[str] = Counter()

    def build(self, row: JsonObject, file: str, line: int) -> Case:
        is_wire = isinstance(row.get("input"), dict) and "input" not in self.mapped
        case, own_graders = self.wire_case(row) if is_wire else self.flat_case(row)
        case.source = Source(file, line)
        if case.name is _UNNAMED:
            name = _content_name(case, own_graders and strict_json(own_graders, "expect"))
            self.copies[name] += 1
            case.name = name if self.copies[name] == 1 else f"{name}-{self.copies[name]}"
        if case.name in self.lines:
            raise DefinitionError(
                f"two cases are named {quote(case.name)}; the first is on line "
                f"{self.lines[case.name]}. Rename one, or pass name=None if these are not names."
            )
        self.lines[case.name] = line
        return case

    def wire_case(self, row: JsonObject) -> tuple[Case, Json]:
        wire = dict(row)
        for key, wanted in (("name", self.name), ("expected", self.expected)):
            if column := _find_column(wanted, row):
                wire[key] = wire.pop(column)
        # This shape is exact, so that an exported name comes back with its spaces.
        if not (isinstance(wire.get("name"), str) and wire["name"].strip()):
            wire["name"] = _name(wire.get("name"))
        wire["tags"] = _tags(wire.get("tags"))
        wire["expect"] = self.with_shared(row.get("expect"))
        return case_from_wire(wire), row.get("expect")

    def flat_case(self, row: JsonObject) -> tuple[Case, Json]:
        keys = tuple(row)
        if keys not in self.layouts:
            self.layouts[keys] = self.assign_columns(keys)
        columns = self.layouts[keys]
        _refuse_misplaced(
            row, (columns.expected, columns.tool_mocks, columns.messages, *self.mapped)
        )
        variables = {variable: row[column] for variable, column in columns.variables.items()}
        messages = _cell(row, columns.messages)
        if columns.messages and isinstance(row[columns.messages], str | int | float):
            # Not a conversation, so an ordinary column.
            messages = None
            if self.variables is None:
                variables[columns.messages] = row[columns.messages]
        own_graders = _cell(row, columns.expect)
        case = Case(
            _name(_cell(row, columns.name)),
            variables=variables,
            messages=messages,
            tool_mocks=_tool_mocks(_cell(row, columns.tool_mocks)),
            expected=_cell(row, columns.expected),
            expect=self.with_shared(own_graders),
            tags=_tags(_cell(row, columns.tags)),
        )
        return case, own_graders

    def assign_columns(self, keys: Collection[str]) -> _Columns:
        variables: dict[str, str] = {}
        for variable, wanted in (self.variables or {}).items():
            column = wanted if wanted in keys else _find_column(wanted, keys)
            if column is None:
                raise _missing_column("variables", wanted, keys)
            variables[variable] = column
        name, expected = _find_column(self.name, keys), _find_column(self.expected, keys)
        claimed = {name, expected, *variables.values()}
        free = [key for key in keys if key not in claimed]
        tags, expect, messages = (
            _find_column(role, free) for role in ("tags", "expect", "messages")
        )
        mocks = _find_column("toolMocks", free) or _find_column("tool_mocks", free)
        rest = [key for key in free if key not in (tags, expect, messages, mocks)]
        for key in rest:
            if meant := _misspelling_of(key, ("expect", "expected", "toolmocks")):
                raise _near_miss(key, meant)
        if self.variables is None:
            variables = {key: key for key in rest}
        return _Columns(name, expected, tags, expect, messages, mocks, variables)

    def with_shared(self, own: Json) -> tuple[Grader, ...]:
        if own is None:
            return self.graders
        if isinstance(own, str):
            raise DefinitionError(
                '\'expect\' holds graders, such as [{"kind": "no_error"}], not text. '
                "Did you mean 'expected'?",
                path="expect",
            )
        return (*self.graders, *as_graders(own, "expect"))


def _cell(row: JsonObject, column: str | None) -> Json:
    """A column's value, or None if it is absent or blank."""
    value = None if column is None else row[column]
    return None if isinstance(value, str) and not value.strip() else value


def _name(value: Json) -> str:
    if isinstance(value, bool | list | dict):
        raise DefinitionError("a name must be text or a number. Put it in quotes.", path="name")
    return ("" if value is None else str(value).strip()) or _UNNAMED


def _tool_mocks(value: Json) -> Json:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise DefinitionError(
            'tool mocks must be JSON, such as [{"toolName": "look_up", "output": "found"}]; '
            f"got {quote(value)}",
            path="input.toolMocks",
        ) from None


def _tags(value: Json) -> Json:
    if isinstance(value, str):
        return [tag for tag in map(str.strip, value.split(",")) if tag]
    if value is None:
        return ()
    tags = value if isinstance(value, list) else [value]
    return [str(tag) if type(tag) in (int, float) else tag for tag in tags]


def _find_column(wanted: str | None, keys: Collection[str]) -> str | None:
    if wanted is None:
        return None
    folded = wanted.strip().casefold()
    found = [key for key in keys if key.strip().casefold() == folded]
    if len(found) > 1:
        raise DefinitionError(f"{found[0]!r} and {found[1]!r} are the same column. Rename one.")
    return found[0] if found else None


def _missing_column(argument: str, wanted: str, keys: Collection[str]) -> DefinitionError:
    hint = suggestion(wanted, (shorten(key, 60) for key in keys))
    return DefinitionError(f"{argument}= names the column {wanted!r}, which is not there. {hint}")


def _refuse_misplaced(row: JsonObject, claimed: Collection[str | None]) -> None:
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


def _content_name(case: Case, own_graders: Json) -> str:
    """Name an unnamed row after its content alone, so that reordering rows renames nothing."""
    expected = case.expected and case.expected.to_wire()
    digest = content_hash([case_input(case), expected, case.tags, own_graders or None])
    return f"{_prefix(case) or 'case'}-{digest[:8]}"


def _prefix(case: Case) -> str:
    variables = case.variables
    keys = sorted(variables, key=lambda key: (key.casefold() not in _PROMPT_VARIABLES, key))
    said = [message.get("content") for message in case.messages if message["role"] == "user"]
    for text in (*reversed(said), *(variables[key] for key in keys)):
        if isinstance(text, str):
            start = _MASKED.sub(" ", mask(text))[: 8 * _PREFIX_LENGTH]
            words = [word[1] for word in map(_WORD.fullmatch, start.split()[:8]) if word]
            slug = re.sub("['’]", "", "-".join(words)).lower()
            if any(map(str.isalpha, slug)):
                cut = slug[: _PREFIX_LENGTH + 1].rpartition("-")[0] or slug[:_PREFIX_LENGTH]
                return slug if len(slug) <= _PREFIX_LENGTH else cut
    return ""
