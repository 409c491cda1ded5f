"""Reads the short form of a grader: its builder's name, with its first argument or a map."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from evalgate.graders import arguments
from evalgate.graders.builders import Builder, Parameter, builders
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.text import shorten

_PROMPTFOO_NAMES = {"llm-rubric": "judge", "is-json": "valid_json", "python": "check"}
_EXAMPLE = "{contains: refund}"
_LISTS = {"contains": "contains_all or contains_any"}


def expand(item: str | Mapping[str, Any]) -> tuple[Builder, dict[str, Any]]:
    """Find the builder that a short form names, and its arguments by their names in Python."""
    if isinstance(item, str):
        builder = _builder_named(item)
        return builder, _complete(builder, {})
    builder = _head(item)
    inner = _arguments(builder, item[builder.name])
    given: dict[str, Any] = {}
    for key, value in (*inner.items(), *((k, v) for k, v in item.items() if k != builder.name)):
        if (parameter := builder.keys.get(key)) is None:
            raise _unknown_argument(builder, key, value, is_inner=key in inner)
        if parameter.name in given:
            raise DefinitionError(f"{builder.name} is given {key!r} twice; drop one", path=key)
        given[parameter.name] = _as_typed(parameter, value)
    return builder, _complete(builder, given)


def is_map_of_arguments(builder: Builder, value: Mapping[str, Any]) -> bool:
    """Whether a map holds a builder's arguments, and is not itself the first of them."""
    first = builder.first
    if first is None or first.type not in (None, "object"):
        return True
    if first.name not in value:
        return False
    # `{value: 3, unit: kg}` is a value for `equals`, and `{value: a, case_sensitve: true}` a slip.
    return first.type == "object" or all(
        key in builder.keys or _nearest(key, builder.keys, 0.85) for key in value
    )


def _builder_named(name: str) -> Builder:
    if name in builders():
        return builders()[name]
    start = re.split(r"[\s:(=]", name, maxsplit=1)[0]
    if (meant := builders().get(start)) and start != name:
        hint = f"Write {_usage(meant)}" + (
            ", with a space after the colon." if ":" in name else "."
        )
    elif nearest := _nearest(name, builders()):
        hint = f"Did you mean {nearest!r}?"
    else:
        hint = 'Name one, as in contains("refund"), or in a file as in ' + _EXAMPLE + "."
    raise DefinitionError(f"{arguments.describe(name)} is not a grader. {hint}")


def _head(item: Mapping[str, Any]) -> Builder:
    """Pick the key that names the grader. `equals` names one, and is `json_field`'s argument."""
    named = [builders()[key] for key in item if key in builders()]
    for builder in named:
        if all(other is builder or other.name in builder.keys for other in named):
            return builder
    if named:
        raise DefinitionError(
            f"{named[0].name} and {named[1].name} are two graders in one item. Make each an item "
            "of the list, in YAML on a line that starts with '- '.",
            path=named[1].name,
        )
    known = {key for builder in builders().values() for key in builder.keys}
    if "type" in item:
        raise DefinitionError(
            f"a grader needs a kind, and has no 'type'. Write its name as the key, as in "
            f"{_EXAMPLE}. `evalgate import promptfoo` converts promptfoo's assertions.",
            path="type",
        )
    for key in (str(key) for key in item if key not in known):
        if _nearest(key, ["kind"]):
            break
        if key.partition(":")[0] in builders():
            _builder_named(key)
        nearest = _nearest(key, builders())
        hint = f"Did you mean {nearest!r}?" if nearest else f"Choose from: {', '.join(builders())}."
        raise DefinitionError(f"unknown grader {shorten(key)!r}. {hint}", path=key)
    raise DefinitionError(
        f'a grader needs a kind, as in {_EXAMPLE} or {{"kind": "contains", "value": "refund"}}',
        path="kind",
    )


def _arguments(builder: Builder, value: object) -> Mapping[str, Any]:
    first = builder.first
    if isinstance(value, Mapping) and is_map_of_arguments(builder, value):
        return value
    if value is None or (value is True and not (first and first.required)):
        return {}
    if first is None:
        remedy = "To leave it out, delete it" if value is False else f"Write {_usage(builder)}"
        raise DefinitionError(
            f"{builder.name} takes no value of its own; got {arguments.describe(value)}. {remedy}.",
            path=builder.name,
        )
    if isinstance(value, list) and first.type == "string":
        remedy = f"Use {_LISTS[builder.name]}, or write" if builder.name in _LISTS else "Write"
        raise DefinitionError(
            f"{builder.name} takes one text, not a list. {remedy} a grader for each. "
            "If the brackets are part of the text, put it in quotes.",
            path=builder.name,
        )
    return {first.name: value}


def _as_typed(parameter: Parameter, value: object) -> object:
    """Read a whole number as text where text is wanted. 1.10 has lost its last digit by now."""
    if parameter.items == "string" and isinstance(value, list):
        return [_as_typed(Parameter(parameter.name, "string"), item) for item in value]
    is_whole = type(value) is int and value.bit_length() <= 64
    return str(value) if parameter.type == "string" and is_whole else value


def _complete(builder: Builder, given: dict[str, Any]) -> dict[str, Any]:
    for parameter in builder.parameters:
        if parameter.required and parameter.name not in given:
            raise DefinitionError(
                f"{builder.name} needs its {parameter.name}, as in {_usage(builder)}. "
                "In YAML, put text that starts with # in quotes.",
                path=builder.name,
            )
    return given


def _unknown_argument(
    builder: Builder, key: object, value: object, *, is_inner: bool
) -> DefinitionError:
    names = [parameter.name for parameter in builder.parameters]
    hint = suggestion(shorten(str(key)), names)
    if value is None:
        hint = "If it is part of a text with a comma or braces, put that text in quotes."
    elif is_inner and builder.first and builder.first.type == "string":
        hint += " If it is part of the text, put that text in quotes."
    return DefinitionError(
        f"{builder.name}: unknown key {shorten(str(key))!r}. {hint}",
        path=f"{builder.name}.{key}" if is_inner else str(key),
    )


def _usage(builder: Builder) -> str:
    required = [each.name for each in builder.parameters if each.required]
    if required:
        rest = "".join(f", {name}: ..." for name in required[1:])
        return f"{{{builder.name}: ...{rest}}}"
    others = [each.name for each in builder.parameters if each.name not in ("name", "severity")]
    if others == ["soft"]:
        return builder.name
    return f"{builder.name}, or a map of its arguments ({', '.join(others)})"


def _nearest(word: object, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    import difflib

    typed = str(word)[:100].lower()
    typed = _PROMPTFOO_NAMES.get(typed, typed)
    return next(iter(difflib.get_close_matches(typed, list(choices), 1, cutoff)), None)
