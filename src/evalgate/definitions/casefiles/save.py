"""Writes cases into a case file, keeping what else it holds."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from evalgate.definitions.casefiles.faults import located
from evalgate.definitions.casefiles.rows import read_rows
from evalgate.definitions.casefiles.yamlfile import NUMBER
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, canonical, readable


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text_node(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Represent text, also quoting what PyYAML would not but we read as a number: `1e3`."""
    if NUMBER.fullmatch(text) or not text.replace("\n", "").isprintable():
        style = '"'
    elif "\n" in text:
        # A block that ends in blank lines would take in those that follow it in the file.
        style = "|" if text.strip() and not text.endswith("\n\n") else '"'
    else:
        style = None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text_node)


def yaml_with(text: str, replaced: Mapping[int, JsonObject], added: list[JsonObject]) -> str:
    text += "\n" if text and not text.endswith("\n") else ""
    documents = [_cases_in(each) for each in yaml.compose_all(text, Loader=yaml.SafeLoader)]
    if added:
        text = _appended(text, documents, added)
    rows = [row for each in documents for row in _rows_in(each)]
    pieces, done = [], 0
    for index in sorted(replaced):
        start = rows[index].start_mark
        block = _dump(replaced[index], start.column).lstrip(" ")
        pieces += [text[done : start.index], block]
        done = text.index("\n", _end_of(rows[index]) - 1) + 1
    return "".join([*pieces, text[done:]])


def _appended(text: str, documents: list[yaml.Node], added: list[JsonObject]) -> str:
    if not documents:
        return text + _dump(added, 0)
    last = documents[-1]
    end = last.end_mark.index
    if not _rows_in(last):
        line_end = text.index("\n", end) + 1
        head = text[: last.start_mark.index].rstrip(" ") + text[end:line_end]
        return head + _dump(added, 0) + text[line_end:]
    if isinstance(last, yaml.SequenceNode) and not last.flow_style:
        end -= last.end_mark.column
        # The list's own mark is that of its anchor, if it has one; a dash is always in place.
        dash = text.rindex("-", 0, last.value[-1].start_mark.index)
        return text[:end] + _dump(added, dash - text.rfind("\n", 0, dash) - 1) + text[end:]
    return f"{text}---\n{_dump(added, 0)}"


def _cases_in(document: yaml.Node) -> yaml.Node:
    fields = document.value if isinstance(document, yaml.MappingNode) else ()
    return next((value for key, value in fields if key.value == "cases"), document)


def _rows_in(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        return list(node.value)
    return [node] if isinstance(node, yaml.MappingNode) else []


def _end_of(node: yaml.Node) -> int:
    """Find where a node's last value ends: its own mark lies past any comments that follow."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)


def _dump(value: object, indent: int) -> str:
    text = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=sys.maxsize)
    return textwrap.indent(text, " " * indent, lambda line: line != "\n")


_YAML = (".yaml", ".yml")
_WRITABLE = (".json", ".jsonl", ".ndjson", *_YAML)


def check_writable(file: Path) -> None:
    suffix = file.suffix.lower()
    if suffix not in _WRITABLE:
        cause = (
            "a table's cells are flat text, and cannot hold graders, messages, mocks or checkpoints"
            if suffix in (".csv", ".tsv")
            else "the format is chosen by the extension"
        )
        raise located(file, None, f"{cause}. End the name in .yaml, .json or .jsonl.")


def save_rows(
    file: Path,
    present: list[tuple[int, JsonObject]],
    replaced: Mapping[int, JsonObject],
    added: list[JsonObject],
) -> None:
    """Write rows atomically. `present` is what `read_rows` gave; `replaced` is by index in it."""
    suffix = file.suffix.lower()
    rows = [replaced.get(index, row) for index, (_, row) in enumerate(present)] + added
    real = file.resolve()
    staged = real.with_name(f".{os.urandom(6).hex()}{suffix}")
    try:
        text = real.read_text(encoding="utf-8-sig") if real.exists() else ""
        if suffix in _YAML:
            text = yaml_with(text, replaced, added)
        elif suffix == ".json":
            text = _json_with(text, rows)
        else:
            text = _lines_with(text, {present[i][0]: row for i, row in replaced.items()}, added)
        newline = "\r\n" if real.exists() and b"\r\n" in real.read_bytes() else "\n"
        real.parent.mkdir(parents=True, exist_ok=True)
        staged.write_text(text, encoding="utf-8", errors="backslashreplace", newline=newline)
        if not _reads_as(staged, rows):
            raise located(
                file,
                None,
                "nothing was written: the cases would not read back the same, because of this "
                "file's layout or a character that its format cannot hold. "
                "Export to a new .json file.",
            )
        if real.exists():
            shutil.copymode(real, staged)
        staged.replace(real)
    except OSError as error:
        raise located(file, None, f"cannot be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            staged.unlink()


def _json_with(text: str, rows: list[JsonObject]) -> str:
    before = json.loads(text) if text.strip() else []
    document = before | {"cases": rows} if isinstance(before, dict) else rows
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _lines_with(text: str, by_line: Mapping[int, JsonObject], added: list[JsonObject]) -> str:
    lines = text.removesuffix("\n").split("\n") if text else []
    for line, row in by_line.items():
        lines[line - 1] = readable(row)
    return "\n".join([*lines, *map(readable, added), ""])


def _reads_as(file: Path, rows: list[JsonObject]) -> bool:
    try:
        return canonical([row for _, row in read_rows(file)]) == canonical(rows)
    except DefinitionError:
        return False
