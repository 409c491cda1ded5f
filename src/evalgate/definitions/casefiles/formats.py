"""Chooses the reader for a case file by its suffix, and names a file that is something else."""

import importlib.util
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TextIO

from evalgate.definitions.casefiles.faults import Fault
from evalgate.definitions.casefiles.streams import open_text
from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import Json
from evalgate.schema.limits import MIB

_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_PACKED = tuple(f"{suffix}.gz" for suffix in _TEXT)
_SUFFIXES = (*_TEXT, ".jsonl.gz", ".xlsx", ".parquet")
_HEAD = 4096
# A JSON or YAML file is parsed whole. From this size on, its cases are counted first.
_LARGE = 8 * MIB
_SAVE_AS = "Save it as .xlsx or as CSV UTF-8."

# How a file starts, the suffixes under which that is right, and what to say under any other.
_SIGNATURES: tuple[tuple[bytes, tuple[str, ...], str], ...] = (
    (
        rb"version https://git-lfs\.github\.com/spec/",
        (),
        "the file is a Git LFS pointer, not the data. Run `git lfs pull`; "
        "in GitHub Actions, give actions/checkout `lfs: true`.",
    ),
    (
        rb"\xd0\xcf\x11\xe0",
        (),
        "the file is an old Excel workbook (.xls), or one encrypted with a password. "
        "Save it without a password, as .xlsx or as CSV UTF-8.",
    ),
    (
        rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis",
        (),
        f"the file is an OpenDocument file (.ods). {_SAVE_AS}",
    ),
    (
        rb"PK\x03\x04",
        (".xlsx",),
        f"the file is a workbook or a zip archive, but its name does not end in .xlsx. {_SAVE_AS}",
    ),
    (rb"PAR1\x15", (".parquet",), "the file is Parquet. End its name in .parquet."),
    (rb"\x1f\x8b", _PACKED, "the file is packed with gzip. Unpack it, or name it as in .jsonl.gz."),
    (
        rb"(?i)\s*<(?:!doctype html|html[ >])",
        (),
        "the file is a web page, not the data. Download the raw file, or export it as CSV UTF-8.",
    ),
)
# After a quote, a fence may be part of a case's text.
_FENCE = re.compile(r'(?:\s*(?:```|~~~)|[^"]*?\n```)[`~]* ?[\w-]*[ \t]*\n')


def read_values(
    file: Path, columns: Collection[str], sheet: str | None = None
) -> Iterator[tuple[int, Json]]:
    """Yield each row's line and value, or raise `Fault`."""
    suffix = _suffix(file)
    try:
        with file.open("rb") as binary:
            head = binary.read(_HEAD)
        _check_kind(head, suffix)
        if sheet is not None and suffix != ".xlsx":
            raise Fault(None, "only an .xlsx workbook has sheets. Leave out sheet=.")
        if not head:
            return
        if suffix == ".xlsx":
            _require_extra("xlsx", "openpyxl")
            from evalgate.definitions.casefiles.workbook import workbook_rows

            yield from workbook_rows(file, columns, sheet)
        elif suffix == ".parquet":
            _require_extra("parquet", "pyarrow")
            from evalgate.definitions.casefiles.parquet import parquet_rows

            yield from parquet_rows(file)
        else:
            packed = suffix in _PACKED
            large = packed or file.stat().st_size > _LARGE
            with open_text(file, packed=packed) as stream:
                yield from _text_rows(stream, suffix.removesuffix(".gz"), columns, large)
    except FileNotFoundError:
        siblings = [p.name for p in file.parent.glob("*") if is_case_file(p)]
        hint = suggestion(file.name, siblings) if siblings else "Check the path."
        if "file:" in file.parts:
            hint = "Write the path without file://."
        raise Fault(None, f"no such file. {hint}") from None
    except OSError as error:
        raise Fault(None, f"cannot be read: {error.strerror}") from None


def _suffix(file: Path) -> str:
    suffix = file.suffix.lower()
    return Path(file.stem).suffix.lower() + suffix if suffix == ".gz" else suffix


def is_case_file(file: Path) -> bool:
    return _suffix(file) in _SUFFIXES + _PACKED


def _check_kind(head: bytes, suffix: str) -> None:
    for start, right, cause in _SIGNATURES:
        if re.match(start, head, re.DOTALL):
            if suffix in right:
                return
            raise Fault(None, cause)
    if suffix not in _SUFFIXES + _PACKED:
        raise Fault(None, f"not a case file. Save it as one of: {', '.join(_SUFFIXES)}.")
    if head and suffix not in _TEXT and not head.startswith(b"PAR1"):
        kind = {".xlsx": "an Excel workbook", ".parquet": "Parquet"}.get(suffix, "packed with gzip")
        raise Fault(
            None,
            f"the file is not {kind}, though its name ends in {suffix}. "
            "Give it the suffix of what it holds, such as .csv or .jsonl.",
        )


def _require_extra(extra: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise Fault(
            None,
            f"reading .{extra} files needs the extra `{extra}`. Install it from your clone of "
            f"evalgate: pip install 'path/to/evalgate[{extra}]'",
        )


def refuse_non_data(stream: TextIO, subject: str) -> None:
    """Refuse text that is in a code fence, or is UTF-16."""
    head = stream.read(_HEAD)
    if fence := _FENCE.match(head):
        raise Fault(
            fence[0].count("\n"),
            f"{subject} inside a Markdown code fence. "
            "Delete the two fence lines and any text outside them.",
        )
    if head[:4].count("\0") > 1:
        raise Fault(1, "the file is not UTF-8, or is not text. Save it again as UTF-8.")
    stream.seek(0)


def _text_rows(
    stream: TextIO, suffix: str, columns: Collection[str], large: bool
) -> Iterator[tuple[int, Json]]:
    refuse_non_data(stream, "the cases are")
    if suffix in (".csv", ".tsv"):
        from evalgate.definitions.casefiles.table import table_rows

        yield from table_rows(stream, columns, tabs=suffix == ".tsv")
    elif suffix in (".yaml", ".yml"):
        from evalgate.definitions.casefiles.yamlfile import check_yaml_count, yaml_rows

        if large:
            check_yaml_count(stream)
            stream.seek(0)
        if (text := stream.read()).strip():
            yield from yaml_rows(text)
    else:
        from evalgate.definitions.casefiles import jsonfile

        if suffix != ".json" or jsonfile.holds_json_lines(stream):
            yield from jsonfile.json_lines_rows(stream)
            return
        if large:
            jsonfile.check_json_count(stream)
        stream.seek(0)
        if (text := stream.read()).strip():
            yield from jsonfile.json_rows(text)
