"""Turns a file's rows into cases: decides what each column is for, and names unnamed rows."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.definitions.case import Case, Source, caller_source, case_from_wire, case_input
from evalgate.definitions.casefiles.conversations import (
    is_blank,
    is_count,
    is_simulated_user,
    read_turns,
    read_user,
    refuse_misplaced_user,
    without_blank_turn,
)
from evalgate.definitions.casefiles.faults import located
from evalgate.definitions.casefiles.grader_columns import (
    GraderColumn,
    column_graders,
    grader_columns,
    read_expect,
)
from evalgate.definitions.casefiles.rows import read_rows
from evalgate.definitions.casefiles.shapes import (
    ANSWER_COLUMNS,
    Shape,
    holds_graded_turns,
    is_chat_sample,
    is_list_with,
    read_shape,
    refuse_sandbox,
    refuse_stray_checks,
)
from evalgate.definitions.expected import expected_from_file
from evalgate.definitions.fields import inside
from evalgate.definitions.filecase import FileCase
from evalgate.graders.base import Grader
from evalgate.graders.builders import builders
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, content_hash, strict_json
from evalgate.schema.run import Expected
from evalgate.schema.secrets import MARKER, mask
from evalgate.schema.text import quote, shorten
from evalgate.targets.unasked import Unasked

# Stands in until the case is valid and can be named after its content.
_UNNAMED = "(no name)"
_ROLES = {"name": "name", "expected": "expected", "messages": None, "turns": "turns", "user": None}
_PROMPT_VARIABLES = ("question", "message", "input", "prompt", "query", "text")
_PREFIX_LENGTH = 32
_MASKED = re.compile(re.escape(MARKER) + r"[^\]]*\]?")
# Words and small numbers only: keys, addresses and account numbers stay out of names.
_WORD = re.compile(r"\W*([^\W\d_]+(?:['’][^\W\d_]+)?|\d{1,4})\W*")
_TYPED_FORMATS = {".json", ".jsonl", ".ndjson", ".yaml", ".yml"}
_REAL_WORDS = ("expert", "except")
_KNOWN_FAILURE = "knownfailure"
# How a column that is filled in for every row says that this one is no known failure.
_NO_MARK = {"", "false", "no", "n", "f", "0", "0.0", "none", "null", "nan", "n/a", "na", "#n/a"}


def load_cases(
    path: str | os.PathLike[str],
    *,
    name: str | None = "name",
    expected: str | None = "expected",
    variables: Mapping[str, str] | None = None,
    messages: str | None = None,
    turns: str | None = "turns",
    user: str | None = None,
    sheet: str | None = None,
    expect: Iterable[Grader | Mapping[str, Any]] = (),
    **unknown: object,
) -> list[Case]:
    """Read the cases in a table, or in a JSON, JSON Lines or YAML file.

    A relative path is relative to the calling file. `name`, `expected`, `messages`, `turns` and
    `user` say which columns hold those, and `variables` maps variables to columns; without it,
    every other column is one. `expect` adds graders to every case, ahead of its own. `sheet` names
    a worksheet.
    """
    roles = {"name": name, "expected": expected, "messages": messages, "turns": turns, "user": user}
    with inside("", "load_cases"):
        refuse_unknown_keys(unknown, (*roles, "variables", "sheet", "expect"))
        if not isinstance(sheet, str | None):
            raise DefinitionError("sheet= must be the name of a worksheet")
        _check_arguments(path, variables, **roles)
        graders = as_graders(expect, "expect")
    file = Path(caller_source().file).parent.joinpath(os.path.expanduser(path)).resolve()
    of_graders = (f"expect:{builder}" for builder in builders())
    wanted = filter(None, (*roles.values(), "tags", *of_graders, *(variables or {}).values()))
    rows = list(read_rows(file, list(wanted), sheet=sheet))
    try:
        return cases_from_rows(rows, file, roles, variables, graders)
    except RowError as error:
        raise located(file, rows[error.index][0], error, error.path) from None
    except DefinitionError as error:
        raise located(file, None, error, error.path) from None


class RowError(DefinitionError):
    """A row is no valid case."""

    def __init__(self, error: DefinitionError, index: int) -> None:
        super().__init__(str(error), path=error.path)
        self.index = index


def cases_from_rows(
    rows: Sequence[tuple[int, JsonObject]],
    file: Path,
    roles: Mapping[str, str | None] = _ROLES,
    variables: Mapping[str, str] | None = None,
    graders: Iterable[Grader] = (),
) -> list[Case]:
    """Build the cases of rows, each given with its line."""
    keys = {key for _, row in rows for key in (*row, *_nested(row))}
    for argument, column in roles.items():
        _require_column(argument, column, keys)
    builder = _CaseBuilder(variables, graders, **roles)
    builder.has_simulated_users = any(
        is_simulated_user(row[key]) for _, row in rows for key in row if _letters(key) == "user"
    )
    builder.is_table = _TYPED_FORMATS.isdisjoint(s.lower() for s in file.suffixes[-2:])
    if any(is_chat_sample(row) for _, row in rows):
        builder.read_as_chat(keys)
    filename = str(file)
    cases: list[Case] = []
    try:
        for line, row in rows:
            cases.append(builder.build(row, filename, line))
    except DefinitionError as error:
        raise RowError(error, len(cases)) from None
    return cases


def _nested(row: JsonObject) -> JsonObject:
    """The variables that other tools keep under one key."""
    values = row.get("vars", row.get("inputs"))
    return values if isinstance(values, dict) else {}


def _check_arguments(path: object, variables: object, **columns: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise DefinitionError(f"needs the path of a file; got a {type(path).__name__}")
    for argument, column in columns.items():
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
    if column is None or column == argument not in ("messages", "user"):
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
    turns: str | None
    user: str | None
    tool_mocks: str | None
    known_failure: str | None
    variables: dict[str, str]
    graders: list[GraderColumn]


class _CaseBuilder:
    def __init__(
        self,
        variables: Mapping[str, str] | None,
        graders: Iterable[Grader],
        *,
        name: str | None,
        expected: str | None,
        messages: str | None,
        turns: str | None,
        user: str | None,
    ) -> None:
        self.name = name
        self.expected = expected
        self.messages = messages
        self.turns = turns
        self.user = user
        self.variables = variables
        self.has_simulated_users = False
        self.is_chat = False
        self.is_table = True
        self.graders = tuple(graders)
        self.mapped = set((variables or {}).values())
        self.layouts: dict[tuple[str, ...], _Columns] = {}
        self.lines: dict[str, int] = {}
        self.copies: Counter[str] = Counter()

    def read_as_chat(self, keys: Collection[str]) -> None:
        """Give the columns the roles that they have in openai/evals and Inspect."""
        if self.variables is None and self.messages is None:
            self.messages = "input"
        self.is_chat = self.messages == "input" or (self.variables or {}).get("messages") == "input"
        if self.is_chat and self.expected == "expected" and not _find_column("expected", keys):
            free = (key for key in ANSWER_COLUMNS if key in keys and key not in self.mapped)
            self.expected = next(free, self.expected)
        if self.is_chat and self.name == "name" and "id" in keys and "name" not in keys:
            self.name = "id"

    def build(self, row: JsonObject, file: str, line: int) -> Case:
        chosen = {self.name, self.expected, self.messages, self.turns, self.user}
        named = self.mapped | {c for c in chosen - {"name", "expected", "turns"} if c}
        shape = read_shape(row, named, self.expected)
        is_wire = isinstance(row.get("input"), dict) and "input" not in self.mapped
        case, own_graders = self.wire_case(shape) if is_wire else self.flat_case(shape, named)
        case.source = Source(file, line)
        if isinstance(own_graders, list):
            own_graders = [g.wire if isinstance(g, Grader) else g for g in own_graders]
        if shape.graders:
            case.expect = (*case.expect, *shape.graders)
            own_graders = [own_graders, *(grader.wire for grader in shape.graders)]
        if case.name is _UNNAMED:
            name = shape.title or _content_name(
                case, own_graders and strict_json(own_graders, "expect")
            )
            self.copies[name] += 1
            case.name = name if self.copies[name] == 1 else f"{name}-{self.copies[name]}"
        if case.name in self.lines:
            raise DefinitionError(
                f"two cases are named {quote(case.name)}; the first is on line "
                f"{self.lines[case.name]}. Rename one, or pass name=None if these are not names."
            )
        self.lines[case.name] = line
        return case

    def wire_case(self, shape: Shape) -> tuple[Case, Json]:
        row = shape.columns
        refuse_stray_checks(row)
        if shape.inputs:
            raise DefinitionError("the case has two inputs. Keep its variables in one of them.")
        wire = dict(row)
        for key, wanted in (("name", self.name), ("expected", self.expected)):
            if column := _find_column(wanted, row):
                wire[key] = wire.pop(column)
        if column := _mark_column(row):
            wire["knownFailure"] = _known_failure(wire.pop(column))
        # This shape is exact, so that an exported name comes back with its spaces.
        if not (isinstance(wire.get("name"), str) and wire["name"].strip()):
            wire["name"] = _name(wire.get("name"))
        wire["tags"] = [*_tags(wire.get("tags")), *shape.tags]
        wire["expect"] = self.with_shared(read_expect(row.get("expect"), "expect"))
        if wire.get("expected") is None:
            wire["expected"] = shape.expected
        read = case_from_wire(wire)
        case = FileCase(read.name)
        for field in Case.__slots__:
            setattr(case, field, getattr(read, field))
        case.unasked = Unasked(case.variables, are_columns=False)
        return case, row.get("expect")

    def flat_case(self, shape: Shape, named: set[str]) -> tuple[Case, Json]:
        # An argument may name a nested variable as it does a column.
        lifted = {_find_column(column, shape.inputs) for column in named if shape.inputs}
        row = shape.columns | {key: shape.inputs[key] for key in lifted if key}
        keys = tuple(row)
        if keys not in self.layouts:
            self.layouts[keys] = self.assign_columns(keys)
        columns = self.layouts[keys]
        roles = (columns.expected, columns.tool_mocks, columns.messages, columns.turns)
        claimed = (*roles, *self.mapped)
        _refuse_misplaced(row, claimed)
        refuse_stray_checks(row, claimed)
        variables = {variable: row[column] for variable, column in columns.variables.items()}
        if self.variables is None:
            refuse_sandbox(row)
            variables |= {key: value for key, value in shape.inputs.items() if key not in lifted}
        messages = _cell(row, columns.messages)
        if self.messages:
            messages = _conversation(messages)
        elif columns.messages and isinstance(row[columns.messages], str | int | float):
            # Not a conversation, so an ordinary column.
            messages = None
            if self.variables is None:
                variables[columns.messages] = row[columns.messages]
        if self.is_chat and not self.messages and "messages" in variables:
            messages = _conversation(variables.pop("messages"))
        if self.is_chat and self.variables is None:
            variables = {key: variables[key] for key in variables if key not in ANSWER_COLUMNS}
        turns, user = self.conversation(row, columns, variables)
        if turns is not None or user is not None:
            variables = without_blank_turn(variables)
        expected = _expected(row, columns.expected, self.is_table)
        own_graders = read_expect(_cell(row, columns.expect), columns.expect)
        in_columns = column_graders(row, columns.graders)
        case = FileCase(
            _name(_cell(row, columns.name)),
            variables=variables,
            messages=messages,
            turns=turns,
            user=user,
            tool_mocks=_tool_mocks(_cell(row, columns.tool_mocks)),
            expected=shape.expected if expected is None else expected,
            expect=(*self.with_shared(own_graders), *in_columns),
            tags=[*_tags(_cell(row, columns.tags)), *shape.tags],
            known_failure=_known_failure(_cell(row, columns.known_failure)),
        )
        case.unasked = Unasked(case.variables if self.variables is None else (), are_columns=True)
        if in_columns:
            own_graders = [own_graders, *(grader.wire for grader in in_columns)]
        return case, own_graders

    def conversation(
        self, row: JsonObject, columns: _Columns, variables: JsonObject
    ) -> tuple[Json, Json]:
        """Read a row's turns and simulated user. Any other `user` is added to `variables`."""
        turns = user = None
        # With variables=, a count is one of the columns that are left out.
        may_count = self.variables is not None and self.turns == "turns"
        if columns.turns and not (may_count and is_count(row[columns.turns])):
            turns = read_turns(row[columns.turns], columns.turns)
        if columns.user:
            value = row[columns.user]
            if self.user or is_simulated_user(value):
                user = read_user(value, columns.user)
            elif self.variables is None and not is_blank(value):
                variables[columns.user] = value
        for key, value in row.items():
            if key != columns.user and key not in self.mapped:
                refuse_misplaced_user(key, value, has_user=bool(user), has_turns=bool(turns))
        return turns, user

    def assign_columns(self, keys: Collection[str]) -> _Columns:
        variables: dict[str, str] = {}
        for variable, wanted in (self.variables or {}).items():
            column = wanted if wanted in keys else _find_column(wanted, keys)
            if column is None:
                raise _missing_column("variables", wanted, keys)
            variables[variable] = column
        name, expected = _find_column(self.name, keys), _find_column(self.expected, keys)
        chosen = _find_column(self.messages, keys)
        user = _find_column(self.user, keys)
        claimed = {name, expected, chosen, user, *variables.values()}
        free = [key for key in keys if key not in claimed]
        tags, expect, messages = (
            _find_column(role, free) for role in ("tags", "expect", "messages")
        )
        messages = chosen or messages
        turns = _find_column(self.turns, free if self.turns == "turns" else keys)
        if self.has_simulated_users and not self.user:
            user = _find_column("user", [key for key in free if key != turns])
        mocks = _find_column("toolMocks", free) or _find_column("tool_mocks", free)
        mark = _mark_column(free)
        rest = [
            key for key in free if key not in (tags, expect, messages, turns, user, mocks, mark)
        ]
        graders = grader_columns(rest)
        rest = [key for key in rest if all(key != column.header for column in graders)]
        for key in rest:
            if meant := _misspelling_of(key, ("expect", "expected", "toolmocks")):
                raise _near_miss(key, meant)
            if _misspelling_of(_letters(key), (_KNOWN_FAILURE,)):
                raise _near_miss(key, "known_failure")
        if self.variables is None:
            variables = {key: key for key in rest}
        return _Columns(
            name, expected, tags, expect, messages, turns, user, mocks, mark, variables, graders
        )

    def with_shared(self, own: Json) -> tuple[Grader, ...]:
        if own is None:
            return self.graders
        return (*self.graders, *as_graders(own, "expect"))


def _cell(row: JsonObject, column: str | None) -> Json:
    """A column's value, or None if it is absent or blank."""
    return None if column is None or is_blank(row[column]) else row[column]


def _expected(row: JsonObject, column: str | None, is_table: bool) -> Json:
    """Read the expected value. Only a table has no other way than a blank to say "none"."""
    value = _cell(row, column) if is_table or column is None else row[column]
    is_sample = column in ANSWER_COLUMNS and "input" in row
    if is_sample and isinstance(value, list) and all(isinstance(item, str) for item in value):
        return Expected(any_of=value) if len(value) > 1 else next(iter(value), None)
    return expected_from_file(value)


def _conversation(value: Json) -> Json:
    """Read messages, which a table holds as JSON text. Other text is one turn of the user's."""
    if not isinstance(value, str):
        return value
    if not re.match(r"\s*\[\s*\{", value):
        return [{"role": "user", "content": value}]
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise DefinitionError(
            'messages must be JSON, such as [{"role": "user", "content": "Hi"}]; '
            f"got {quote(value, 60)}",
            path="input.messages",
        ) from None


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


def _mark_column(keys: Collection[str]) -> str | None:
    """Find the column of known failures, however its two words are joined."""
    found = [key for key in keys if _letters(key) == _KNOWN_FAILURE]
    if len(found) > 1:
        raise DefinitionError(f"{found[0]!r} and {found[1]!r} are the same column. Rename one.")
    return found[0] if found else None


@lru_cache(maxsize=256)
def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key.casefold())


def _known_failure(value: Json) -> Json:
    """Read a reason, which may be a ticket's number or a plain yes. A no or a dash is no mark."""
    if not isinstance(value, str | int | float):
        return value
    text = as_text(value).strip()
    is_mark = text.casefold() not in _NO_MARK and re.search(r"[\w✓✔✅☑]", text)
    return text if is_mark else None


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
    """Refuses mocks, messages, turns and variables under a key where they would be mere data."""
    for key, value in row.items():
        if key in claimed:
            continue
        if holds_graded_turns(value):
            raise DefinitionError(
                f"{shorten(key)!r} holds turns whose checks would never run. Pass "
                f"turns={quote(key)} to load_cases. If it is a variable, list it in variables=.",
                path=key,
            )
        is_list = value.startswith("[") if isinstance(value, str) else isinstance(value, list)
        if is_list and _misspelling_of(key, ("turns",)):
            raise _near_miss(key, "turns")
        if isinstance(value, str):
            continue
        if key == "variables" and isinstance(value, dict):
            raise DefinitionError(
                "'variables' belongs inside \"input\": {...}; or write each one as a key of the row"
            )
        if "mock" in key.casefold() and is_list_with(value, "toolName"):
            raise _near_miss(key, "toolMocks")
        if is_list_with(value, "role") and _misspelling_of(key, ("messages",)):
            raise _near_miss(key, "messages")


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
    opening = [*(turn.message for turn in case.turns[:1]), case.user and case.user.goal]
    for text in (*opening, *reversed(said), *(variables[key] for key in keys)):
        if isinstance(text, str):
            start = _MASKED.sub(" ", mask(text))[: 8 * _PREFIX_LENGTH]
            words = [word[1] for word in map(_WORD.fullmatch, start.split()[:8]) if word]
            slug = re.sub("['’]", "", "-".join(words)).lower()
            if any(map(str.isalpha, slug)):
                cut = slug[: _PREFIX_LENGTH + 1].rpartition("-")[0] or slug[:_PREFIX_LENGTH]
                return slug if len(slug) <= _PREFIX_LENGTH else cut
    return ""
