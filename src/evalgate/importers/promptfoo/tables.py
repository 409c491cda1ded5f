"""Reads a row of a CSV file or a workbook as a promptfoo test."""

import re

from evalgate.definitions.casefiles.promptfoo import assertion_from_cell
from evalgate.definitions.promptfoo import javascript as js
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import quote

_SPECIAL = "expected|prefix|suffix|description|providerOutput|metric|threshold|metadata|config"
_CONFIG = re.compile(r"__config:__expected([1-9]\d*)?:threshold")


def read_row(row: dict[str, str]) -> JsonObject:
    """Convert a row. A column that only looks like one of promptfoo's becomes an unknown key."""
    test: JsonObject = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    thresholds: dict[int, float] = {}
    for column, cell in row.items():
        word, is_filled = column.removeprefix("__"), bool(cell.strip())
        if column.startswith("__expected"):
            test["assert"] += [assertion_from_cell(cell.strip())] if is_filled else []
        elif column in ("__prefix", "__suffix"):
            test["options"][word] = cell
        elif column in ("__description", "__providerOutput"):
            test |= {word: cell} if cell else {}
        elif column == "__threshold":
            test |= {word: _number(cell, column)} if is_filled else {}
        elif column.startswith("__metadata:"):
            test["metadata"] |= {column.partition(":")[2]: cell} if is_filled else {}
        elif found := _CONFIG.fullmatch(column):
            thresholds |= {int(found[1] or 1): _number(cell, column)} if is_filled else {}
        elif column == "__metric" or not (column or is_filled):
            continue
        elif column.startswith("__") or re.match(f"(?i)_({_SPECIAL})", column):
            test |= {column: cell} if is_filled else {}
        else:
            test["vars"][column] = cell
    for number, assertion in enumerate(test["assert"], 1):
        assertion |= {"threshold": thresholds[number]} if number in thresholds else {}
    return test


def _number(cell: str, column: str) -> float:
    number = js.to_number(cell)
    if number != number:
        raise DefinitionError(f"{column} must be a number such as 0.5; got {quote(cell, 60)}")
    return number
