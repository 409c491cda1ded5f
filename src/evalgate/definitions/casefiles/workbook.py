"""Reads one sheet of an Excel workbook with openpyxl. A row's number stands in for its line."""

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.reader.workbook import WorkbookParser
from openpyxl.worksheet.cell_range import CellRange

from evalgate.definitions.casefiles.cells import cell_text
from evalgate.definitions.casefiles.faults import TOO_MANY, Fault
from evalgate.definitions.casefiles.streams import check_unpacked
from evalgate.definitions.casefiles.table import SAMPLE_ROWS, Record, grid_rows
from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.text import quote, shorten

_INDEX = "xl/workbook.xml"
_LAST_ROW = 1_048_576
_PAST_THE_LIMIT = MAX_CASES + SAMPLE_ROWS + 1


def workbook_rows(
    file: Path, columns: Collection[str], sheet: str | None
) -> list[tuple[int, JsonObject]]:
    try:
        with file.open("rb") as binary, warnings.catch_warnings():
            # They are about what would be lost on saving, such as a cell's list of choices.
            warnings.filterwarnings("ignore", module="openpyxl")
            with ZipFile(binary) as archive:
                unpacked = sum(part.file_size for part in archive.infolist())
                check_unpacked(unpacked, file.stat().st_size)
                survey = _choose_sheet(archive, sheet)
            if survey is None:
                return []
            survey.check()
            records = list(_records(binary, survey.name))
    except (Fault, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged file.
        raise Fault(
            None,
            f"the workbook is damaged or cut short ({shorten(str(error), 200)}). "
            "Open it in a spreadsheet and save it again as .xlsx.",
        ) from None
    return grid_rows(records, columns, [(m.min_row, m.max_row, m.coord) for m in survey.merged])


class _Survey:
    """What a sheet's XML tells before its text is loaded, and openpyxl's streaming leaves out."""

    def __init__(self, name: str, source: IO[bytes], never_calculated: bool) -> None:
        self.name = name
        self.rows = 0
        self.merged: list[CellRange] = []
        self._uncomputed = ""
        # Programs that cannot calculate leave a formula's result empty, or put 0 there.
        self._placeholders = ("", "0") if never_calculated else ("",)
        self._cell: dict[str, str] = {}
        self._tag = self._value = ""
        self._formula = self._filled = False
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text
        with source:
            while self.rows < _PAST_THE_LIMIT and (chunk := source.read(1 << 16)):
                parser.Parse(chunk)

    def check(self) -> None:
        if self.rows >= _PAST_THE_LIMIT:
            raise Fault(None, TOO_MANY)
        if cell := self._uncomputed:
            raise Fault(
                int(re.sub(r"\D", "", cell) or 0),
                f"cell {cell} holds a formula with no saved result. Open the workbook in a "
                "spreadsheet and save it; if the cell is text, put ' before the =.",
            )

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._tag = name.rpartition(" ")[2]
        if self._tag == "c":
            self._cell, self._value, self._formula = attributes, "", False
        elif self._tag == "f":
            self._formula = True
        elif self._tag == "mergeCell":
            self.merged.append(CellRange(attributes["ref"]))

    def _text(self, text: str) -> None:
        if self._tag in ("v", "t"):
            self._value, self._filled = text, True

    def _end(self, name: str) -> None:
        self._tag = ""
        tag = name.rpartition(" ")[2]
        if tag == "row":
            self.rows += self._filled
            self._filled = False
        elif self._formula and tag == "c" and self._lacks_result():
            self._uncomputed = self._uncomputed or self._cell.get("r", "?")
            self._filled = True

    def _lacks_result(self) -> bool:
        return self._cell.get("t") != "str" and self._value in self._placeholders


def _choose_sheet(archive: ZipFile, wanted: str | None) -> _Survey | None:
    if _INDEX not in archive.namelist():
        raise Fault(
            None,
            "the file is a zip archive, but not an .xlsx workbook; it may be .ods, .xlsb or "
            ".numbers. Export it as .xlsx or as CSV UTF-8.",
        )
    index = WorkbookParser(archive, _INDEX, keep_links=False)
    index.parse()
    parts = {sheet.name: link.target for sheet, link in index.find_sheets()}
    if not parts:
        raise Fault(
            None, 'no sheet can be read. Save it as "Excel Workbook", not "Strict Open XML".'
        )
    if wanted is not None and wanted not in parts:
        hint = suggestion(str(wanted), parts)
        raise Fault(None, f"sheet= names the sheet {wanted!r}, which is not there. {hint}")
    never_calculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(_INDEX)))
    surveys = (
        _Survey(name, archive.open(part), never_calculated)
        for name, part in parts.items()
        if wanted in (None, name)
    )
    filled = [survey for survey in surveys if survey.rows]
    if len(filled) > 1:
        raise Fault(
            None,
            f"the workbook has data on several sheets: {quote([each.name for each in filled])}. "
            "Name one with load_cases(..., sheet=...), or delete the others.",
        )
    return filled[0] if filled else None


def _records(binary: IO[bytes], name: str) -> Iterator[Record]:
    with closing(load_workbook(binary, read_only=True, data_only=True, keep_links=False)) as book:
        sheet: Any = book[name]
        # Some programs state a wrong size, and the rows past it would be dropped.
        sheet.reset_dimensions()
        for line, cells in enumerate(sheet.iter_rows(), 1):
            if line > _LAST_ROW:
                raise ValueError(f"a row is numbered past {_LAST_ROW:,}")
            texts = ["" if cell.value is None else _text(cell) for cell in cells]
            while texts and not texts[-1]:
                texts.pop()
            if any(map(str.strip, texts)):
                yield Record(line, texts)


def _text(cell: Any) -> str:
    if cell.data_type == "e":
        raise Fault(
            cell.row, f"cell {cell.coordinate} holds the error {cell.value}. Correct or clear it."
        )
    text = cell_text(cell.value, cell.number_format or "")
    if text is None:
        raise Fault(
            cell.row,
            f"cell {cell.coordinate} shows {cell.value} in the number format "
            f"{quote(cell.number_format)}, which is not supported. "
            "Format it as Text and type it again, or save the sheet as CSV UTF-8.",
        )
    return text
