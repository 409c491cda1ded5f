"""Makes a case's input from a production trace, in the shape of the suite's own cases."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection

from evalgate.schema.captured import user_turn
from evalgate.schema.conversation import content_text
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.store import cases
from evalgate.store.lifecycle import StoredRun
from evalgate.store.runs import TRACE
from evalgate.store.suites import SuiteRow

_EXAMPLES = 50
# The service adds its own, and a copy of today's would hide a change to it.
_INSTRUCTIONS = ("system", "developer")


class Input(NamedTuple):
    given: JsonObject
    # Variables that the suite's cases all have, and the trace does not give.
    missing: list[str]


def serves_mocks(suite: SuiteRow, run: StoredRun) -> bool:
    """Whether the suite's target can be given mocks. Unless it says, a traced service cannot."""
    if suite.parameters is None:
        return not (suite.external and run.trigger_kind == TRACE)
    return suite.parameters.get("servesMocks") is not False


def require_known_input(run: StoredRun) -> None:
    if "ending" in run.detail.unknown:
        raise Invalid(
            f"the run {run.id} cannot be captured: {run.result.undecided}", "TRACE_INCOMPLETE"
        )
    if not (run.detail.input.variables or _conversation(run)):
        raise Invalid(
            f"the trace of the run {run.id} does not hold its input, so no case can be made of it. "
            "Have the service export content (for OpenTelemetry's GenAI instrumentation, set "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT), and capture a new trace.",
            "INPUT_NOT_EXPORTED",
        )


def example_cases(connection: Connection, suite: SuiteRow) -> list[cases.CaseRow]:
    """List some of a suite's cases that show its usual shape: captured ones only if all are."""
    found, _ = cases.page_of_cases(connection, suite.id, "enabled", None, _EXAMPLES, 0)
    return [case for case in found if case.origin != "saved_from_run"] or found


def input_for(connection: Connection, suite: SuiteRow, run: StoredRun) -> Input:
    """Put what the user said where the suite's cases have it, since its target reads it there."""
    own = example_cases(connection, suite)
    examples = [case.definition["input"] for case in own if case.definition.get("input")]
    counts = Counter(name for given in examples for name in given.get("variables") or ())
    usual = [name for name, count in counts.items() if count == len(examples)]
    variables, messages = dict(run.detail.input.variables or {}), _conversation(run)
    if not messages and len(variables) == 1 and isinstance(next(iter(variables.values())), str):
        messages = user_turn(variables)
    said = content_text(messages[-1].get("content")) if messages else ""
    is_asked = bool(said) and messages[-1].get("role") == "user"

    def is_usual(key: str) -> bool:
        return bool(examples) and all(given.get(key) for given in examples)

    kept = {name: variables[name] for name in counts if name in variables}
    given: JsonObject
    if messages and is_usual("messages") and not is_usual("turns"):
        given = {"variables": kept, "messages": messages}
    elif usual and all(name in kept for name in usual) and not is_usual("turns"):
        given = {"variables": kept, "messages": messages[:-1] if is_asked else []}
    elif is_asked and (name := _spoken_variable(examples, usual)) and not is_usual("turns"):
        given = {"variables": kept | {name: said}, "messages": messages[:-1]}
    elif is_asked and any(given.get("turns") or given.get("user") for given in examples):
        given = {"variables": kept, "messages": messages[:-1], "turns": [said]}
    else:
        spoken = {"message": said} if is_asked and not variables else variables
        given = {"variables": spoken, "messages": messages}
    missing = [name for name in usual if name not in given["variables"]]
    return Input({key: value for key, value in given.items() if value}, missing)


def _spoken_variable(examples: list[JsonObject], usual: list[str]) -> str | None:
    """Name the variable that holds the user's words: the only text, or one named for them."""
    texts = [n for n in usual if all(isinstance(given["variables"][n], str) for given in examples)]
    named = [n for n in ("message", "question", "input", "query", "prompt") if n in texts]
    return next(iter(named), texts[0] if len(texts) == 1 else None)


def _conversation(run: StoredRun) -> list[JsonObject]:
    return [each for each in run.detail.input.messages if each.get("role") not in _INSTRUCTIONS]
