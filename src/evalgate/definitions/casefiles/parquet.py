"""Reads Parquet with pyarrow. A row's number stands in for its line."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow
from pyarrow.parquet import ParquetFile

from evalgate.definitions.casefiles.faults import TOO_MANY, Fault, not_finite
from evalgate.definitions.casefiles.streams import check_unpacked
from evalgate.schema.jsonvalue import Json
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.text import quote, shorten

_BATCH_ROWS = 64
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
# Parquet gives each object in a column the keys of all the others, with null for a value.
_MIXED_OBJECTS = ("expect", "messages")


def parquet_rows(file: Path) -> Iterator[tuple[int, Json]]:
    try:
        with file.open("rb") as binary:
            for number, row in enumerate(_rows(ParquetFile(binary), file.stat().st_size), 1):
                yield number, {key: _json(value, key, number) for key, value in row.items()}
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise Fault(
            None,
            f"cannot be read as Parquet: {shorten(str(error), 200)} Download or write it again.",
        ) from None


def _rows(table: ParquetFile, size: int) -> Iterator[dict[str, object]]:
    metadata = table.metadata
    if metadata.num_rows > MAX_CASES:
        raise Fault(None, TOO_MANY)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_unpacked(sum(group.total_byte_size for group in groups), size)
    for name, count in Counter(table.schema_arrow.names).items():
        if count > 1:
            raise Fault(None, f"the column {quote(name)} is given twice. Rename one.")
    unpacked = 0
    for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
        # The metadata counts a repeated value once.
        unpacked += batch.nbytes
        check_unpacked(unpacked, size)
        index = list(filter(_PANDAS_INDEX.fullmatch, batch.schema.names))
        yield from batch.drop_columns(index).to_pylist(maps_as_pydicts="strict")


def _json(value: object, column: str, number: int, key: str = "") -> Json:
    """Convert a value that is in `column`, and within that under `key`."""
    if isinstance(value, float) and not math.isfinite(value):
        raise Fault(number, f"in the column {quote(column)}, {not_finite(str(value))}")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_json(item, column, number, key) for item in value]
    if isinstance(value, dict):
        is_mixed = column.casefold() in _MIXED_OBJECTS or key == "expect"
        padded = is_mixed and ("kind" in value or "role" in value)
        return {
            str(name): _json(item, column, number, str(name))
            for name, item in value.items()
            if item is not None or not padded
        }
    if isinstance(value, datetime.date | datetime.time | Decimal | UUID):
        return format(value, "f") if isinstance(value, Decimal) else str(value)
    raise Fault(
        number,
        f"the column {quote(column)} holds {type(value).__name__}, which JSON cannot hold. "
        "Write it as text, or drop the column.",
    )
