"""Reads CSV and TSV, as spreadsheets save them and people type them."""

import csv
import re
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple, TextIO

from evalgate.definitions.casefiles.faults import TOO_LARGE, TOO_MANY, Fault
from evalgate.definitions.casefiles.streams import lines
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_CASES
from evalgate.schema.text import plural, quote

_SEPARATOR_LINE = re.compile(r'"?sep=([^\w"\n])"?[,;\t ]*(?=\n|\Z)', re.IGNORECASE)
SAMPLE_ROWS = 20
_FIELD_LIMIT_LOCK = threading.Lock()


class Record(NamedTuple):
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


def table_rows(
    stream: TextIO, columns: Collection[str], *, tabs: bool
) -> list[tuple[int, JsonObject]]:
    delimiters = "\t,;" if tabs else ",;\t|"
    if declared := _SEPARATOR_LINE.match(next(lines(stream), "")):
        delimiters = declared[1]
    known = {column.strip().casefold() for column in columns}
    with large_cells():
        usual, *others = (_layout(stream, each, known) for each in delimiters)
        # Commas in a TSV file are text, unless they are what separates known column names.
        rivals = [other for other in others if other.fit.named or not tabs]
        _, delimiter, titles, spaced = max([usual, *rivals], key=lambda each: each.fit)
        # The rows are counted before any is kept. A fault among them is reported in its turn.
        extra = None
        with suppress(Fault):
            past = islice(_records(stream, delimiter, spaced), titles + 1 + MAX_CASES, None)
            extra = next(past, None)
        if extra:
            raise Fault(extra.line, TOO_MANY)
        records = islice(_records(stream, delimiter, spaced), titles, None)
        header = next(records, None)
        if header is None:
            return []
        names = _column_names(header)
        return [(each.line, _row(each, names, header.line, delimiter)) for each in records]


def grid_rows(
    records: list[Record], columns: Collection[str], merged: Iterable[tuple[int, int, str]]
) -> list[tuple[int, JsonObject]]:
    """Read a sheet's rows. `merged` has the first row, last row and name of each merged range."""
    if not records:
        return []
    known = {column.strip().casefold() for column in columns}
    header, *body = records[_count_titles(records[:SAMPLE_ROWS], known) :]
    for first, last, name in merged:
        if last >= header.line and first <= records[-1].line:
            raise Fault(
                first,
                f"the cells {name} are merged, so only the first holds the value. "
                "Unmerge them and fill in each, or delete them if they are a title or a note.",
            )
    names = _column_names(header)
    rows = []
    for line, cells in body:
        padded = cells + [""] * (len(names) - len(cells))
        unnamed = [""] * (len(padded) - len(names))
        rows.append((line, _named_cells(Record(line, padded), names + unnamed, header.line)))
    return rows


@contextmanager
def large_cells() -> Iterator[None]:
    """Raise the csv module's process-wide limit on a cell's size, and then restore it."""
    with _FIELD_LIMIT_LOCK:
        previous = csv.field_size_limit(MAX_CASE_BYTES)
        try:
            yield
        finally:
            csv.field_size_limit(previous)


def _records(stream: TextIO, delimiter: str, spaced: bool) -> Iterator[Record]:
    """Yield the records that are not blank."""
    texts = (
        "\n" if not index and _SEPARATOR_LINE.match(text) else text
        for index, text in enumerate(lines(stream))
    )
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise Fault(line, f"{TOO_LARGE}, or a quote is never closed") from None
        raise Fault(
            line,
            "a quoted cell in this row is not closed, or has text after its closing quote. "
            'Put the whole cell in quotes and double those inside it: "say ""hi"" twice".',
        ) from None


def _layout(stream: TextIO, delimiter: str, known: set[str]) -> _Layout:
    sample: list[Record] = []
    # If this is the right delimiter, the fault is reported when the file is read with it.
    with suppress(Fault):
        for record in islice(_records(stream, delimiter, spaced=True), SAMPLE_ROWS):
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


def _names_a_column(record: Record, known: set[str]) -> bool:
    return any(cell.strip().casefold() in known for cell in record.cells)


def _count_titles(sample: list[Record], known: set[str]) -> int:
    """Count the title rows above a header that is wider than them and names a known column."""
    widest = 0
    for index, record in enumerate(sample):
        if _names_a_column(record, known):
            return index if record.filled > widest else 0
        widest = max(widest, record.filled)
    return 0


def _column_names(header: Record) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    seen: set[str] = set()
    for name in filter(None, names):
        if name in seen:
            raise Fault(header.line, f"the column {quote(name)} is given twice. Rename one.")
        seen.add(name)
    return names


def _row(record: Record, names: list[str], header_line: int, delimiter: str) -> JsonObject:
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
    return _named_cells(record, names, header_line)


def _named_cells(record: Record, names: list[str], header_line: int) -> JsonObject:
    cells = record.cells
    if (
        len(names) > 1
        and names[-1] in cells[len(names) - 1]
        and all(a == b.strip().lstrip("\ufeff") for a, b in zip(names, cells, strict=False))
    ):
        raise Fault(
            record.line,
            f"this row repeats the header on line {header_line}. Delete it.",
        )
    row: JsonObject = dict(zip(names, cells, strict=False))
    if row.pop("", None) is not None:
        for number, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
            if not name and cell.strip():
                raise Fault(
                    record.line,
                    f"column {number} holds {quote(cell, 40)}, but has no name in the header on "
                    f"line {header_line}. Name the column or delete it, and delete any title above "
                    "the header.",
                )
    return row
