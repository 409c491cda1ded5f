"""Turns what a user or a request supplied into graders."""

from collections.abc import Iterable, Mapping, Set
from itertools import islice
from typing import Any

from evalgate.graders.arguments import describe, text
from evalgate.graders.base import KINDS, Grader, snake_case
from evalgate.graders.judging.judge import READY, TONE
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.limits import MAX_GRADERS
from evalgate.schema.text import shorten
from evalgate.schema.thresholds import ThresholdSpec

_PRESETS = {snake_case(preset): preset for preset in (*READY, "rightTone")}
# The builders whose names are not their kinds.
_BUILDERS = {
    "judge": "ai",
    "check": "code",
    "judges.faithfulness": "faithfulness",
    **{f"judges.{name}": "ai" for name in _PRESETS},
}


def grader_from_wire(wire: Mapping[str, Any]) -> Grader:
    arguments = dict(wire)
    kind = arguments.pop("kind", None)
    severity = arguments.pop("severity", None)
    if not isinstance(kind, str):
        raise DefinitionError(
            'a grader needs a kind, as in {"kind": "contains", "value": "refund"}', path="kind"
        )
    if kind not in KINDS and kind not in _BUILDERS:
        hint = suggestion(shorten(kind), [*KINDS, *_BUILDERS])
        raise DefinitionError(f"unknown grader kind {shorten(kind)!r}. {hint}", path="kind")
    if severity not in (None, "gate", "soft"):
        raise DefinitionError(
            f'severity must be "gate" or "soft"; got {describe(severity)}', path="severity"
        )
    builder = KINDS[_BUILDERS.get(kind, kind)]
    for key, field in builder.wire_fields.items():
        _rename(arguments, field.name, key)
    if builder.kind == "ai":
        _read_judge_names(kind, arguments)
    grader = builder.from_arguments(arguments)
    return grader.soft() if severity == "soft" else grader


def _rename(arguments: dict[str, Any], name: str, key: str) -> None:
    if name != key and name in arguments:
        if key in arguments:
            raise DefinitionError(f"{name!r} and {key!r} are one argument; drop one", path=key)
        arguments[key] = arguments.pop(name)


def _read_judge_names(kind: str, arguments: dict[str, Any]) -> None:
    """Rewrite the names of `judges`, `.at_least` and `voice` as those of the wire form."""
    for name in ("at_least", "atLeast"):
        _rename(arguments, name, "threshold")
    if kind.startswith("judges."):
        if "preset" in arguments:
            raise DefinitionError(f"{kind} names its preset already; drop 'preset'", path="preset")
        arguments["preset"] = kind.removeprefix("judges.")
    if isinstance(preset := arguments.get("preset"), str):
        arguments["preset"] = _PRESETS.get(preset, preset)
    if arguments.get("preset") == "rightTone" and "voice" in arguments:
        arguments["voice"] = TONE + text(arguments["voice"], "voice")
        _rename(arguments, "voice", "criteria")


def as_graders(items: object, where: str) -> tuple[Grader, ...]:
    """Reads graders and wire dicts. `where` is the argument's name, such as "expect"."""
    if type(items) is not list and type(items) is not tuple:
        items = _listed(items, where)
    if not items:
        return ()
    if len(items) > MAX_GRADERS:
        raise DefinitionError(
            f"{where} is past the limit of {MAX_GRADERS} graders a case; split the case", path=where
        )
    graders = []
    for index, item in enumerate(items):
        try:
            graders.append(item if isinstance(item, Grader) else _as_grader(item))
        except DefinitionError as error:
            raise error.within(f"{where}[{index}]", f"{where}[{index}]") from None
    return tuple(graders)


def _listed(items: object, where: str) -> list[object]:
    if items is None:
        return []
    if isinstance(items, Grader | Mapping) or callable(items):
        return [items]
    # A set's order differs between processes, and the suite's hash would too.
    if isinstance(items, str | bytes | Set) or not isinstance(items, Iterable):
        raise DefinitionError(
            f'{where} must be a list of graders, such as [contains("refund")]; '
            f"got {describe(items)}",
            path=where,
        )
    return list(islice(items, MAX_GRADERS + 1))


def _as_grader(item: object) -> Grader:
    if isinstance(item, Mapping):
        return grader_from_wire(item)
    if isinstance(item, type) and issubclass(item, Grader):
        required = "..." if item.wire_fields else ""
        raise DefinitionError(f"{item.__name__} was not called; write {item.__name__}({required})")
    if isinstance(owner := getattr(item, "__self__", None), Grader):
        method = getattr(item, "__name__", "")
        raise DefinitionError(f".{method} was not called; write {owner.label}.{method}()")
    if (ready := getattr(item, "__qualname__", "")).startswith("judges."):
        raise DefinitionError(f"{ready} was not called; write {ready}()")
    if callable(item):
        name = getattr(item, "__name__", type(item).__name__)
        raise DefinitionError(f"{name} is a function, not a grader; write check({name})")
    if isinstance(getattr(item, "spec", None), ThresholdSpec):
        raise DefinitionError(f"{item!r} is a threshold, so it goes in thresholds=[...]")
    if isinstance(item, list | tuple):
        raise DefinitionError("a list is not a grader; unpack it with *")
    raise DefinitionError(
        f'{describe(item)} is not a grader; use a builder, such as contains("refund")'
    )
