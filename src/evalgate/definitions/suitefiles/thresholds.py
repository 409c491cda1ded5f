"""Builds the thresholds of a YAML suite, as in `{pass_rate: {tag: billing}, at_least: 1}`."""

from dataclasses import replace

from evalgate.definitions.casefiles.faults import Fault
from evalgate.definitions.casefiles.yamlfile import Node
from evalgate.definitions.suitefiles.document import at, children, fault_at, fields
from evalgate.definitions.suitefiles.keys import THRESHOLD_KEYS, THRESHOLD_MODIFIERS
from evalgate.definitions.thresholds import Threshold, threshold_from_wire
from evalgate.graders import arguments
from evalgate.graders.base import snake_case
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import quote, shorten

_EXAMPLE = "{pass_rate: {tag: billing}, at_least: 0.9}"
_ARGUMENTS = {*THRESHOLD_MODIFIERS, *(key for keys in THRESHOLD_KEYS.values() for key in keys)}


def read_threshold(node: Node, file: str) -> Threshold:
    with at(node):
        wire = node.value if "measure" in children(node) else _as_wire(node)
        return Threshold(replace(threshold_from_wire(wire).spec, file=file, line=node.line))


def _as_wire(node: Node) -> JsonObject:
    key = _builder_key(node)
    measure, first = snake_case(key), children(node)[key]
    allowed = (*THRESHOLD_KEYS[measure], *THRESHOLD_MODIFIERS)
    beside = fields(node, (measure, *allowed))
    wire = {name: each.value for name, each in beside.items() if name != measure}
    if isinstance(first.value, dict):
        own = {name: each.value for name, each in fields(first, allowed).items()}
    else:
        own = _positional(measure, first)
    for name in own.keys() & wire.keys():
        raise Fault(beside[name].key_line, f"{name!r} is given twice. Remove one.")
    wire |= own
    for name, value in wire.items():
        if value is None and name != "label":
            raise DefinitionError(f"{name} has no value. Give it one, or remove it.", path=name)
    if "soft" in wire:
        severity = "soft" if arguments.flag(wire.pop("soft"), "soft") else "gate"
        if wire.setdefault("severity", severity) != severity:
            raise DefinitionError("soft and severity disagree. Remove one.", path="severity")
    return wire | {"measure": measure}


def _builder_key(node: Node) -> str:
    own = children(node)
    builders = [key for key in own if snake_case(key) in THRESHOLD_KEYS]
    if len(builders) > 1:
        raise fault_at(
            own[builders[1]],
            f"{builders[0]} and {builders[1]} are two thresholds. Start each with a dash.",
        )
    if builders:
        return builders[0]
    for key, child in own.items():
        if snake_case(key) not in _ARGUMENTS:
            hint = suggestion(key, THRESHOLD_KEYS)
            raise fault_at(child, f"unknown threshold {shorten(key)!r}. {hint}")
    raise DefinitionError(
        f"a threshold is a figure and a bound, as in {_EXAMPLE}; got {quote(node.value, 80)}"
    )


def _positional(measure: str, node: Node) -> JsonObject:
    names = [name for name in THRESHOLD_KEYS[measure] if name != "tag"]
    values = node.value if isinstance(node.value, list) else [node.value]
    if node.value is None:
        return {}
    if len(values) > len(names):
        takes = " and ".join(names) or "no argument but a tag"
        example = f"{{{measure}: {{{', '.join(f'{name}: ...' for name in names)}}}, at_least: 0.9}}"
        raise fault_at(
            node, f"{measure} takes {takes}; got {quote(node.value, 60)}. Write {example}."
        )
    return dict(zip(names, values, strict=False))
