"""Reads a case file's rows, each with the line on which it starts."""

from collections.abc import Collection, Iterator
from pathlib import Path

from evalgate.definitions.casefiles.faults import TOO_MANY, Fault, located
from evalgate.definitions.casefiles.formats import read_values
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.text import quote


def read_rows(
    file: Path,
    columns: Collection[str] = ("name", "expected", "tags"),
    *,
    allow_empty: bool = False,
    sheet: str | None = None,
) -> Iterator[tuple[int, JsonObject]]:
    """Yields at least one row, unless `allow_empty`, or raises DefinitionError.

    `columns` are names that a table's header may hold; they tell it from a title above it.
    """
    count = 0
    try:
        for count, (line, row) in enumerate(read_values(file, columns, sheet), 1):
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
