"""Reads an output as comparable text or as JSON."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NoReturn

from evalgate.schema.jsonvalue import Json, TooLarge, parse_json, strings_in
from evalgate.schema.limits import MAX_DEPTH
from evalgate.schema.run import Run
from evalgate.schema.typography import plain

_SYMBOL_RUN = re.compile(r"[^\w\x00-\x7f]{30}")
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))++')


class NotJson(Exception):
    """The output is not JSON. The message is a whole finding."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"expected JSON, but the output is not: {cause}")
        self.cause = cause


def comparable(text: str, case_sensitive: bool, *, keep_typography: bool = False) -> str:
    """Normalize text, so that what reads the same compares equal."""
    if not keep_typography:
        text = plain(text)
    if text.isascii():
        return text if case_sensitive else text.lower()
    text = unicodedata.normalize("NFC", _SYMBOL_RUN.sub(_break_marks, text))
    return text if case_sensitive else unicodedata.normalize("NFC", text.casefold())


def _break_marks(run: re.Match[str]) -> str:
    """Break a long run of combining marks, which takes quadratic time to normalize (UAX #15)."""
    only_marks = all(unicodedata.category(symbol)[0] == "M" for symbol in run[0])
    return f"{run[0]}\u034f" if only_marks else run[0]


def readings(text: str) -> Iterator[str]:
    """Yield the text and, if it is JSON, each string inside it unescaped, recursively."""
    yield text
    # With no escape, every string inside is in the text as it stands.
    if "\\" in text and text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            for inner in strings_in(_decode_loosely(text)):
                yield from readings(inner)


def unescaped(text: str) -> str:
    """Write each escape of a JSON text as its character. Other text stays as it is."""
    if next(islice(readings(text), 1, None), None) is None:
        return text
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


# Objects become lists of pairs, so that a key given twice hides no value.
_decode_loosely = json.JSONDecoder(object_pairs_hook=list, parse_int=float, strict=False).decode


def read_json(text: str) -> Json:
    try:
        if text.count("[") + text.count("{") <= MAX_DEPTH:
            return _decode(text)  # The usual case, with a decoder that is built once.
        return parse_json(text, parse_float=float, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        if not text.strip():
            raise NotJson("it is empty") from None
        if text.lstrip().startswith("```"):
            raise NotJson("it is wrapped in a Markdown code fence") from None
        cause = error.msg.removesuffix(" at")
        raise NotJson(f"{cause} at line {error.lineno}, column {error.colno}") from None
    except TooLarge as error:
        raise NotJson(f"it is {error}") from None
    except ValueError:
        raise NotJson("it holds an integer too long to read") from None


def _refuse_constant(name: str) -> NoReturn:
    raise NotJson(f"{name} is not a JSON value")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def exact_text(run: Run) -> str:
    """Give the output's text, or for another value its compact JSON, as JavaScript writes it."""
    if isinstance(run.output, str | None):
        return run.text
    with suppress(ValueError, RecursionError):
        value = json.loads(run.text, parse_float=_whole_if_possible)
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return run.text


def _whole_if_possible(digits: str) -> float:
    return int(value) if (value := float(digits)).is_integer() and abs(value) < 1e21 else value
