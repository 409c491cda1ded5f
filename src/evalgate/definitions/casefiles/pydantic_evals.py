"""Reads a pydantic-evals case: its inputs, and the evaluators that have an exact equivalent."""

from evalgate.definitions.casefiles.shapes import (
    Shape,
    exactly,
    no_equivalent,
    refuse_indented_checks,
    require_equal,
)
from evalgate.graders.output import contains, latency, matches_expected
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import quote, shorten

# Each evaluator's arguments. The first may be given without its name.
_ARGUMENTS = {
    "EqualsExpected": ("evaluation_name",),
    "Equals": ("value", "evaluation_name"),
    "Contains": ("value", "case_sensitive", "as_strings", "evaluation_name"),
    "MaxDuration": ("seconds",),
}
_REMEDIES = {
    "LLMJudge": "For a judge, write {kind: ai, criteria: ...} in 'expect', or use expect=",
    "IsInstance": "Remove it, and pass json_schema(...) or check(fn) in expect=",
}


def read_case(shape: Shape, row: JsonObject, dataset: JsonObject, expected: str | None) -> None:
    """Move what `row` says in pydantic-evals' words out of the shape's columns."""
    if dataset.get("report_evaluators"):
        raise no_equivalent("'report_evaluators'", "Remove it, and use the suite's metrics")
    if isinstance(row.get("inputs"), dict):
        shape.inputs = dict(shape.columns.pop("inputs"))
        refuse_indented_checks(shape.inputs, "inputs")
    for key in row.keys() & {"metadata", "expected_output", "evaluators"}:
        del shape.columns[key]
    if expected and row.get("expected_output") is not None:
        shape.expected = exactly(row["expected_output"])
    has_answer = shape.has_expected(expected) or row.get("expected_output") is not None
    for listed in (dataset.get("evaluators"), row.get("evaluators")):
        if listed and not isinstance(listed, list):
            raise DefinitionError(
                f"'evaluators' must be a list, such as [EqualsExpected]; got {quote(listed, 60)}"
            )
        for evaluator in listed or ():
            name, arguments = _parse(evaluator)
            value, seconds = arguments.get("value"), arguments.get("seconds")
            if name == "EqualsExpected":
                # It passes over a case with no expected output.
                shape.graders += [matches_expected(case_sensitive=True)] if has_answer else []
            elif name == "Equals" and "value" in arguments:
                require_equal(shape, value, expected)
            elif name == "Contains" and isinstance(value, str):
                sensitive = arguments.get("case_sensitive", True)
                shape.graders.append(contains(value, case_sensitive=sensitive))
            elif name == "MaxDuration" and isinstance(seconds, int | float):
                shape.graders.append(latency(seconds * 1000))
            else:
                raise no_equivalent(f"{name!r} in 'evaluators' with {quote(arguments, 60)}")


def _parse(evaluator: Json) -> tuple[str, JsonObject]:
    """Parse `Name`, `{Name: argument}` or `{Name: {argument: value}}`."""
    name = evaluator
    given: Json = {}
    if isinstance(evaluator, dict) and len(evaluator) == 1:
        ((name, given),) = evaluator.items()
    if not isinstance(name, str):
        raise no_equivalent(f"{quote(evaluator, 60)} in 'evaluators'")
    if name not in _ARGUMENTS:
        raise no_equivalent(f"{shorten(name)!r} in 'evaluators'", _REMEDIES.get(name, ""))
    arguments = given if isinstance(given, dict) else {_ARGUMENTS[name][0]: given}
    for key in arguments:
        if key not in _ARGUMENTS[name]:
            raise no_equivalent(f"{name!r} in 'evaluators' with {shorten(key)!r}")
    return name, arguments
