"""Turns what a user or a request supplied into graders."""

from collections.abc import Callable, Iterable, Mapping, Set
from itertools import islice
from typing import Any, TypeAlias

from evalgate.graders.arguments import describe, flag, text
from evalgate.graders.base import KINDS, Grader
from evalgate.graders.builders import CODE_ARGUMENTS, OTHER_NAMES, PRESETS, Builder, builders
from evalgate.graders.combining import Combination, read_members
from evalgate.graders.judging.judge import TONE
from evalgate.graders.short_form import expand
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys, suggestion
from evalgate.schema.limits import MAX_GRADERS
from evalgate.schema.text import shorten
from evalgate.schema.thresholds import ThresholdSpec

# Imports what "module:name" names. Only a suite file, which is trusted as code is, has one.
Load: TypeAlias = Callable[[str], object]


def read_grader(item: str | Mapping[str, Any], load: Load | None = None) -> Grader:
    """Build a grader from data: its name, its short form, or its wire form with a `kind`."""
    if isinstance(item, Mapping) and "kind" in item:
        kind, given = item["kind"], {key: item[key] for key in item if key != "kind"}
        _read_soft(given)
        name = "check" if kind == "code" else kind
        builder = builders().get(name) if isinstance(name, str) else None
        if builder and issubclass(builder.grader, Combination):
            given = read_members(given, load)
        if load and builder and ":" in str(given.get(_code_argument(builder, given))):
            return _with_code(builder, given, load)
        return grader_from_wire({"kind": kind, **given})
    builder, given = expand(item)
    _read_soft(given)
    if issubclass(builder.grader, Combination):
        given = read_members(given, load)
    if _code_argument(builder, given):
        return _with_code(builder, given, load)
    return grader_from_wire({"kind": builder.name, **given})


def _read_soft(given: dict[str, Any]) -> None:
    if "soft" in given:
        if "severity" in given:
            raise DefinitionError("'soft' and 'severity' are one argument; drop one", path="soft")
        given["severity"] = "soft" if flag(given.pop("soft"), "soft") else "gate"


def _code_argument(builder: Builder, given: Mapping[str, Any]) -> str:
    """Find the argument that names a function or a class, if one does."""
    if isinstance(given.get("schema"), str) and not given["schema"].lstrip().startswith("{"):
        return "schema"
    key = CODE_ARGUMENTS.get(builder.grader.kind, "")
    return key if key in given else ""


def _with_code(builder: Builder, given: dict[str, Any], load: Load | None) -> Grader:
    """Call the builder as a Python suite would, so that both have one hash."""
    key = _code_argument(builder, given)
    if load is None:
        raise DefinitionError(
            f"{builder.name} names code here, which only a suite may do: cases are data. "
            "Move it to the suite's graders.",
            path=builder.name,
        )
    refuse_unknown_keys(given, builder.keys)
    given = {builder.keys[name].name: value for name, value in given.items()}
    for parameter in builder.parameters:
        if parameter.required and parameter.name not in given:
            raise DefinitionError(f"a {builder.name} grader needs the key {parameter.name!r}")
    severity = _severity(given.pop("severity", None))
    bounds = {bound: given.pop(bound) for bound in ("at_least", "at_most") if bound in given}
    grader = builder.grader(**given | {key: load(text(given[key], key))})
    for bound, value in bounds.items():
        grader = getattr(grader, bound)(value)
    return grader.soft() if severity == "soft" else grader


def _severity(given: object) -> object:
    if given not in (None, "gate", "soft"):
        raise DefinitionError(
            f'severity must be "gate" or "soft"; got {describe(given)}', path="severity"
        )
    return given


def grader_from_wire(wire: Mapping[str, Any]) -> Grader:
    arguments = dict(wire)
    kind = arguments.pop("kind", None)
    severity = arguments.pop("severity", None)
    if not isinstance(kind, str):
        raise DefinitionError(
            'a grader needs a kind, as in {"kind": "contains", "value": "refund"}', path="kind"
        )
    if kind not in KINDS and kind not in OTHER_NAMES:
        hint = suggestion(shorten(kind), [*KINDS, *OTHER_NAMES])
        raise DefinitionError(f"unknown grader kind {shorten(kind)!r}. {hint}", path="kind")
    _severity(severity)
    builder = KINDS[OTHER_NAMES.get(kind, kind)]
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
        arguments["preset"] = PRESETS.get(preset, preset)
    if arguments.get("preset") == "rightTone" and "voice" in arguments:
        arguments["voice"] = TONE + text(arguments["voice"], "voice")
        _rename(arguments, "voice", "criteria")


def as_graders(items: object, where: str, load: Load | None = None) -> tuple[Grader, ...]:
    """Read graders, built or as data. `where` is the argument's name, such as "expect"."""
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
            graders.append(item if isinstance(item, Grader) else _as_grader(item, load))
        except DefinitionError as error:
            raise error.within(f"{where}[{index}]", f"{where}[{index}]") from None
    return tuple(graders)


def _listed(items: object, where: str) -> list[object]:
    if items is None:
        return []
    if isinstance(items, Grader | Mapping) or callable(items):
        return [items]
    if isinstance(items, str) and items in builders():
        return [items]
    # A set's order differs between processes, and the suite's hash would too.
    if isinstance(items, str | bytes | Set) or not isinstance(items, Iterable):
        raise DefinitionError(
            f'{where} must be a list of graders, such as [contains("refund")]; '
            f"got {describe(items)}",
            path=where,
        )
    return list(islice(items, MAX_GRADERS + 1))


def _as_grader(item: object, load: Load | None) -> Grader:
    if isinstance(item, str | Mapping):
        return read_grader(item, load)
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
