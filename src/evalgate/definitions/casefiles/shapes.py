"""Reads the row shapes of other eval tools, and refuses checks that would be taken for data."""

import re
from collections.abc import Collection
from dataclasses import field

from evalgate.graders.base import Grader
from evalgate.graders.builders import builders
from evalgate.graders.parse import read_grader
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import Expected

_PROMPTFOO_COLUMN = re.compile(
    r"__(expected|description|metadata|metric|threshold|prefix|suffix|provideroutput|config)",
    re.IGNORECASE,
)
_ALWAYS_CHECKS = re.compile(r"asserts?|assertions|evaluators|graders|__?expected\d*", re.IGNORECASE)
_GRADED_TURNS_CELL = re.compile(r'(?s)\s*\[(?=.*"message"\s*:)(?=.*"expect(ed)?"\s*:)')
_OFTEN_CHECKS = ("expect", "expects", "assertion", "checks", "expectations")
# Graders whose names are as likely to be those of variables.
_COMMON_WORDS = ("check", "completed", "cost", "label", "latency", "length", "metric", "numeric")
_DATASET_KEYS = {"name", "inputs", "metadata", "expected_output", "evaluators"}
_OUR_KEYS = {"expect", "expected", "tags", "known_failure", "knownFailure"}
_SANDBOX_KEYS = ("sandbox", "files", "setup")
# What openai/evals and Inspect call the right answer.
ANSWER_COLUMNS = ("ideal", "target")


class DatasetRow(dict[str, Json]):
    """A row of a pydantic-evals dataset, with the object that holds the list of rows."""

    dataset: JsonObject


@dataclass(slots=True)
class Shape:
    """What a row says in another tool's words, and the `columns` that are left to read as ours."""

    columns: JsonObject
    inputs: JsonObject = field(default_factory=dict)
    graders: list[Grader] = field(default_factory=list)
    expected: Expected | None = None
    title: str | None = None
    tags: list[str] = field(default_factory=list)

    def has_expected(self, column: str | None) -> bool:
        """Whether it has an expected value. A nested variable counts if an argument names it."""
        cells = self.columns if column == "expected" else self.columns | self.inputs
        wanted = column and column.strip().casefold()
        return self.expected is not None or any(
            key.strip().casefold() == wanted and value not in (None, "")
            for key, value in cells.items()
        )


def in_dataset(row: Json, dataset: JsonObject) -> Json:
    """Give a row the evaluators that are written beside the list of cases."""
    if not (dataset.get("evaluators") or dataset.get("report_evaluators")) or not isinstance(
        row, dict
    ):
        return row
    shared = DatasetRow(row)
    shared.dataset = dataset
    return shared


def read_shape(row: JsonObject, named: Collection[str], expected: str | None) -> Shape:
    """Translate a row. The columns in `named` have been given a role, and are left alone."""
    shape = Shape(row)
    free = {key: value for key, value in row.items() if key not in named}
    if _is_promptfoo(free):
        from evalgate.definitions.casefiles.promptfoo import read_test

        shape.columns = dict(row)
        read_test(shape, free, expected)
    elif isinstance(row, DatasetRow) or _is_pydantic_evals(row, free):
        from evalgate.definitions.casefiles.pydantic_evals import read_case

        shape.columns = dict(row)
        read_case(shape, free, row.dataset if isinstance(row, DatasetRow) else {}, expected)
    return shape


def _is_promptfoo(row: JsonObject) -> bool:
    variables = row.get("vars")
    return (
        isinstance(variables, dict)
        or (isinstance(variables, str) and variables.startswith("file://"))
        or is_list_with(row.get("assert"), "type")
        or any(_PROMPTFOO_COLUMN.match(key) for key in row if key.startswith("__"))
    )


def _is_pydantic_evals(row: JsonObject, free: JsonObject) -> bool:
    if "inputs" not in row:
        return False
    if "expected_output" in free or isinstance(free.get("evaluators"), list):
        return True
    return isinstance(row["inputs"], dict) and row.keys() <= _DATASET_KEYS | _OUR_KEYS


def is_chat_sample(row: JsonObject) -> bool:
    """Whether a row is a conversation and its answer, as openai/evals and Inspect write them."""
    return is_list_with(row.get("input"), "role") and any(key in row for key in ANSWER_COLUMNS)


def refuse_sandbox(row: JsonObject) -> None:
    """Refuse an Inspect sample that counts on a sandbox."""
    if "input" in row and "target" in row:
        for key in _SANDBOX_KEYS:
            if row.get(key) and (key == "sandbox" or not isinstance(row[key], list)):
                raise DefinitionError(
                    f"Inspect's {key!r} prepares a sandbox, and a case file starts none. Do that "
                    "in the suite's around_case, and list the columns to keep in variables=.",
                    path=key,
                )


def refuse_stray_checks(row: JsonObject, claimed: Collection[str | None] = ()) -> None:
    """Refuse assertions under a key that nothing would run, or indented into another value."""
    for key, value in row.items():
        if key in claimed:
            continue
        if key.casefold() != "expect" and _holds_checks(key, value):
            raise DefinitionError(
                f"{key!r} holds checks that would never run. Did you mean 'expect'? It takes "
                'graders, such as [{"contains": "Hi"}]. '
                "If it is a variable, list it in variables=.",
                path=key,
            )
        if row.get("expect", "") is None and key in builders() and key not in _COMMON_WORDS:
            raise DefinitionError(
                f"'expect' is empty, and {key!r} beside it would be a variable. Put it in the "
                "list under 'expect', in YAML on a line that starts with '- '.",
                path=key,
            )
        if isinstance(value, dict):
            refuse_indented_checks(value, key)
            if isinstance(value.get("variables"), dict):
                refuse_indented_checks(value["variables"], "variables")


def refuse_indented_checks(values: JsonObject, parent: str) -> None:
    for key, value in values.items():
        is_data = isinstance(value, str) and not key.startswith("__")
        if key.startswith("expect:") or (
            not is_data and (_holds_checks(key, value) or _are_stray_turns(key, value, parent))
        ):
            raise DefinitionError(
                f"{key!r} is inside {parent!r}, where it is data and would never be checked. "
                "Move it out, to the top level of the case.",
                path=key,
            )


def holds_graded_turns(value: Json) -> bool:
    """Whether a value is a list of turns with checks, which as a variable would never run."""
    if isinstance(value, str):
        return bool(_GRADED_TURNS_CELL.match(value))
    return isinstance(value, list) and any(
        isinstance(turn, dict) and "message" in turn and turn.keys() & {"expect", "expected"}
        for turn in value
    )


def _are_stray_turns(key: str, value: Json, parent: str) -> bool:
    return (parent, key) != ("input", "turns") and holds_graded_turns(value)


def _holds_checks(key: str, value: Json) -> bool:
    if _ALWAYS_CHECKS.fullmatch(key):
        return bool(value) and isinstance(value, str | list | dict)
    if key.casefold() not in _OFTEN_CHECKS:
        return False
    listed = value if isinstance(value, list) else [value]
    return is_list_with(listed, "kind") or any(
        (isinstance(item, dict) and {"type", "value"} <= item.keys()) or _is_short_form(item)
        for item in listed
    )


def _is_short_form(item: Json) -> bool:
    """Whether a value is a grader. A plain word such as "label" may as well be data."""
    if not (isinstance(item, dict) or (isinstance(item, str) and "_" in item)):
        return False
    try:
        read_grader(item)
    except DefinitionError:
        return isinstance(item, dict) and item.keys() == {"check"} and ":" in str(item["check"])
    return True


def is_list_with(value: Json, key: str) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and key in item for item in value)


def no_equivalent(subject: str, remedy: str = "") -> DefinitionError:
    remedy = remedy or "Remove it, and put a grader in the row's 'expect' or in expect="
    return DefinitionError(f"{subject} has no exact equivalent here. {remedy}.")


def require_equal(shape: Shape, value: Json, column: str | None) -> None:
    """Add a check that the output is `value`, which becomes the expected value if there is none."""
    from evalgate.graders.output import matches_expected, regex
    from evalgate.graders.structured import json_field

    if not shape.has_expected(column) and value is not None:
        shape.expected = exactly(value)
        shape.graders.append(matches_expected(case_sensitive=True))
    elif isinstance(value, str):
        shape.graders.append(regex(rf"\A{re.escape(value)}\Z"))
    else:
        shape.graders.append(json_field("$", equals=value))


def exactly(value: Json) -> Expected:
    return Expected(text=value) if isinstance(value, str) else Expected(json=value)
