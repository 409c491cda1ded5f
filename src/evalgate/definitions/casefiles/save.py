"""Adds and replaces rows in a case file, all at once or not at all."""

import io
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evalgate.definitions.casefiles.faults import located
from evalgate.definitions.casefiles.jsonfile import holds_json_lines
from evalgate.definitions.casefiles.rows import read_rows
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, canonical, readable

_YAML = (".yaml", ".yml")
_WRITABLE = (".json", ".jsonl", ".ndjson", *_YAML)


def check_writable(file: Path) -> None:
    suffix = file.suffix.lower()
    if suffix not in _WRITABLE:
        cause = (
            "a table's cells are flat text, and cannot hold graders, messages, mocks or checkpoints"
            if suffix in (".csv", ".tsv", ".xlsx")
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
            from evalgate.definitions.casefiles.yamltext import yaml_with

            text = yaml_with(text, replaced, added)
        elif suffix == ".json" and not holds_json_lines(io.StringIO(text)):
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
