"""The events that start a flow, and the CEL filters that narrow them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.events import RUN_FINISHED, check_event_name
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import quote, shorten

if TYPE_CHECKING:
    from cel import Program

_EXAMPLE = '"if": "event.data.workflow == \'draft\'"'
_MAX_FILTER_LENGTH = 2_000
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_LIBRARIES = {"google", "optional"}
_BOUND_BY_MACRO = r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)"


@dataclass(frozen=True)
class Trigger:
    event: str
    filter: str | None = None
    _program: "Program | None" = field(init=False, default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_event_name(self.event, sending=False)
        if self.filter is not None:
            object.__setattr__(self, "_program", _compile(self.filter))
        elif self.event == RUN_FINISHED:
            raise DefinitionError(
                "a RUN_FINISHED trigger needs a filter, or it would grade every run, its own too. "
                f"Add one, such as {_EXAMPLE}."
            )

    def matches(self, event: JsonObject) -> bool:
        """`event` has a name and data. A filter that fails on it does not match."""
        if event["name"] != self.event:
            return False
        try:
            return self._program is None or self._program.execute({"event": event}) is True
        except Exception:
            return False


def read_triggers(given: object) -> list[Trigger]:
    if not isinstance(given, list | tuple) or not all(isinstance(t, Mapping) for t in given):
        raise DefinitionError('triggers must be a list, such as [{"event": "ticket.created"}]')
    for trigger in given:
        refuse_unknown_keys(trigger, ("event", "if"))
    return [Trigger(trigger.get("event"), trigger.get("if")) for trigger in given]


def _compile(source: object) -> "Program":
    if not isinstance(source, str) or not source.strip() or len(source) > _MAX_FILTER_LENGTH:
        raise DefinitionError(
            f"a filter is a CEL expression of at most {_MAX_FILTER_LENGTH:,} characters, "
            f"such as {_EXAMPLE}"
        )
    import cel

    try:
        program = cel.compile(source)
    except ValueError as error:
        cause = shorten(str(error).partition("ERROR: <input>:")[2].partition("\n")[0], 120)
        fault: str | None = cause or "it cannot be parsed"
    else:
        fault = _never_matches(program, source)
    if fault:
        raise DefinitionError(
            f"the filter {quote(source)} is not valid CEL: {fault}. Write it like {_EXAMPLE}."
        )
    return program


def _never_matches(program: "Program", source: str) -> str | None:
    """Finds the slips that parse, and would otherwise be silent."""
    known = {"event", *_TYPES, *_LIBRARIES, *re.findall(_BOUND_BY_MACRO, source)}
    for name in program.variables():
        if name not in known:
            return f"{name!r} is not defined; a filter reads event.name and event.data"
    try:
        value = program.execute({"event": {"name": "", "data": {}}})
    except Exception as error:
        # Anything else may come from this event's lack of data.
        undefined = re.match(r"Undefined variable or function: ('\w+')", str(error))
        if undefined:
            return f"there is no function {undefined[1]}"
    else:
        if not isinstance(value, bool):
            return "it must be true or false"
    unquoted = re.sub(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", "", source)
    for name in re.findall(r"(?<![\w.])event\.(\w+)\b(?!\()", unquoted):
        if name not in ("name", "data"):
            return f"an event has a name and data, so write event.data.{name}"
    return None
