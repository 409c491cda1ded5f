"""Writes the JSON Schema of a YAML suite, from the tables and signatures that its reader uses."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

from evalgate.definitions import thresholds
from evalgate.definitions.agent import define_agent
from evalgate.definitions.calibration import define_calibration
from evalgate.definitions.case import Case
from evalgate.definitions.casefiles import load_cases
from evalgate.definitions.simulated_user import simulated_user
from evalgate.definitions.suite import define_eval
from evalgate.definitions.suitefiles.keys import CASE_KEYS, TARGET_KEYS, THRESHOLD_KEYS
from evalgate.definitions.turns import Turn
from evalgate.graders.base import camel_case
from evalgate.graders.builders import OTHER_NAMES, PRESETS, Builder, Parameter, builders, json_type
from evalgate.graders.judging.judge import judges
from evalgate.schema.jsonvalue import JsonObject
from evalgate.targets.command import command_target
from evalgate.targets.http.target import http_target

_TEXT = {"type": "string"}
_NULL = {"type": "null"}
_OBJECT = {"type": "object"}
_NUMBER = {"type": "number"}
_NAME = {"type": ["string", "number"]}
_SEVERITY = {"enum": ["gate", "soft"]}
_CODE = {"type": "string", "pattern": ":", "description": 'Python, as "module:function".'}
# In a flat case any other key is a variable, so only the usual slips can be marked.
_NO_VARIABLES = ["expects", "graders", "assertions", "thresholds", "variants"]


def suite_schema() -> JsonObject:
    """Build the schema, in draft 7, which editors support best. It checks shapes, not meaning."""
    shared = {"name": _NAME, "cases": _ref("cases"), "thresholds": _one_or_more(_ref("threshold"))}
    variant = _record({"model": _TEXT, "variables": _OBJECT})
    suite = _arguments(
        define_eval,
        ["target", "cases"],
        **shared,
        target=_ref("target"),
        graders=_ref("graders"),
        variants={"type": "object", "additionalProperties": _any(variant, _NULL)},
        around_suite=_CODE,
        around_case=_CODE,
    )
    calibration = _arguments(
        define_calibration,
        ["name", "grader", "cases", "thresholds"],
        **shared,
        grader=_ref("graders"),
    )
    aside: JsonObject = {"patternProperties": {r"^(x-|\.|\$schema$)": {}}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "evalgate suite",
        "if": {"type": "object", "required": ["grader"], "not": {"required": ["target"]}},
        "then": calibration | aside,
        "else": suite | aside,
        "definitions": {
            "target": _target(),
            "cases": _cases(),
            "graders": _one_or_more(_ref("grader")),
            "grader": _grader(),
            "threshold": _threshold(),
        },
    }


def _ref(name: str) -> JsonObject:
    return {"$ref": f"#/definitions/{name}"}


def _any(*choices: Mapping[str, Any]) -> JsonObject:
    return {"anyOf": list(choices)}


def _list(item: Mapping[str, Any]) -> JsonObject:
    return {"type": "array", "items": item}


def _one_or_more(item: Mapping[str, Any]) -> JsonObject:
    return {"if": {"type": "array"}, "then": _list(item), "else": item}


def _record(properties: Mapping[str, Any], required: Iterable[str] = ()) -> JsonObject:
    """An object with only these keys, in snake_case or camelCase."""
    required = list(required)
    spelt = {key: each for name, each in properties.items() for key in (name, camel_case(name))}
    record = {"type": "object", "properties": spelt, "additionalProperties": False}
    if plain := [name for name in required if name == camel_case(name)]:
        record["required"] = plain
    if others := [name for name in required if name not in plain]:
        record["allOf"] = [_any({"required": [n]}, {"required": [camel_case(n)]}) for n in others]
    return record


def _arguments(
    function: Callable[..., Any], required: Iterable[str] = (), **own: Mapping[str, Any]
) -> JsonObject:
    return _record(_parameters(function, required, **own), required)


def _parameters(
    function: Callable[..., Any], required: Iterable[str] = (), **own: Mapping[str, Any]
) -> JsonObject:
    """Describe a function's parameters by their annotations, but for those in `own`."""
    described = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            schema = own[name] if name in own else _annotated(parameter.annotation)
            described[name] = schema if name in required or not schema else _any(schema, _NULL)
    return described


def _annotated(annotation: object) -> JsonObject:
    if get_origin(annotation) is Literal:
        return {"enum": list(get_args(annotation))}
    return {"type": name} if (name := json_type(annotation)) else {}


def _summary(documented: object) -> JsonObject:
    return {"description": (inspect.getdoc(documented) or "").partition("\n")[0]}


def _target() -> JsonObject:
    flow = _record(dict.fromkeys(TARGET_KEYS["flow"], _TEXT) | {"steps": _list(_OBJECT)}, ["steps"])
    words = _any(_TEXT, _list({"type": ["string", "number", "boolean"]}))
    kinds = {
        "python": _CODE,
        "flow": _any(_TEXT, flow),
        "agent": _any(_TEXT, _arguments(define_agent, ["model"], tools=_one_or_more(_TEXT))),
        "http": _any(_TEXT, _arguments(http_target, ["url"])),
        "command": _any(words, _arguments(command_target, ["argv"], argv=words)),
    }
    by_keys = {kind: _record({key: {} for key in keys}) for kind, keys in TARGET_KEYS.items()}
    return _record(by_keys | kinds) | {
        "minProperties": 1,
        "maxProperties": 1,
    }


def _cases() -> JsonObject:
    graders = _ref("graders")
    file = _any(_TEXT, _arguments(load_cases, ["path"], expect=graders))
    own = _parameters(
        Case,
        name=_NAME,
        turns=_list(_any(_TEXT, _arguments(Turn, ["message"], expect=graders))),
        user=_any(_TEXT, _arguments(simulated_user, ["goal"])),
        expect=graders,
        tags={},
        known_failure={},
    )
    # Outside `variables`, these two may be ordinary variables.
    flat = {key: own[key] for key in own if key not in ("user", "messages")}
    case = {
        "type": "object",
        "if": {"required": ["variables"]},
        "then": _record({key: own.get(key, {}) for key in CASE_KEYS}),
        "else": _record(flat)
        | {"additionalProperties": True, "propertyNames": {"not": {"enum": _NO_VARIABLES}}},
    }
    from_file = _record({"load_cases": file}, ["load_cases"])
    entry = {"if": _any(_TEXT, {"required": ["load_cases"]}), "then": _any(_TEXT, from_file)}
    return _any(_list(entry | {"else": case}) | {"minItems": 1}, file, from_file)


def _threshold() -> JsonObject:
    bounds = {"at_least": _NUMBER, "at_most": _NUMBER, "severity": _SEVERITY}
    scalar = {"type": ["string", "number", "boolean", "null"]}
    forms = []
    for name, keys in THRESHOLD_KEYS.items():
        builder = getattr(thresholds, name)
        own = _parameters(builder, label=scalar) | bounds
        short = own | {"soft": {"type": "boolean"}}
        first = _one_or_more(scalar) if keys != ("tag",) else _NULL
        value = _any(first, _record(short)) | _summary(builder)
        named = {"class": scalar} if "label" in own else {}
        forms.append(_record({name: value} | short, [name]))
        forms.append(_record({"measure": {"const": name}} | own | named, ["measure"]))
    return _any(*forms)


def _grader() -> JsonObject:
    every = builders().values()
    bare = [each.name for each in every if not any(p.required for p in each.parameters)]
    return _any({"enum": bare}, *map(_short_form, every), *map(_long_form, every))


def _short_form(builder: Builder) -> JsonObject:
    own = {each.name: _argument(each) for each in builder.parameters}
    first = builder.first
    is_required = first is not None and first.required
    values = [_record(own, [first.name] if first and is_required else [])]
    if first:
        values.append(own[first.name] or {"not": _NULL})
    if not is_required:
        values.append({"enum": [None, True]})
    ready = getattr(judges, builder.name.removeprefix("judges."), None)
    summary = _summary(ready if builder.name.startswith("judges.") else builder.grader)
    return _record({builder.name: _any(*values) | summary} | own, [builder.name])


def _long_form(builder: Builder) -> JsonObject:
    own = {each.name: _argument(each) for each in builder.parameters}
    required = [each.name for each in builder.parameters if each.required]
    kinds = [builder.name]
    if builder.name in OTHER_NAMES and builder.name.removeprefix("judges.") not in PRESETS:
        kinds.append(OTHER_NAMES[builder.name])
    if builder.name in ("judge", "check", "metric"):
        # A saved one may have a preset or a name in place of its first argument.
        required = []
    if builder.name == "judge":
        own |= {"preset": _TEXT, "voice": _TEXT}
    return _record({"kind": {"enum": kinds}} | own, ["kind", *required])


def _argument(parameter: Parameter) -> JsonObject:
    if parameter.name == "severity":
        return dict(_SEVERITY)
    if parameter.name in ("grader", "graders"):
        return _ref(parameter.name)
    if parameter.type is None:
        return {}
    types = [parameter.type]
    if parameter.type == "string":
        types.append("integer")
    if parameter.name == "schema":
        types.append("string")
    if not parameter.required and parameter.type != "boolean":
        types.append("null")
    schema: JsonObject = {"type": types}
    if parameter.type == "array":
        schema["items"] = _argument(Parameter("item", parameter.items, required=True))
    return schema
