"""Validates against JSON Schema, fetching nothing. Slow to import, so loaded on first use."""

import datetime
import difflib
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from jsonschema import (
    Draft4Validator,
    Draft7Validator,
    Draft201909Validator,
    Draft202012Validator,
    FormatChecker,
    SchemaError,
    ValidationError,
    validators,
)
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from evalgate.graders.patterns import compile_pattern, is_found
from evalgate.schema.errors import DefinitionError, GraderError
from evalgate.schema.jsonpath import place
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import quote, shorten_middle

_MAX_ERRORS = 50

_DRAFTS = (Draft4Validator, Draft7Validator, Draft201909Validator, Draft202012Validator)
_CHECKING = {keyword for draft in _DRAFTS for keyword in draft.VALIDATORS}
# Real keywords that are spelled much like those.
_OTHERS = {"minContains", "maxContains", "$dynamicAnchor", "$recursiveAnchor"}
_NOTES = {"title", "description", "default", "examples", "definitions"}

# Named one by one: the library's own set depends on which other packages are installed.
_OUTPUT_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
_SCHEMA_FORMATS = FormatChecker([])


@_OUTPUT_FORMATS.checks("date-time", raises=ValueError)
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or bool(datetime.datetime.fromisoformat(value.upper()))


@_OUTPUT_FORMATS.checks("time", raises=ValueError)
def _is_time(value: object) -> bool:
    return not isinstance(value, str) or bool(datetime.time.fromisoformat(value.upper()))


@_OUTPUT_FORMATS.checks("uri")
def _is_uri(value: object) -> bool:
    return not isinstance(value, str) or bool(re.fullmatch(r"[A-Za-z][A-Za-z\d+.-]*:\S*", value))


@_SCHEMA_FORMATS.checks("regex", raises=DefinitionError)
def _is_pattern(value: object) -> bool:
    return not isinstance(value, str) or bool(compile_pattern(value))


class Schema:
    def __init__(self, schema: JsonObject) -> None:
        draft = _draft_of(schema)
        try:
            draft.check_schema(schema, format_checker=_SCHEMA_FORMATS)
        except SchemaError as error:
            raise _invalid(_explain(error)) from None
        root = specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(schema)
        _refuse_dangling_references(root, Registry().resolver_with_root(root))
        _refuse_unknown_keywords(root)
        timed = validators.extend(draft, {"pattern": _timed_pattern})  # type: ignore[no-untyped-call]
        # With `$schema` left in, a reference to the root would go back to the untimed validator.
        body = {key: value for key, value in schema.items() if key != "$schema"}
        # The default registry downloads what it lacks; an empty one does not.
        self._validator = timed(body, registry=Registry(), format_checker=_OUTPUT_FORMATS)

    def violation(self, value: Json) -> str | None:
        try:
            error = best_match(islice(self._validator.iter_errors(value), _MAX_ERRORS))
        except RecursionError:
            raise GraderError(
                "the schema's references went too deep; look for a $ref that leads only to itself"
            ) from None
        return None if error is None else _explain(error)


@lru_cache(maxsize=1024)
def compile_schema(text: str) -> Schema:
    try:
        return Schema(json.loads(text))
    except RecursionError:
        raise _invalid("it is nested too deeply; move parts of it to $defs") from None


def _draft_of(schema: JsonObject) -> Any:
    if "$schema" not in schema:
        return Draft202012Validator
    named = schema["$schema"]
    unknown: Any = None
    draft = validators.validator_for(schema, default=unknown) if isinstance(named, str) else None
    if draft is None:
        raise _invalid(f"$schema {quote(named)} is not a known draft; leave it out for 2020-12")
    return draft


def _refuse_dangling_references(resource: Any, resolver: Any) -> None:
    if not isinstance(resource.contents, dict):
        return
    for keyword in ("$ref", "$dynamicRef"):
        if (reference := resource.contents.get(keyword)) is not None:
            try:
                resolver.lookup(str(reference))
            except (Unresolvable, ValueError):
                raise _invalid(
                    f"{keyword} {quote(reference)} is not in this schema, and nothing is fetched. "
                    'Put it under $defs and refer to it as "#/$defs/name".'
                ) from None
    for child in resource.subresources():
        _refuse_dangling_references(child, resolver.in_subresource(child))


def _refuse_unknown_keywords(root: Any) -> None:
    """Refuse misspelt keywords, which JSON Schema would silently ignore."""
    keys = {key for key in root.contents if not key.startswith("$")} - _NOTES
    pending = [root]
    unknown: set[str] = set()
    while pending:
        resource = pending.pop()
        if isinstance(resource.contents, dict):
            unknown |= resource.contents.keys() - _CHECKING - _OTHERS
            pending += resource.subresources()
    for key in sorted(unknown):
        if not key.startswith("x-") and (near := difflib.get_close_matches(key, _CHECKING, 1, 0.8)):
            raise _invalid(f"{quote(key)} is not a keyword. Did you mean {quote(near[0])}?")
    if keys and _CHECKING.isdisjoint(root.contents):
        raise _invalid(
            f"it has no keyword, only {quote(sorted(keys))}, so any JSON would fit. Write it as "
            '{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}'
        )


def _timed_pattern(
    validator: object, pattern: str, value: Json, schema: Json
) -> Iterator[ValidationError]:
    if isinstance(value, str) and not is_found(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _explain(error: ValidationError | SchemaError) -> str:
    return f"at {place(tuple(error.absolute_path))}, {shorten_middle(error.message, 300)}"


def _invalid(cause: str) -> DefinitionError:
    return DefinitionError(f"invalid schema: {cause}", path="schema")
