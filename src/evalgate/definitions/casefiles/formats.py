"""Chooses the reader for a case file by its suffix."""

from collections.abc import Collection, Iterable
from pathlib import Path

from evalgate.definitions.casefiles.faults import Fault
from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import Json

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml")


def read_values(file: Path, columns: Collection[str]) -> Iterable[tuple[int, Json]]:
    suffix = file.suffix.lower()
    if suffix not in _SUFFIXES:
        raise Fault(None, f"not a case file. Save it as one of: {', '.join(_SUFFIXES)}.")
    text = _text(file)
    if not text or text.isspace():
        return ()
    if suffix in (".csv", ".tsv"):
        from evalgate.definitions.casefiles.table import table_rows

        return table_rows(text, columns, tabs=suffix == ".tsv")
    if suffix in (".yaml", ".yml"):
        from evalgate.definitions.casefiles.yamlfile import yaml_rows

        return yaml_rows(text)
    from evalgate.definitions.casefiles.jsonfile import json_lines_rows, json_rows

    return json_rows(text) if suffix == ".json" else json_lines_rows(text)


def _text(file: Path) -> str:
    try:
        # Line ends become "\n", so a file gives the same cases however git checked it out.
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Fault(
            error.object.count(b"\n", 0, error.start) + 1,
            'the file is not UTF-8. Save it again as UTF-8 (in Excel: "CSV UTF-8").',
        ) from None
    except FileNotFoundError:
        siblings = [p.name for p in file.parent.glob("*") if p.suffix.lower() in _SUFFIXES]
        hint = suggestion(file.name, siblings) if siblings else "Check the path."
        raise Fault(None, f"no such file. {hint}") from None
    except OSError as error:
        raise Fault(None, f"cannot be read: {error.strerror}") from None
