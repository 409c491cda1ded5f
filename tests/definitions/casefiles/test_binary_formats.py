import datetime
import io
import sys
import zipfile
from decimal import Decimal

import pytest

from evalgate.schema.errors import DefinitionError

HEADER = ["name", "q", "expected"]
ROWS = [["a", "Hi", 42], ["b", "Bye", None]]
CSV = "name,q,expected\na,Hi,42\nb,Bye,\n"


def workbook(rows, change=lambda book, sheet: None):
    """Writes with another library than the one that reads."""
    import xlsxwriter

    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        sheet = book.add_worksheet("Cases")
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        change(book, sheet)
    return data.getvalue()


def rewritten(data, old, new):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(result, "w") as archive:
        parts = {name: source.read(name) for name in source.namelist()}
        assert any(old in part for part in parts.values())
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))
    return result.getvalue()


def archive_of(name, content, compression=zipfile.ZIP_STORED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", compression) as archive:
        archive.writestr(name, content)
    return data.getvalue()


def parquet(columns):
    import pyarrow.parquet

    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), data)
    return data.getvalue()


def changed(change):
    return workbook([HEADER, *ROWS], change)


def contents(cases):
    return [(case.name, case.variables, case.expected) for case in cases]


SAME = {
    "plain": (lambda: workbook([HEADER, *ROWS]), [2, 3]),
    "blank rows and columns": (
        lambda: workbook([[], [None, *HEADER, " "], [None, *ROWS[0]], [" "], [None, *ROWS[1]]]),
        [3, 5],
    ),
    "merged title": (
        lambda: workbook([[], HEADER, *ROWS], lambda _, s: s.merge_range("A1:C1", "Our cases")),
        [3, 4],
    ),
    "empty sheet": (lambda: changed(lambda book, _: book.add_worksheet()), [2, 3]),
    "formula": (lambda: changed(lambda _, s: s.write_formula("C2", "=6*7", None, 42)), [2, 3]),
    "formula that gives no text": (
        lambda: rewritten(
            changed(lambda _, s: s.write_formula("C3", '=""', None, "gone")), b"gone", b""
        ),
        [2, 3],
    ),
    "wrong size": (lambda: rewritten(workbook([HEADER, *ROWS]), b"A1:C3", b"A1:B2"), [2, 3]),
    "styled empty cell": (
        lambda: changed(lambda b, s: s.write_blank("H900", None, b.add_format({"bold": True}))),
        [2, 3],
    ),
}


@pytest.mark.parametrize("kind", SAME)
def test_a_workbook_gives_the_cases_of_its_csv(load, kind):
    make, lines = SAME[kind]
    cases = load("xlsx", make())
    assert contents(cases) == contents(load("csv", CSV))
    assert [case.source.line for case in cases] == lines


MOMENT = datetime.datetime(2026, 1, 2, 9, 30)
CELLS = [
    (42.0, "General", "42"),
    (0.1 + 0.2, "General", "0.3"),
    (1e-7, "General", "0.0000001"),
    (123456789012345, "General", "123456789012345"),
    (True, "General", "TRUE"),
    ("00420", "@", "00420"),
    (420, "00000", "00420"),
    (12.5, "0.00", "12.50"),
    (2.675, "0.00", "2.68"),
    (1.5, "0.0##", "1.5"),
    (0.125, "0.0%", "12.5%"),
    (-1234.5, '"$"#,##0.00', "-$1,234.50"),
    (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
    (5, "#,##0.00\\ [$€-407]", "5.00 €"),
    (5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$5.00"),
    (MOMENT.date(), "mm-dd-yy", "2026-01-02"),
    (MOMENT, "yyyy-mm-dd hh:mm", "2026-01-02 09:30"),
    (MOMENT.time(), "hh:mm:ss", "09:30:00"),
    (1.5, "[h]:mm", "36:00"),
    ("one\r\ntwo ", "General", "one\ntwo "),
]


def test_a_cell_is_the_text_that_it_shows(load):
    def fill(book, sheet):
        for row, (value, pattern, _) in enumerate(CELLS, 1):
            sheet.write(row, 0, value, book.add_format({"num_format": pattern}))

    cases = load("xlsx", workbook([["q"]], fill))
    assert [case.variables["q"] for case in cases] == [text for *_, text in CELLS]


def second_sheet(book, _):
    book.add_worksheet("More").write_column("A1", ["q", "Later"])


def test_a_sheet_is_chosen_by_name(load):
    book = changed(second_sheet)
    assert [case.variables for case in load("xlsx", book, sheet="More")] == [{"q": "Later"}]
    with pytest.raises(DefinitionError, match=r"'Mor', which is not there.*More"):
        load("xlsx", book, sheet="Mor")
    with pytest.raises(DefinitionError, match="Leave out sheet="):
        load("csv", CSV, sheet="More")


def fraction(book, sheet):
    sheet.write("C2", 0.5, book.add_format({"num_format": "# ?/?"}))


ODS = "application/vnd.oasis.opendocument.spreadsheet"
REFUSED = [
    ("xlsx", lambda: workbook([]), ": .*nothing would be checked"),
    ("xlsx", lambda: changed(second_sheet), ': .*several sheets.*"Cases".*"More".*sheet='),
    ("xlsx", lambda: changed(lambda _, s: s.write("C2", "=6*7")), ":2: cell C2 .*no saved result"),
    (
        "xlsx",
        lambda: rewritten(
            changed(lambda _, s: s.write("C3", "=6*7")), b"<v>0</v></c></row>", b"</c></row>"
        ),
        ":3: cell C3 .*no saved result",
    ),
    (
        "xlsx",
        lambda: changed(lambda _, s: s.write_formula("C2", "=1/0", None, "#DIV/0!")),
        ":2: cell C2 holds the error #DIV/0!",
    ),
    ("xlsx", lambda: changed(lambda _, s: s.merge_range("C2:C3", "x")), ":2: .*C2:C3 are merged"),
    ("xlsx", lambda: changed(fraction), ":2: cell C2 .*number format"),
    ("xlsx", lambda: changed(lambda _, s: s.write("E3", "x")), ":3: column 5 .*no name"),
    ("xlsx", lambda: workbook([["q", "q"], [1, 2]]), ":1: .*given twice"),
    ("xlsx", lambda: workbook([HEADER])[:-40], ": .*damaged or cut short"),
    ("xlsx", lambda: archive_of("a.csv", CSV), ": .*not an .xlsx workbook"),
    ("xlsx", lambda: archive_of("mimetype", ODS), ": .*OpenDocument"),
    ("ods", lambda: archive_of("mimetype", ODS), ": .*OpenDocument"),
    ("csv", lambda: workbook([HEADER]), ": the file is a workbook"),
    ("xlsx", lambda: archive_of("a", bytes(80 << 20), zipfile.ZIP_DEFLATED), ": .*unpacks past"),
    (
        "xlsx",
        lambda: rewritten(
            workbook([["q"]]),
            b"</sheetData>",
            b"<row><c><v>1</v></c></row>" * 100_100 + b"</sheetData>",
        ),
        ": .*100,000",
    ),
    ("jsonl", lambda: parquet({"q": ["a"]}), ": the file is Parquet"),
    ("parquet", lambda: parquet({"q": ["a"]})[:-9], ": cannot be read as Parquet"),
    ("parquet", lambda: parquet({"q": [1] * 100_001}), ": .*100,000"),
    ("parquet", lambda: parquet({"q": [None, b"x"]}), ':2: the column "q" holds bytes'),
    ("parquet", lambda: parquet({"q": [[float("nan")]]}), ":1: .*nan is not a number"),
]


@pytest.mark.parametrize(
    ("suffix", "make", "message"), REFUSED, ids=[f"{row[0]}{row[2]}" for row in REFUSED]
)
def test_a_fault_names_file_row_and_cause(load, suffix, make, message):
    with pytest.raises(DefinitionError, match=rf"cases\.{suffix}{message}"):
        load(suffix, make())


def test_parquet_gives_the_cases_of_its_json(load):
    columns = {
        "q": ["Hi", "Bye"],
        "day": [MOMENT.date(), None],
        "price": [Decimal("1.50"), Decimal("2.00")],
        "expected": [{"n": 1, "note": None}, None],
        "expect": [[{"kind": "contains", "value": "x"}], [{"kind": "no_error"}]],
        "__index_level_0__": [7, 9],
    }
    lines = (
        '{"q": "Hi", "day": "2026-01-02", "price": "1.50", "expected": {"n": 1, "note": null}, '
        '"expect": [{"kind": "contains", "value": "x"}]}\n'
        '{"q": "Bye", "day": null, "price": "2.00", "expect": [{"kind": "no_error"}]}'
    )
    cases = load("parquet", parquet(columns))
    assert contents(cases) == contents(load("jsonl", lines))
    assert [case.source.line for case in cases] == [1, 2]


@pytest.mark.parametrize(
    ("extra", "module", "content"),
    [("xlsx", "openpyxl", b"PK\x03\x04"), ("parquet", "pyarrow", b"PAR1")],
)
def test_a_missing_extra_gives_the_install_line(load, monkeypatch, extra, module, content):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DefinitionError, match=rf"pip install .*evalgate\[{extra}\]"):
        load(extra, content)
