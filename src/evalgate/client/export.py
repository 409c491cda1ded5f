"""Merges a saved suite's cases into a case file, by name."""

from pathlib import Path

from evalgate.client.backend import Backend
from evalgate.definitions.case import case_from_wire, case_to_wire
from evalgate.definitions.casefiles import load_cases, read_rows
from evalgate.definitions.casefiles.save import check_writable, save_rows
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject, canonical, content_hash
from evalgate.schema.secrets import MARKER, mask_json
from evalgate.schema.text import quote

_FIRST_KEYS = ("name", "tags", "knownFailure", "input", "expected")
_WARNINGS = {
    "disabled": "left out, being disabled: {}. Enable them, or export --all.",
    "enabled": "disabled in the saved suite, but a file's cases always run: {}.",
    "kept": "the file's version differs and was kept: {}. --overwrite takes the saved one.",
    "regraded": "these lack some of the suite's graders, and gain them when loaded into it: {}.",
    "twice": "the repository already defines {}. Keep one of each, or the suite will not load.",
    "masked": f"not the original, since a secret was replaced by {MARKER}NAME]: {{}}.",
}


async def export_cases(
    backend: Backend,
    suite_id: str,
    file: Path,
    *,
    every: bool,
    archived: bool,
    overwrite: bool,
    allow_masked: bool,
) -> JsonObject:
    check_writable(file)
    saved = await backend.call("export_cases", {"id": suite_id, "all": every, "archived": archived})
    present = list(read_rows(file, allow_empty=True)) if file.exists() else []
    in_file = {case.name: (i, case) for i, case in enumerate(load_cases(file) if present else ())}
    names: dict[str, list[str]] = {key: [] for key in ("unchanged", *_WARNINGS)}
    added: list[JsonObject] = []
    replaced: dict[int, JsonObject] = {}
    for entry in saved["cases"]:
        row = _row(mask_json(entry["definition"]))
        name = row["name"]
        if not entry["enabled"] and not every:
            names["disabled"].append(name)
            continue
        if name in in_file:
            index, case = in_file[name]
            wire, new = (mask_json(case_to_wire(c, c.expect)) for c in (case, case_from_wire(row)))
            if canonical(wire) == canonical(new):
                names["unchanged"].append(name)
                continue
            # A row that is as it was last ensured holds nothing that the saved case has not seen.
            as_ensured = wire | {"expect": saved["ensuredGraders"] + wire["expect"]}
            seen = content_hash(as_ensured) == entry["ensuredHash"]
            if not overwrite and not seen:
                names["kept"].append(name)
                continue
            replaced[index] = row
        else:
            added.append(row)
        for warning, applies in (
            ("enabled", not entry["enabled"]),
            ("regraded", entry["lacksSuiteGraders"]),
            ("twice", entry["ensuredHash"] and name not in in_file),
            ("masked", MARKER in canonical(row)),
        ):
            if applies:
                names[warning].append(name)
    if names["masked"] and not allow_masked:
        raise ConfigError(
            f"nothing was exported: a secret was replaced by {MARKER}NAME] in "
            f"{quote(names['masked'], 400)}, so the file would not hold the original. Put a "
            "harmless value there with `evalgate suites edit-case`, or pass --allow-masked."
        )
    if added or replaced:
        save_rows(file, present, replaced, added)
    return {
        "file": str(file),
        "added": [row["name"] for row in added],
        "updated": [row["name"] for row in replaced.values()],
        "unchanged": names["unchanged"],
        "kept": names["kept"],
        "masked": names["masked"],
        "archivedCount": saved["archivedCount"],
        "warnings": [
            text.format(quote(names[key], 400)) for key, text in _WARNINGS.items() if names[key]
        ],
    }


def _row(definition: JsonObject) -> JsonObject:
    """Put the keys in reading order. `input` is always there: it marks the wire form."""
    row: JsonObject = dict.fromkeys(_FIRST_KEYS) | {"input": {}} | definition
    return {key: value for key, value in row.items() if value not in (None, [])}
