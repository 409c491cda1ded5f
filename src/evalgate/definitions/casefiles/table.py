"""Reads CSV and TSV, as spreadsheets save them and people type them."""

import csv
import io
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from evalgate.definitions.casefiles.faults import TOO_LARGE, TOO_MANY, Fault
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_CASES
from evalgate.schema.text import plural, quote

_SEPARATOR_LINE = re.compile(r'"?sep=([^\w"\n])"?[,;\t ]*(?=\n|\Z)', re.IGNORECASE)
_SAMPLE_ROWS = 20
_FIELD_LIMIT_LOCK = threading.Lock()


class _Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


class _Fit(NamedTuple):
    """How well a delimiter suits the file, strongest sign first."""

    named: bool = False
    even: bool = False
    width: int = 0


class _Layout(NamedTuple):
    fit: _Fit
    delimiter: str
    titles: int
    spaced: bool


def table_rows(text: str, columns: Collection[str], *, tabs: bool) -> list[tuple[int, JsonObject]]:
    delimiters = "\t,;" if tabs else ",;\t|"
    if declared := _SEPARATOR_LINE.match(text):
        delimiters, text = declared[1], text[declared.end() :]
    known = {column.strip().casefold() for column in columns}
    stream = io.StringIO(text)
    rows: list[tuple[int, JsonObject]] = []
    with _large_cells():
        usual, *others = (_layout(stream, each, known) for each in delimiters)
        # Commas in a TSV file are text, unless they are what separates known column names.
        rivals = [other for other in others if other.fit.named or not tabs]
        layout = max([usual, *rivals], key=lambda each: each.fit)
        records = islice(_records(stream, layout.delimiter, layout.spaced), layout.titles, None)
        header = next(records, None)
        if header is None:
            return rows
        names = _column_names(header)
        for record in records:
            if len(rows) == MAX_CASES:
                raise Fault(record.line, TOO_MANY)
            rows.append((record.line, _row(record, names, header.line, layout.delimiter)))
    return rows


@contextmanager
def _large_cells() -> Iterator[None]:
    """Raise the csv module's process-wide limit on a cell's size, and then restore it."""
    with _FIELD_LIMIT_LOCK:
        previous = csv.field_size_limit(MAX_CASE_BYTES)
        try:
            yield
        finally:
            csv.field_size_limit(previous)


def _records(stream: io.StringIO, delimiter: str, spaced: bool) -> Iterator[_Record]:
    """Yield the records that are not blank."""
    stream.seek(0)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield _Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise Fault(line, f"{TOO_LARGE}, or a quote is never closed") from None
        raise Fault(
            line,
            "a quoted cell in this row is not closed, or has text after its closing quote. "
            'Put the whole cell in quotes and double those inside it: "say ""hi"" twice".',
        ) from None


def _layout(stream: io.StringIO, delimiter: str, known: set[str]) -> _Layout:
    sample: list[_Record] = []
    # If this is the right delimiter, the fault is reported when the file is read with it.
    with suppress(Fault):
        for record in islice(_records(stream, delimiter, spaced=True), _SAMPLE_ROWS):
            sample.append(record)
    if not sample:
        return _Layout(_Fit(), delimiter, 0, False)
    titles = _count_titles(sample, known)
    header, body = sample[titles], sample[titles + 1 :]
    widths = {len(record.cells) for record in body}
    if header.filled > 1:
        fit = _Fit(_names_a_column(header, known), widths <= {len(header.cells)}, header.filled)
    else:
        # An even table under a lone cell has a title, and must not be read as one column.
        fit = _Fit(False, len(body) > 1 and len(widths) == 1 and widths != {1}, 1)
    # Spaces after delimiters are layout only if the header has them too.
    spaced = False
    with suppress(Fault):
        typed = next(islice(_records(stream, delimiter, spaced=False), titles, None), header)
        spaced = typed.filled > 1 and all(cell[:1] in " " for cell in typed.cells[1:])
    return _Layout(fit, delimiter, titles, spaced)


def _names_a_column(record: _Record, known: set[str]) -> bool:
    return any(cell.strip().casefold() in known for cell in record.cells)


def _count_titles(sample: list[_Record], known: set[str]) -> int:
    """Count the title rows above a header that is wider than them and names a known column."""
    widest = 0
    for index, record in enumerate(sample):
        if _names_a_column(record, known):
            return index if record.filled > widest else 0
        widest = max(widest, record.filled)
    return 0


def _column_names(header: _Record) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    seen: set[str] = set()
    for name in filter(None, names):
        if name in seen:
            raise Fault(header.line, f"the column {quote(name)} is given twice. Rename one.")
        seen.add(name)
    return names


def _row(record: _Record, names: list[str], header_line: int, delimiter: str) -> JsonObject:
    cells, width = record.cells, len(names)
    if len(cells) < width or any(map(str.strip, cells[width:])):
        if len(cells) < width:
            remedy = f"Keep a {delimiter!r} for each empty cell."
        else:
            remedy = (
                f"Put quotes around a cell that holds {delimiter!r}, name every column, "
                "and delete any title above the header."
            )
        raise Fault(
            record.line,
            f"this row has {plural(len(cells), 'cell')}, but the header on line {header_line} "
            f"has {plural(width, 'column')}. {remedy}",
        )
    row = dict(zip(names, cells, strict=False))
    if row.pop("", None) is not None:
        for number, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
            if not name and cell.strip():
                raise Fault(
                    record.line,
                    f"column {number} holds {quote(cell, 40)}, but has no name in the header on "
                    f"line {header_line}. Name the column or delete it.",
                )
    return row
