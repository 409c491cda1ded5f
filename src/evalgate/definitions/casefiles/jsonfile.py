"""Reads JSON and JSON Lines, refusing the repeated keys and NaN that Python's parser allows."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TextIO

from evalgate.definitions.casefiles.faults import (
    NOT_A_LIST,
    ODD_SPACE,
    TOO_DEEP,
    TOO_MANY,
    Fault,
    check_wrapper,
    finite_float,
    look_alike,
    not_finite,
    repeated_key,
)
from evalgate.definitions.casefiles.shapes import in_dataset
from evalgate.definitions.casefiles.streams import MAX_RECORD, lines
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_CASES, MAX_DEPTH, MIB

_TOKEN = re.compile(
    r'(?P<text>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*+:)?'
    r"|(?P<open>[\[{])|(?P<close>[\]}])|(?P<number>NaN|-?Infinity|-?\d[\d.eE+-]*+)"
)
_LOOK_ALIKE = re.compile(rf"{ODD_SPACE}|[“”„‘’]")
_TRAILING_COMMA = re.compile(r",\s*[\]}]")
_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def _object(pairs: list[tuple[str, Json]]) -> JsonObject:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError("repeated key")
    return value


_STRICT = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=finite_float, parse_constant=finite_float
)
_PLAIN = json.JSONDecoder()
_SKIPPING = json.JSONDecoder(parse_int=len)


def holds_json_lines(stream: TextIO) -> bool:
    """Tell whether a .json file is JSON Lines: its first line is one whole case."""
    stream.seek(0)
    if stream.read(1024).lstrip().startswith("["):
        return False
    stream.seek(0)
    filled = (line for line in iter(lambda: stream.readline(MAX_CASE_BYTES), "") if line.strip())
    first = next(filled, "")
    try:
        row = json.loads(first) if first.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return False
    if not row or "cases" in row:
        return False
    # A lone object with lists or objects in it may be a whole data set in another shape.
    return any(filled) or not any(isinstance(value, list | dict) for value in row.values())


def json_lines_rows(stream: TextIO) -> Iterator[tuple[int, Json]]:
    for line, _ in islice(_filled_lines(stream), MAX_CASES, None):
        raise Fault(line, TOO_MANY)
    advice = "Write one whole object on each line, or name the file .json if it is one list."
    for line, record in _filled_lines(stream):
        row = decode(record.removesuffix("\n"), line, advice)
        if isinstance(row, list):
            raise Fault(line, f"a case must be an object, and this line is a list. {advice}")
        yield line, row


def _filled_lines(stream: TextIO) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines(stream), 1) if not line.isspace())


def check_json_count(stream: TextIO) -> None:
    """Refuse too long a list of cases without holding the file. Other faults are left for later."""
    window = _Window(stream)
    with suppress(json.JSONDecodeError, RecursionError):
        if not window.take("{"):
            window.skip_counting()
            return
        while not window.take("}"):
            window.skip_counting()


class _Window:
    """Steps over JSON values, holding little more than one of them."""

    def __init__(self, stream: TextIO) -> None:
        stream.seek(0)
        self.stream, self.text, self.position = stream, "", 0

    def take(self, bracket: str) -> bool:
        self.position = _next_value(self.text, self.position)
        # Reading ahead keeps a number from being cut in two.
        while len(self.text) - self.position < 1024 and self.extend():
            self.position = _next_value(self.text, self.position)
        found = self.text.startswith(bracket, self.position)
        self.position += found
        return found

    def skip_counting(self) -> None:
        if not self.take("["):
            return self.skip()
        for _ in range(MAX_CASES + 1):
            if self.take("]"):
                return None
            self.skip()
        raise Fault(None, TOO_MANY)

    def skip(self) -> None:
        while True:
            try:
                self.position = _SKIPPING.raw_decode(self.text, self.position)[1]
                return
            except json.JSONDecodeError:
                if len(self.text) > MAX_RECORD or not self.extend():
                    raise

    def extend(self) -> bool:
        rest = self.text[self.position :]
        more = self.stream.read(max(len(rest), MIB))
        if more:
            self.text, self.position = rest + more, 0
        return bool(more)


def json_rows(text: str) -> Iterator[tuple[int, Json]]:
    advice = "JSON has double quotes, no comments and no trailing commas."
    starts = _row_starts(text)
    if len(starts) > MAX_CASES:
        raise Fault(None, TOO_MANY)
    rows = decode(text, 1, advice)
    position = _next_value(text, 0)
    wrapper = rows if isinstance(rows, dict) else {}
    if isinstance(rows, dict):
        check_wrapper(rows, _line_at(text, position))
        rows, position = rows["cases"], _start_of_cases(text, position)
    line = _line_at(text, position)
    if not isinstance(rows, list):
        raise Fault(line, NOT_A_LIST)
    for start, row in zip(starts, rows, strict=True):
        line += text.count("\n", position, start)
        position = start
        yield line, in_dataset(row, wrapper)


def _row_starts(text: str) -> list[int]:
    """Find where each row starts, stopping one past the limit so that memory stays small."""
    starts: list[int] = []
    # The list's end stops the parser. So does a fault, which `decode` explains.
    with suppress(ValueError, RecursionError):
        bracket = _next_value(text, 0)
        if text.startswith("{", bracket):
            bracket = _start_of_cases(text, bracket)
        end = bracket + 1
        while text.startswith("[", bracket) and len(starts) <= MAX_CASES:
            start = _next_value(text, end)
            end = _PLAIN.raw_decode(text, start)[1]
            starts.append(start)
    return starts


def decode(text: str, first_line: int, advice: str) -> Json:
    """Parse JSON, or raise a Fault that names the slip and ends with `advice`."""
    try:
        return _STRICT.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        if _LOOK_ALIKE.match(text, error.pos) and error.msg.startswith(("Expecting", "Extra")):
            raise Fault(line, f"not valid JSON: {look_alike(text[error.pos])}") from None
        if error.msg.startswith(("Expecting", "Extra", "Illegal")) and (
            slip := _slip(text, error.pos)
        ):
            advice = slip
        elif error.msg == "Extra data":
            advice = "Write one list of cases, or one object on each line with nothing between."
        raise Fault(
            line,
            f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}. {advice}",
        ) from None
    except (ValueError, RecursionError):
        position, cause = _find_fault(text)
        raise Fault(first_line + text.count("\n", 0, position), cause) from None


def _slip(text: str, position: int) -> str | None:
    """Name the habit from another language that stopped the parser here."""
    if text.startswith(("//", "/*", "#"), position):
        return "JSON has no comments. Delete this one."
    if text.startswith("'", position):
        return "JSON has double quotes, not single ones."
    if text.startswith(("True", "False", "None"), position):
        return "JSON spells these true, false and null."
    # Python points at the comma from 3.13 on, and before that at the bracket.
    at_bracket = text.startswith(("]", "}"), position) and text[:position].rstrip().endswith(",")
    if at_bracket or _TRAILING_COMMA.match(text, position):
        return "JSON has no trailing commas. Delete this one."
    return None


def _find_fault(text: str) -> tuple[int, str]:
    """Locate what the parser refused by scanning again: its hooks are not told the position."""
    keys: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        if token["open"]:
            keys.append(set())
            if len(keys) > MAX_DEPTH:
                return token.start(), TOO_DEEP
        elif token["close"]:
            keys.pop()
        elif token["colon"]:
            key = json.loads(token["text"])
            if key in keys[-1]:
                return token.start(), repeated_key(key)
            keys[-1].add(key)
        elif token["number"]:
            try:
                _STRICT.raw_decode(token["number"])
            except ValueError:
                return token.start(), not_finite(token["number"])
    return 0, TOO_DEEP


def _start_of_cases(text: str, brace: int) -> int:
    end = brace + 1
    while True:
        key, end = _PLAIN.raw_decode(text, _next_value(text, end))
        start = _next_value(text, end)
        if key == "cases":
            return start
        end = _PLAIN.raw_decode(text, start)[1]


def _next_value(text: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(text, position)
    return gap.end() if gap else position


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
