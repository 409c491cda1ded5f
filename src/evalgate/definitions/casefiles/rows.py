"""Reads a case file's rows, each with the line on which it starts."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from evalgate.definitions.casefiles.faults import TOO_MANY, Fault, located
from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.text import quote

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml")


def read_rows(
    file: Path,
    columns: Collection[str] = ("name", "expected", "tags"),
    *,
    allow_empty: bool = False,
) -> Iterator[tuple[int, JsonObject]]:
    """Yields at least one row, unless `allow_empty`, or raises DefinitionError.

    `columns` are names that a table's header may hold; they tell it from a title above it.
    """
    count = 0
    try:
        for count, (line, row) in enumerate(_values(file, columns), 1):
            if count > MAX_CASES:
                raise Fault(line, TOO_MANY)
            if not isinstance(row, dict):
                raise Fault(
                    line,
                    'a case must be an object, such as {"name": "greeting", "message": "Hi"}; '
                    f"got {quote(row, 60)}",
                )
            yield line, row
    except Fault as fault:
        raise located(file, fault.line, fault) from None
    if not count and not allow_empty:
        raise located(file, None, "the file holds no cases, so nothing would be checked. Add one.")


def _values(file: Path, columns: Collection[str]) -> Iterable[tuple[int, Json]]:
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
