"""Merges a suite's reviewed verdicts into a case file, as a calibration's cases."""

from collections.abc import Sequence
from pathlib import Path

from evalgate.client.backend import Backend
from evalgate.definitions.case import Case, case_from_wire, case_to_wire
from evalgate.definitions.casefiles import load_cases, read_rows
from evalgate.definitions.casefiles.faults import located
from evalgate.definitions.casefiles.save import check_writable, save_rows
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject, canonical, readable, utf8_size
from evalgate.schema.limits import MAX_CASE_BYTES, MIB
from evalgate.schema.text import plural, quote
from evalgate.targets.labelled import OUTPUT

# A case's limit counts its grader too, which the file does not hold.
_MAX_ROW_BYTES = MAX_CASE_BYTES - 32 * 1024
_WARNINGS = {
    "kept": "the file's version differs and was kept: {}. --overwrite takes the reviewed one.",
    "disputed": "reviews of the same run differ, and the latest counts: {}.",
    "large": f"left out, being too near a case's limit of {MAX_CASE_BYTES // MIB} MiB: {{}}.",
}


async def export_reviews(
    backend: Backend, suite_id: str, file: Path, wanted: Sequence[str], *, overwrite: bool
) -> JsonObject:
    check_writable(file)
    judges = _chosen((await backend.call("export_reviews", {"id": suite_id}))["judges"], wanted)
    present = list(read_rows(file, allow_empty=True)) if file.exists() else []
    in_file = _labelled_cases(file) if present else {}
    names: dict[str, list[str]] = {key: [] for key in ("unchanged", *_WARNINGS)}
    rows: dict[str, JsonObject] = {}
    for each in judges:
        names["disputed"] += each["disputed"]
        for row in each["cases"]:
            if rows.get(row["name"], row)["expected"] != row["expected"]:
                names["disputed"].append(row["name"])
            rows[row["name"]] = row
    added: list[JsonObject] = []
    replaced: dict[int, JsonObject] = {}
    for name, row in rows.items():
        if utf8_size(readable(row)) > _MAX_ROW_BYTES:
            names["large"].append(name)
        elif name not in in_file:
            added.append(row)
        elif _content(in_file[name][1]) == _content(case_from_wire(row)):
            names["unchanged"].append(name)
        elif overwrite:
            index, case = in_file[name]
            own = {"tags": list(case.tags), "knownFailure": case.known_failure}
            replaced[index] = row | {key: value for key, value in own.items() if value}
        else:
            names["kept"].append(name)
    warnings = [
        text.format(quote(names[key], 400)) for key, text in _WARNINGS.items() if names[key]
    ]
    if unlabelled := sum(each["unlabelled"] for each in judges):
        warnings.append(
            f"left out {plural(unlabelled, 'review')} of an abstention or a grader error: "
            "agreeing or disagreeing with those says neither pass nor fail."
        )
    if len(names["large"]) == len(rows):
        raise ConfigError(f"nothing was exported: {' '.join(warnings)}")
    if added or replaced:
        save_rows(file, present, replaced, added)
    return {
        "file": str(file),
        "added": [row["name"] for row in added],
        "updated": [row["name"] for row in replaced.values()],
        "unchanged": names["unchanged"],
        "kept": names["kept"],
        "warnings": warnings,
    }


def _chosen(judges: list[JsonObject], wanted: Sequence[str]) -> list[JsonObject]:
    """Pick the judges that were asked for. Labels of different criteria never mix unasked."""
    if not judges:
        raise ConfigError(
            "nothing was exported: none of the suite's verdicts has been reviewed. "
            "`evalgate suites review RUN_ID` lists a run's, and takes `agree` or `disagree`."
        )
    chosen = set()
    for text in wanted or [""]:
        matches = [each["judge"] for each in judges if text.casefold() in each["judge"].casefold()]
        exact = [name for name in matches if name == text or f"({readable(text)})" in name]
        if len(matches := exact or matches) != 1:
            cause = "the reviews are of several judges, and a label holds only for its criteria"
            if text:
                cause = f"{quote(text)} matches {plural(len(matches), 'reviewed judge')}"
            listed = (f"\n  {j['judge']}: {plural(len(j['cases']), 'case')}" for j in judges)
            raise ConfigError(
                f"nothing was exported: {cause}. Give --judge a part of just one of these:"
                + "".join(listed)
            )
        chosen.update(matches)
    return [each for each in judges if each["judge"] in chosen]


def _labelled_cases(file: Path) -> dict[str, tuple[int, Case]]:
    cases = load_cases(file)
    for case in cases:
        if OUTPUT not in case.variables:
            raise located(
                file,
                case.source.line if case.source else None,
                f"nothing was exported: this case has no {OUTPUT!r}, so the file is not a "
                "calibration's. Export to another.",
            )
    return {case.name: (index, case) for index, case in enumerate(cases)}


def _content(case: Case) -> str:
    """Write what a review decides about a case. Its tags and its mark are the user's."""
    return canonical(case_to_wire(case, ()) | {"tags": None, "knownFailure": None})
