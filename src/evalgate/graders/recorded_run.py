"""Rebuilds a run from a calibration's case, and writes a stored run as such a case's input."""

import dataclasses
from dataclasses import field

from evalgate.schema.codec import decode, encode
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError
from evalgate.schema.fields import Count, Object, Text
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, parse_json
from evalgate.schema.refusals import Invalid
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Expected, Run, Step, ToolCall, TurnRecord, Usage
from evalgate.targets.labelled import OUTPUT

RECORDED_RUN = "recorded_run"
_RESERVED = (OUTPUT, RECORDED_RUN)
# These differ between runs that a judge cannot tell apart.
_VOLATILE = frozenset({"id", "step", "memo", "startedMs", "durationMs"})


@dataclass(slots=True)
class CheckResult:
    label: Text
    passed: bool


@dataclass(slots=True)
class Turn:
    role: Text
    content: Text


@dataclass(slots=True)
class TurnCalls:
    """The indexes of the tool calls that one turn of a conversation made."""

    tool_calls: list[Count] = field(default_factory=list)


@dataclass(slots=True)
class RecordedRun:
    """The variable `recorded_run`: what a judge reads besides a run's input and output."""

    case: Text = ""
    # The run's own variables of a reserved name.
    variables: Object = field(default_factory=dict)
    # `Expected.to_wire()`.
    expected: Object | None = None
    context: list[Text] = field(default_factory=list)
    context_ids: list[Text] | None = None
    has_trace: bool = False
    steps: list[Step] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    transcript: list[Turn] = field(default_factory=list)
    # The models that the run called, which decide who judges it by default.
    models: list[Text] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    # Only for a conversation, whose words are in `transcript`.
    turns: list[TurnCalls] = field(default_factory=list)


def read_recorded_run(variables: JsonObject) -> RecordedRun:
    """Read `recorded_run`, or without it the variables `context` and `reference`."""
    if (given := variables.get(RECORDED_RUN)) in (None, ""):
        passages = _passages(variables.get("context"))
        reference = variables.get("reference")
        expected = {"text" if isinstance(reference, str) else "json": reference}
        return RecordedRun(expected=None if reference in (None, "") else expected, context=passages)
    try:
        return decode(RecordedRun, _parsed(given))
    except Invalid as error:
        raise DefinitionError(
            f"{RECORDED_RUN} is not as `evalgate suites export-reviews` writes it: {error}",
            path=f"input.variables.{RECORDED_RUN}",
        ) from None


def _parsed(value: Json) -> Json:
    """Read a list or an object that a table's cell holds as JSON text."""
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _passages(context: Json) -> list[str]:
    listed = parsed if isinstance(parsed := _parsed(context), list) else [context]
    return [as_text(passage) for passage in listed if passage not in (None, "")]


def original_run(run: Run, recorded: RecordedRun, *, for_judge: bool) -> Run:
    """Rebuild the run that a person labelled, without that label.

    A judge is also kept from the case's name, which may give the label away, and reads the
    context and the reference only in those roles.
    """
    hidden: tuple[str, ...] = _RESERVED
    if for_judge and not run.variables.get(RECORDED_RUN):
        hidden += ("context", "reference")
    variables = {name: value for name, value in run.variables.items() if name not in hidden}
    return Run(
        case_name=recorded.case or ("" if for_judge else run.case_name),
        variables=variables | recorded.variables,
        messages=run.messages,
        expectation=None if recorded.expected is None else Expected.from_wire(recorded.expected),
        output=run.output,
        text=run.text,
        context=recorded.context,
        context_ids=recorded.context_ids,
        steps=recorded.steps,
        tool_calls=recorded.tool_calls,
        usage=[Usage(model, None, None) for model in recorded.models],
        has_trace=recorded.has_trace or bool(recorded.steps or recorded.tool_calls),
        transcript=[dataclasses.asdict(turn) for turn in recorded.transcript],
        turns=[
            TurnRecord(said.content, reply.content, finished=True, tool_calls=made.tool_calls)
            for made, said, reply in zip(
                recorded.turns, recorded.transcript[::2], recorded.transcript[1::2], strict=False
            )
        ],
    )


def check_outcomes(recorded: RecordedRun) -> list[Outcome]:
    """List the results of the run's checks, of which a judge is told."""
    return [
        Outcome(index, "code", check.label, "gate", check.passed)
        for index, check in enumerate(recorded.checks)
    ]


def labelled_input(result: RunResult, checks: list[Outcome], turn: int | None = None) -> JsonObject:
    """Write a stored run, or one turn, as a case's input, from which `original_run` rebuilds it."""
    run = result.to_run()
    is_json = result.detail and result.detail.output_is_json
    if turn and turn <= len(run.turns):
        run, is_json = run.for_turn(turn), run.turns[turn - 1].reply_is_json
    recorded = encode(
        RecordedRun(
            run.case_name,
            {name: run.variables[name] for name in _RESERVED if name in run.variables},
            run.expectation.to_wire() if run.expectation else None,
            run.context,
            run.context_ids,
            run.has_trace,
            run.steps,
            run.tool_calls,
            [Turn(turn["role"], turn["content"]) for turn in run.transcript],
            list(dict.fromkeys(usage.model for usage in run.usage)),
            [CheckResult(check.label, check.passed) for check in checks],
            [TurnCalls(each.tool_calls) for each in run.turns],
        )
    )
    for key in ("steps", "toolCalls"):
        recorded[key] = [
            {
                name: value
                for name, value in span.items()
                if name not in _VOLATILE and value is not None
            }
            for span in recorded[key]
        ]
    returned_none = is_json and not run.text
    variables = run.variables | {
        OUTPUT: None if returned_none else run.output,
        RECORDED_RUN: {key: value for key, value in recorded.items() if value},
    }
    return {"variables": variables} | ({"messages": run.messages} if run.messages else {})
