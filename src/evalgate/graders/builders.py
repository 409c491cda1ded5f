"""Lists the graders by their builders' names, with the arguments that a file may give each."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import UnionType
from typing import Annotated, NamedTuple, Union, get_args, get_origin

from evalgate.graders.base import KINDS, Grader, camel_case, snake_case
from evalgate.graders.judging.judge import READY
from evalgate.graders.metrics import Metric

PRESETS = {snake_case(preset): preset for preset in (*READY, "rightTone")}
# The builders whose names are not their kinds.
OTHER_NAMES = {
    "judge": "ai",
    "check": "code",
    "judges.faithfulness": "faithfulness",
    "judges.answer_relevance": "answer_relevance",
    **{f"judges.{name}": "ai" for name in PRESETS},
}
# The arguments that take a function or a class, for which a suite file writes "module:name".
CODE_ARGUMENTS = {"code": "fn", "metric": "fn", "label": "fn", "similarity": "embed"}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


class Parameter(NamedTuple):
    """An argument of a builder. `type` is JSON Schema's name for it, or None for any value."""

    name: str
    type: str | None
    required: bool = False
    # The type of a list's items.
    items: str | None = None


class Builder(NamedTuple):
    name: str
    grader: type[Grader]
    # The argument that a call takes without its name, if there is one.
    first: Parameter | None
    parameters: tuple[Parameter, ...]

    @property
    def keys(self) -> dict[str, Parameter]:
        """Its parameters, under each spelling."""
        return {key: each for each in self.parameters for key in (each.name, camel_case(each.name))}


def builders() -> Mapping[str, Builder]:
    return _builders(tuple(KINDS))


@cache
def _builders(kinds: tuple[str, ...]) -> dict[str, Builder]:
    # A calibration is made by `define_calibration`, and has no builder.
    own = (kind for kind in kinds if kind not in (*OTHER_NAMES.values(), "calibration"))
    names = {kind: kind for kind in own} | OTHER_NAMES
    return {name: _builder(name, KINDS[kind]) for name, kind in sorted(names.items())}


def _builder(name: str, grader: type[Grader]) -> Builder:
    fields = [field for field in grader.wire_fields.values() if field.init]
    positional = [_parameter(field) for field in fields if not field.kw_only]
    named = [_parameter(field) for field in fields if field.kw_only]
    if name.startswith("judges.") and grader.kind == "ai":
        positional = [Parameter("voice", "string", True)] if name == "judges.right_tone" else []
        named = [each for each in named if each.name == "model"]
    parameters = (*positional, *named, *_modifiers(grader))
    return Builder(name, grader, next(iter(positional), None), parameters)


def _modifiers(grader: type[Grader]) -> Iterator[Parameter]:
    """Yield the arguments that stand for a grader's methods."""
    if issubclass(grader, Metric):
        yield from (Parameter("at_least", "number"), Parameter("at_most", "number"))
    elif grader.kind == "ai":
        yield from (Parameter("at_least", "integer"), Parameter("threshold", "integer"))
    yield from (Parameter("soft", "boolean"), Parameter("severity", "string"))


def _parameter(field: dataclasses.Field[object]) -> Parameter:
    required = field.default is dataclasses.MISSING
    if field.name in CODE_ARGUMENTS.values():
        return Parameter(field.name, "string", required)
    annotation = _bare(field.type)
    if get_origin(annotation) in (Sequence, list):
        return Parameter(field.name, "array", required, json_type(get_args(annotation)[0]))
    return Parameter(field.name, json_type(annotation), required)


def _bare(annotation: object) -> object:
    """Drop an annotation's validator, and every member of a union but the first."""
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation = get_args(annotation)[0]
    return annotation


def json_type(annotation: object) -> str | None:
    annotation = _bare(annotation)
    if get_origin(annotation) in (Mapping, dict):
        return "object"
    return _JSON_TYPES.get(annotation) if isinstance(annotation, type) else None
