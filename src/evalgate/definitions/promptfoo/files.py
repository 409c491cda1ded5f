"""Reads the files that a promptfoo configuration names, as promptfoo reads them. Nothing runs."""

import csv
import glob
import io
import os
import re
from pathlib import Path

from evalgate.definitions.casefiles.faults import Fault, located
from evalgate.definitions.casefiles.streams import open_text
from evalgate.definitions.casefiles.table import large_cells
from evalgate.definitions.promptfoo.yamlvalue import yaml_value
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import Json
from evalgate.schema.limits import MAX_REQUEST_BYTES, MIB

SCHEME = "file://"
DATA = (".json", ".yaml", ".yml")
JAVASCRIPT = (".js", ".cjs", ".mjs", ".ts", ".cts", ".mts")
_FUNCTION = re.compile(r"(.+\.(?:py|[cm]?[jt]s|rb|go)):([\w.]+)")


def split_function(reference: str) -> tuple[str, str | None]:
    """Split `file://checks.py:name` into its path and its function, if it names one."""
    path = reference.removeprefix(SCHEME)
    found = _FUNCTION.fullmatch(path)
    return (found[1], found[2]) if found else (path, None)


def is_code(reference: str) -> bool:
    return split_function(reference)[0].endswith((".py", ".rb", ".go", *JAVASCRIPT))


def is_pattern(path: str) -> bool:
    return bool(re.search(r"[*?]|\[.+\]|\{[^{}]*,[^{}]*\}", path))


def find(folder: Path, reference: str) -> list[Path]:
    """List the files that a path or a glob pattern names. There is at least one."""
    written = reference.removeprefix(SCHEME)
    if not is_pattern(written) or os.path.isfile(folder / written):
        return [existing(folder / written)]
    names = {
        n for each in _braces(written) for n in glob.glob(each, root_dir=folder, recursive=True)
    }
    if found := [folder / name for name in sorted(names) if (folder / name).is_file()]:
        return found
    raise located(folder / written, None, "no file matches this pattern. Check the path.")


def _braces(pattern: str) -> list[str]:
    found = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if found is None:
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    return [each for part in found[1].split(",") for each in _braces(before + part + after)]


def existing(path: Path) -> Path:
    try:
        if path.is_file():
            return path
        if path.exists():
            raise located(
                path, None, "this is not a file. Name a file, or a pattern such as *.txt."
            )
        siblings = [each.name for each in path.parent.glob("*")]
    except OSError as error:
        raise located(path, None, f"cannot be read: {error.strerror}") from None
    hint = suggestion(path.name, siblings) if siblings else "Check the path."
    raise located(path, None, f"no such file. {hint}")


def read_text(path: Path) -> str:
    try:
        if existing(path).stat().st_size > MAX_REQUEST_BYTES:
            raise Fault(None, f"the file is past the limit of {MAX_REQUEST_BYTES // MIB} MiB")
        with open_text(path, packed=False) as stream:
            return stream.read()
    except Fault as fault:
        raise located(path, fault.line, fault) from None
    except OSError as error:
        raise located(path, None, f"cannot be read: {error.strerror}") from None


def read_data(path: Path) -> Json:
    """Parse a YAML or JSON file."""
    try:
        return yaml_value(read_text(path))
    except Fault as fault:
        raise located(path, fault.line, fault) from None


def read_table(path: Path) -> list[dict[str, str]]:
    """Read a CSV file. Unlike in a case file, only commas part cells, and spaces are kept."""
    reader = csv.reader(io.StringIO(read_text(path)), strict=True)
    rows = []
    try:
        with large_cells():
            names = [name.strip() for name in next(reader, [])]
            if len({*filter(None, names)}) < len([*filter(None, names)]):
                raise csv.Error("two columns have one name")
            if len(names) == 1 and re.search(r"[;\t]", names[0]):
                raise csv.Error("its cells are parted by semicolons or tabs")
            for cells in filter(None, reader):
                if len(cells) != len(names):
                    if not "".join(cells).strip():
                        continue
                    raise csv.Error(f"the row has {len(cells)} cells, and the header {len(names)}")
                rows.append(dict(zip(names, cells, strict=True)))
    except csv.Error as error:
        remedy = "Part cells with commas, and put double quotes around one that holds a comma."
        raise located(path, reader.line_num, f"not valid CSV: {error}. {remedy}") from None
    return rows


def load(path: Path) -> Json:
    """Read a file as a value: data if it is JSON, YAML or CSV, and otherwise text."""
    if path.suffix in DATA:
        return read_data(path)
    if path.suffix == ".csv":
        return [next(iter(row.values())) if len(row) == 1 else row for row in read_table(path)]
    return read_text(path)


def with_files(value: Json, folder: Path) -> Json:
    """Replace each `file://` text with what it names. Code, and variables, stay as they are."""
    if isinstance(value, dict):
        return {k: v if k == "vars" else with_files(v, folder) for k, v in value.items()}
    if isinstance(value, list):
        return [with_files(item, folder) for item in value]
    if not isinstance(value, str) or not value.startswith(SCHEME) or is_code(value):
        return value
    loaded = [load(path) for path in find(folder, value)]
    if not is_pattern(value):
        return loaded[0]
    return [item for each in loaded for item in (each if isinstance(each, list) else [each])]


def require(value: Json, kind: type, what: str, wanted: str) -> Json:
    """Return the value, an empty one for None, or raise if it is of another kind."""
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise DefinitionError(f"{what} must be {wanted}, not {_KINDS.get(type(value), 'a number')}")
    return value


_KINDS = {dict: "a map", list: "a list", str: "text", bool: "true or false"}
