"""Text for a terminal or a CI log, where users' and models' words must stay words."""

import os
import re
import sys
import unicodedata
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from itertools import starmap
from typing import TextIO

from evalgate.schema.descriptors import drain, original, write_all
from evalgate.schema.text import one_line, printable

# GitHub obeys `::` after any indent and `##[` anywhere; Azure and TeamCity obey `##word[`.
_CI_COMMAND = re.compile(r"^[^\S\n]*(?=::)|##\w*(?=\[)", re.MULTILINE)
_PLAIN_PUNCTUATION = str.maketrans({"›": ">", "…": "..."})
_COLOURS = {"red": 31, "green": 32, "yellow": 33}


def safe(text: str) -> str:
    """Masked text that holds no escape sequence and no CI workflow command."""
    return _CI_COMMAND.sub(r"\g<0>\\", printable(text))


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    right: Container[int] = (),
    gap: str = "  ",
) -> str:
    """Aligned columns of safe text, one line a row. None is an empty cell.

    The columns in `right` are aligned to the right.
    """
    cells = [
        ["" if cell is None else safe(one_line(str(cell))) for cell in row]
        for row in (headers, *rows)
    ]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - _width(cell))
        return padding + cell if column in right else cell + padding

    return "\n".join(gap.join(starmap(padded, enumerate(row))).rstrip() for row in cells)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if not unicodedata.combining(character)
    )


class Screen:
    """Writes safe lines to a stream. Neither its encoding nor its loss can change the verdict."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = False
        # Python has None for a standard stream that was closed before it started.
        with suppress(AttributeError, OSError, ValueError):
            bypass = self._bypass()
            is_terminal = stream.isatty() if bypass is None else os.isatty(bypass)
            self.is_terminal = is_terminal and os.environ.get("TERM") != "dumb"
        self._coloured = self.is_terminal and not os.environ.get("NO_COLOR")
        self._encoding = getattr(stream, "encoding", None) or "utf-8"

    def encodable(self, text: str) -> str:
        if not self._encoding.lower().startswith("utf"):
            text = text.translate(_PLAIN_PUNCTUATION)
        return text.encode(self._encoding, "backslashreplace").decode(self._encoding)

    def say(self, text: str = "", colour: str | None = None) -> None:
        """Writes `text` and a newline, with its first word in `colour`."""
        text = self.encodable(safe(text))
        if colour and self._coloured:
            word, space, rest = text.partition(" ")
            text = f"\x1b[1;{_COLOURS[colour]}m{word}\x1b[0m{space}{rest}"
        self.write(text)

    def write(self, line: str) -> None:
        """Writes a line unescaped, such as a workflow command whose parts are already safe."""
        text = f"{self.encodable(line)}\n"
        if (bypass := self._bypass()) is not None:
            with suppress(OSError):
                drain()
                write_all(bypass, text.encode(self._encoding))
            return
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError:
            self._discard_output()
        except (AttributeError, ValueError):
            return

    def _bypass(self) -> int | None:
        """Find where the stream really leads, while its descriptor is being masked."""
        for descriptor, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):
            if self.stream is stream and original(descriptor) != descriptor:
                return original(descriptor)
        return None

    def _discard_output(self) -> None:
        """Discards what is left, or Python fails to flush it at exit and exits with 120."""
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self.stream.fileno())
