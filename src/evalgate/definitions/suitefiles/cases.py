"""Builds the cases of a YAML suite: those written in it, and those of the files that it names."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalgate.definitions.case import Case
from evalgate.definitions.casefiles.formats import is_case_file
from evalgate.definitions.casefiles.load import RowError, cases_from_rows, load_cases
from evalgate.definitions.casefiles.yamlfile import Node
from evalgate.definitions.fields import camel_case
from evalgate.definitions.filecase import FileCase
from evalgate.definitions.filenames import is_suite_file
from evalgate.definitions.suitefiles.document import (
    at,
    children,
    fault_at,
    fields,
    find,
    listed,
    require_small,
)
from evalgate.definitions.suitefiles.keys import CASE_FILE_KEYS, CASE_KEYS
from evalgate.definitions.suitefiles.misplaced import refuse_misplaced
from evalgate.definitions.suitefiles.references import References
from evalgate.graders.base import Grader
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import quote
from evalgate.targets.unasked import Unasked

_INPUT_KEYS = ("variables", "messages", "turns", "user", "tool_mocks", "checkpoint")


def read_graders(node: Node, references: References, key: str = "expect") -> list[Grader]:
    with at(node):
        return [*as_graders(node.value, key, references.load)]


def read_cases(node: Node, file: Path, references: References) -> list[tuple[Case, Node]]:
    """List the cases in order, each with the entry of `cases` that it comes from."""
    is_one_file = "path" in children(node)
    if isinstance(node.value, dict) and not is_one_file and "load_cases" not in node.value:
        raise fault_at(
            node,
            "cases must be a list, with a dash before each case, or the path of a case file; "
            f"got an object with the keys {quote([*node.value], 80)}",
        )
    entries = listed(node)
    sources = [each if is_one_file else _source(each) for each in entries]
    written = [each for each, source in zip(entries, sources, strict=True) if source is None]
    own = iter(_written_cases(written, file, references))
    return [
        (case, entry)
        for entry, source in zip(entries, sources, strict=True)
        for case in ([next(own)] if source is None else _file_cases(source, file, references))
    ]


def _source(entry: Node) -> Node | None:
    """Find the path or the arguments of a case file, unless the entry is a case."""
    if isinstance(entry.value, str):
        return entry
    own = children(entry)
    if "load_cases" in own:
        return fields(entry, ["load_cases"], " Its arguments go under it.")["load_cases"]
    if not own:
        raise fault_at(
            entry,
            "a case is an object, such as {name: greeting, message: Hi}, or the path of a case "
            f"file; got {quote(entry.value, 60)}",
        )
    path = entry.value.get("path")
    is_path = isinstance(path, str) and is_case_file(Path(path))
    if is_path and own.keys() <= set(CASE_FILE_KEYS):
        raise fault_at(
            entry,
            "this could be a case file, or a case with the variable 'path'. Write "
            "{load_cases: {path: ...}} for the one, or {variables: {path: ...}} for the other.",
        )
    return None


def _file_cases(node: Node, suite_file: Path, references: References) -> Iterator[Case]:
    given = fields(node, CASE_FILE_KEYS) if isinstance(node.value, dict) else {"path": node}
    arguments = {key: each.value for key, each in given.items()}
    if "expect" in given:
        arguments["expect"] = read_graders(given["expect"], references)
    with at(node):
        for file in _files(arguments.pop("path", None), suite_file):
            yield from load_cases(file, **arguments)


def _files(path: object, suite_file: Path) -> list[Path]:
    if not isinstance(path, str) or not path.strip() or "\0" in path:
        raise DefinitionError(f"path must name a case file; got {quote(path, 60)}", path="path")
    folder = suite_file.parent
    file = folder / os.path.expanduser(path)
    if os.path.exists(file) or not glob.has_magic(path):
        return [file]
    matches = (folder / name for name in sorted(glob.glob(path, root_dir=folder, recursive=True)))
    files = [each for each in matches if each.is_file() and not is_suite_file(each.name)]
    if not files:
        raise DefinitionError(
            f"no case file matches {quote(path)}. A path starts at the suite file's folder.",
            path="path",
        )
    return files


def _written_cases(nodes: list[Node], file: Path, references: References) -> list[Case]:
    rows = [(node.line, _row(node, references)) for node in nodes]
    try:
        cases = cases_from_rows(rows, file)
    except RowError as error:
        node = find(nodes[error.index], error.path)
        raise fault_at(node, str(error)) from None
    for case, node in zip(cases, nodes, strict=True):
        if "variables" in node.value and isinstance(case, FileCase):
            # They were written out as the target's input.
            case.unasked = Unasked((), are_columns=False)
    return cases


def _row(node: Node, references: References) -> JsonObject:
    """Give a case as a case file's row."""
    require_small(node)
    refuse_misplaced(node)
    row: JsonObject = _with_graders(node, references)
    if type(row.get("name")) is float:
        row["name"] = children(node)["name"].origin.value
    if "variables" not in row or isinstance(row.get("input"), dict):
        return row
    hint = " Beside `variables`, every variable goes under it."
    names = dict(zip(fields(node, CASE_KEYS, hint), row.values(), strict=True))
    if "message" in names and isinstance(variables := names["variables"] or {}, dict):
        if "message" in variables:
            raise fault_at(node, "'message' is both under 'variables' and beside it. Remove one.")
        names["variables"] = variables | {"message": names["message"]}
    names.pop("message", None)
    given = {camel_case(key): names.pop(key) for key in _INPUT_KEYS if key in names}
    return {camel_case(key): value for key, value in names.items()} | {"input": given}


def _with_graders(node: Node, references: References) -> Any:
    """Copy a case, its input or a turn, with its graders built, since they may name Python."""
    if not isinstance(node.value, dict):
        return node.value
    copy = dict(node.value)
    for key, child in children(node).items():
        if key.casefold() == "expect":
            copy[key] = read_graders(child, references)
        elif key.casefold() == "turns" and isinstance(child.value, list):
            copy[key] = [_with_graders(turn, references) for turn in child.items]
        elif key == "input":
            copy[key] = _with_graders(child, references)
    return copy
