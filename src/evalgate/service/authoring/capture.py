"""Saves a stored run as a case, by rebuilding its conversation. Nothing is executed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NotRequired

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.definitions.case import case_from_wire
from evalgate.definitions.turns import flat_graders
from evalgate.graders.base import Grader
from evalgate.graders.parse import as_graders
from evalgate.schema.captured import captured_id, is_captured_id, user_turn
from evalgate.schema.conversation import content_text, tool_calls_in, tool_events
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.run import Expected, Step, ToolCall
from evalgate.schema.secrets import MARKER
from evalgate.schema.text import plural, quote, shorten
from evalgate.service.authoring import grading, traced
from evalgate.service.authoring.requests import Capture, Preview
from evalgate.service.context import Caller, Service
from evalgate.service.suites.cases import (
    append,
    check_gradable,
    check_runnable,
    edited,
    free_name,
    read_cases,
)
from evalgate.service.suites.requests import EditedCase, NewCase
from evalgate.service.suites.saved import (
    SavedCase,
    case_reply,
    full_case,
    invalid,
    open_suite,
    suite_graders,
)
from evalgate.store import cases, suite_runs, targets
from evalgate.store.cases import Draft
from evalgate.store.lifecycle import StoredRun
from evalgate.store.run_search import listed_run
from evalgate.store.runs import TRACE, UNFINISHED, read_journal
from evalgate.store.suites import SuiteRow
from evalgate.targets.tools.mocks import UNMATCHED
from evalgate.tracing.trace import is_unrecorded

_MAX_OUTPUT_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Conversation:
    variables: JsonObject
    messages: list[JsonObject]
    # The run's own calls as mocks, by the index of the message that makes each.
    actions: dict[int, JsonObject]
    # Those of the captured case that the run was itself a replay of.
    inherited: list[JsonObject]

    @property
    def mocks(self) -> list[JsonObject]:
        return [*self.inherited, *self.actions.values()]

    @property
    def default_fork(self) -> int:
        return max(self.actions, default=len(self.messages))

    @property
    def replayable(self) -> bool:
        is_cut = any(mock.get("truncated") for mock in self.actions.values())
        return not is_cut and MARKER not in readable([self.variables, self.messages])

    def forks(self) -> list[int]:
        """List the indexes where it is the agent's turn, with no call left unanswered."""
        found, open_calls = {*self.actions, self.default_fork}, 0
        for index, message in enumerate(self.messages, 1):
            open_calls += sum(1 if isinstance(e, ToolCall) else -1 for e in tool_events(message))
            if open_calls <= 0 and message.get("role") in ("user", "tool"):
                found.add(index)
        return sorted(found)


@dataclass(frozen=True)
class Script:
    """A run of several turns: what its user said, and each call as a mock, with its turn."""

    variables: JsonObject
    messages: list[JsonObject]
    turns: list[str]
    actions: list[tuple[int, JsonObject]]

    @property
    def replayable(self) -> bool:
        is_cut = any(mock.get("truncated") for _, mock in self.actions)
        return not is_cut and MARKER not in readable(self.case_input(None))

    def case_input(self, wanted: int | None) -> JsonObject:
        """Write the input of a case that plays the first `wanted` turns, by default all."""
        count = len(self.turns) if wanted is None else wanted
        if not 1 <= count <= len(self.turns):
            raise invalid(
                "forkMessageIndex",
                f"for a conversation it is how many turns to keep, from 1 to {len(self.turns)}",
            )
        return {
            "variables": self.variables,
            "messages": self.messages,
            "turns": self.turns[:count],
            "toolMocks": [mock for turn, mock in self.actions if turn <= count],
        }


class CapturedAction(TypedDict):
    forkMessageIndex: int
    toolName: str
    input: Json
    isError: bool
    truncated: bool


class CapturePreview(TypedDict):
    executionId: str
    actions: list[CapturedAction]
    defaultForkMessageIndex: int
    messageCount: int
    # Only for a conversation, whose indexes count turns.
    turnCount: NotRequired[int]
    replayable: bool


class CaptureFindings(TypedDict):
    replayable: bool
    # "turns" for a conversation with mocks, which plays to its end under either mode.
    mode: Literal["next_step", "continue", "turns", "input"]
    # The grader that was added because no other reads the expected value.
    addedGrader: NotRequired[JsonObject]
    # Only if the run is known to pass the case's graders, which then do not catch it.
    runPasses: NotRequired[bool]
    # Those that the graders ask for, and that no mock would answer.
    unmockedTools: NotRequired[list[str]]
    # Those that the suite's cases all have, and a trace did not give.
    missingVariables: NotRequired[list[str]]


class CapturedCase(CaptureFindings):
    case: SavedCase


class DraftedCapture(CaptureFindings):
    # In the form that `add_cases` and `try_case` take.
    case: JsonObject
    # Whether the suite's target can be given the run's tool results. If not, the mode is "input".
    servesMocks: bool


def preview_capture(service: Service, caller: Caller, request: Preview) -> CapturePreview:
    with service.store.read() as connection:
        found = _rebuild(connection, _finished_run(connection, caller, request.execution_id))
    if isinstance(found, Script):
        actions, default, count = found.actions, len(found.turns), len(found.turns)
    else:
        actions, default, count = [*found.actions.items()], found.default_fork, len(found.messages)
    reply: CapturePreview = {
        "executionId": request.execution_id,
        "actions": [
            {
                "forkMessageIndex": index,
                "toolName": mock["toolName"],
                "input": mock["input"],
                "isError": "isError" in mock,
                "truncated": "truncated" in mock,
            }
            for index, mock in actions
        ],
        "defaultForkMessageIndex": default,
        "messageCount": count,
        "replayable": found.replayable,
    }
    return {**reply, "turnCount": count} if isinstance(found, Script) else reply


def capture_case(service: Service, caller: Caller, request: Capture) -> CapturedCase:
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        run = _finished_run(connection, caller, request.execution_id)
        draft, findings = _draft(connection, suite, run, request)
        if not flat_graders(full_case(draft, suite_graders(suite))):
            raise invalid(
                "graders", "nothing would check this case. Give it an expected answer or a grader."
            )
        check_gradable([draft], suite_graders(suite), "expected")
        check_runnable(service, connection, suite, [draft], "")
        (case,) = append(connection, suite.id, [draft])
    return {**findings, "case": case_reply(case, suite)}


def draft_capture(service: Service, caller: Caller, request: Capture) -> DraftedCapture:
    """Give the case that a capture would save, and save nothing."""
    with open_suite(service, caller, request.id) as (connection, suite):
        run = _finished_run(connection, caller, request.execution_id)
        draft, findings = _draft(connection, suite, run, request)
    case = {key: value for key, value in draft.definition.items() if key != "expect"}
    case["extraGraders" if draft.inherits else "graders"] = draft.definition["expect"]
    return {**findings, "case": case, "servesMocks": traced.serves_mocks(suite, run)}


def _draft(
    connection: Connection, suite: SuiteRow, run: StoredRun, request: Capture
) -> tuple[Draft, CaptureFindings]:
    missing: list[str] = []
    if run.trigger_kind == TRACE:
        # A service's name is not its target's, so the suite is taken on trust.
        given, missing = traced.input_for(connection, suite, run)
        run.detail.input.variables = given.get("variables", {})
        run.detail.input.messages = given.get("messages", [])
    else:
        given = _own_input(run, request.fork_message_index)
    findings = CaptureFindings(replayable=MARKER not in readable(given), mode="input")
    draft = _graded_draft(connection, suite, run, request, findings)
    graders = as_graders(full_case(draft, suite_graders(suite))["expect"], "graders")
    if request.mode != "input" and traced.serves_mocks(suite, run):
        replay = _replay_input(connection, suite, run, request, graders, findings)
        given = given | {"toolMocks": replay["toolMocks"]} if _is_scripted(run, given) else replay
        if "turns" in given:
            findings["mode"] = "turns"
    if run.trigger_kind != TRACE:
        _require_same_target(connection, suite, run)
    if "turns" in given or request.turn_graders:
        written, added = _written_turns(connection, suite, run), request.turn_graders or {}
        given["turns"] = _with_their_graders(given.get("turns", []), written, added)
    draft = edited(draft, EditedCase.model_construct(input=given))
    _note_doubts(connection, suite, run, draft, graders, findings)
    if missing:
        findings["replayable"], findings["missingVariables"] = False, missing
    return draft, findings


def _graded_draft(
    connection: Connection,
    suite: SuiteRow,
    run: StoredRun,
    request: Capture,
    findings: CaptureFindings,
) -> Draft:
    """Draft the case without its input. An expected value that nothing reads gets a grader."""
    fields = NewCase.model_construct(
        name=request.name or free_name(connection, suite.id, f"Saved from run {run.id}"),
        origin="saved_from_run",
        expected=request.expected,
        graders=request.graders,
        extra_graders=request.extra_graders,
        notes=request.notes,
    )
    (draft,) = read_cases([fields])
    if wanted := draft.definition.get("expected"):
        graders = as_graders(full_case(draft, suite_graders(suite))["expect"], "graders")
        others = any("expected" in c.definition for c in traced.example_cases(connection, suite))
        comparer = grading.comparer_for(graders, others_expect=others)
        if comparer is not None:
            comparer = grading.fitted_to(comparer, Expected.from_wire(wanted), run.detail.returned)
        if comparer is not None:
            draft.definition["expect"] = [*draft.definition["expect"], comparer.wire]
            findings["addedGrader"] = comparer.wire
    return draft


def _written_turns(connection: Connection, suite: SuiteRow, run: StoredRun) -> list[Json]:
    """Find the turns of the case that the run was of, in its own suite or else in this one."""
    made_by = run.suite_run_id and suite_runs.suite_run_by_id(
        connection, suite.account, run.suite_run_id
    )
    for suite_id in (made_by.suite_id, suite.id) if made_by else (suite.id,):
        if source := run.result.case and cases.case_named(connection, suite_id, run.result.case):
            return list(source.definition.get("input", {}).get("turns", ()))
    return []


def _with_their_graders(
    said: list[str], written: list[Json], added: dict[int, list[JsonObject]]
) -> list[Json]:
    """Give turns the graders and expected values that they were written with, and those added."""
    turns: list[JsonObject] = [{"message": message} for message in said]
    for turn, source in zip(turns, written, strict=False):
        fields = source if isinstance(source, dict) else {"message": source}
        if fields["message"] != turn["message"]:
            break
        turn.update(fields)
    for number, graders in added.items():
        if not 1 <= number <= len(turns):
            kept = plural(len(turns), "turn")
            raise invalid("turnGraders", f"a grader is on turn {number}, and the case has {kept}")
        turns[number - 1]["expect"] = [*turns[number - 1].get("expect", ()), *graders]
    return [*turns]


def _note_doubts(
    connection: Connection,
    suite: SuiteRow,
    run: StoredRun,
    draft: Draft,
    graders: tuple[Grader, ...],
    findings: CaptureFindings,
) -> None:
    """Note why the case may pass while the fault is there, or fail once it is fixed."""
    case = case_from_wire(draft.definition)
    every = [*graders, *(grader for turn in case.turns for grader in turn.expect)]
    is_stubbed = suite.definition.get("recordedToolUnmatchedPolicy") == "stub"
    if findings["mode"] in ("continue", "turns") and not is_stubbed:
        mocked = {mock["toolName"] for mock in case.tool_mocks or ()}
        if unmocked := [name for name in grading.wanted_tools(every) if name not in mocked]:
            findings["unmockedTools"] = unmocked
    if every and len(case.turns) <= len(run.detail.turns):
        stored = run.result.to_run()
        calls = (entry.span for entry in read_journal(connection, run.id))
        frozen = {call.id for call in tool_calls_in(case.messages)}
        stored.tool_calls = [
            call
            for index, call in enumerate(each for each in calls if isinstance(each, ToolCall))
            if captured_id(run.id, index) not in frozen
        ]
        if grading.passes_case(stored, graders, case):
            findings["runPasses"] = True


def _is_scripted(run: StoredRun, shaped: JsonObject) -> bool:
    return run.trigger_kind == TRACE and "turns" in shaped


def _variables_of(run: StoredRun) -> JsonObject:
    """Read a run's input as variables. A live run's may be any JSON, which it took as `input`."""
    given: Json = run.detail.input.variables
    return given if isinstance(given, dict) else {} if given is None else {"input": given}


def _own_input(run: StoredRun, turns_kept: int | None) -> JsonObject:
    """Write the input of a run as a case's, with no mocks."""
    given: JsonObject = {"variables": _variables_of(run), "messages": run.detail.input.messages}
    if not run.detail.turns:
        return given
    script = Script(
        given["variables"], given["messages"], [t.message for t in run.detail.turns], []
    )
    return given | {"turns": script.case_input(turns_kept)["turns"]}


def _replay_input(
    connection: Connection,
    suite: SuiteRow,
    run: StoredRun,
    request: Capture,
    graders: tuple[Grader, ...],
    findings: CaptureFindings,
) -> JsonObject:
    """Write the input of a case that replays a run, from where and as far as its graders need."""
    conversation, wanted = _rebuild(connection, run), request.fork_message_index
    findings["replayable"] = conversation.replayable
    if isinstance(conversation, Script):
        return conversation.case_input(wanted)
    actions = {index: mock["toolName"] for index, mock in conversation.actions.items()}
    fork = _fork(conversation, grading.fork_for(graders, actions) if wanted is None else wanted)
    checkpoint = {"forkMessageIndex": fork, "sourceExecutionId": run.id}
    later = {index: name for index, name in actions.items() if index >= fork}
    if mode := request.mode or (grading.needs_whole_run(graders, later) and "continue"):
        checkpoint["mode"] = mode
    findings["mode"] = mode or suite.definition.get("recordedToolMode", "next_step")
    return {
        "variables": conversation.variables,
        "messages": conversation.messages[:fork],
        "toolMocks": conversation.mocks,
        "checkpoint": checkpoint,
    }


def _finished_run(connection: Connection, caller: Caller, run_id: str) -> StoredRun:
    run = listed_run(connection, caller.account, run_id)
    if run is None:
        raise NotFound(
            f"there is no execution {quote(run_id)}. It is the id of one case's run, not the "
            "suite's: `evalgate show RUN_ID -k CASE` and `evalgate runs list` print it."
        )
    if run.status in UNFINISHED:
        raise Conflict(
            f"the run {run.id} is still {run.status}. Capture it once it has finished.",
            "RUN_UNFINISHED",
        )
    if run.trigger_kind == TRACE:
        traced.require_known_input(run)
    return run


def _require_same_target(connection: Connection, suite: SuiteRow, run: StoredRun) -> None:
    ((kind, name),) = suite.definition["target"].items()
    by_id = targets.target_by_id(connection, suite.account, kind, name)
    if run.target_name in (name, by_id and by_id.name):
        return
    # The suite's own run, from before its target was renamed.
    made_by = run.suite_run_id and suite_runs.suite_run_by_id(
        connection, suite.account, run.suite_run_id
    )
    if not made_by or made_by.suite_id != suite.id:
        raise invalid(
            "executionId",
            f"{run.id} is a run of {quote(run.target_name)}, and the suite {quote(suite.name)} "
            f"tests {quote(name)}. Capture it into a suite of its own target.",
        )


def _fork(conversation: Conversation, wanted: int | None) -> int:
    if wanted is None:
        return conversation.default_fork
    if wanted not in (forks := conversation.forks()):
        choices = shorten(", ".join(map(str, forks)))
        raise invalid(
            "forkMessageIndex", f"it is not the agent's turn there. Choose from: {choices}"
        )
    return wanted


def _rebuild(connection: Connection, run: StoredRun) -> Conversation | Script:
    spans = [entry.span for entry in read_journal(connection, run.id)]
    variables, seed = _variables_of(run), run.detail.input.messages
    steps = [span for span in spans if isinstance(span, Step)]
    calls = [span for span in spans if isinstance(span, ToolCall)]
    # The built-in agent notes which variables it made the user's turn of.
    spoken = (steps[0].memo or {}).get("spoken") if steps else None
    is_agent = isinstance(spoken, list) and all(isinstance(name, str) for name in spoken)
    is_trace = run.trigger_kind == TRACE
    if is_trace:
        # A result that was not exported is unknown, as that of a call which was never timed is.
        calls = [call if _has_result(call) else replace(call, duration_ms=None) for call in calls]
    elif not is_agent and not run.detail.turns:
        _require_agents_run(run.id, calls, steps)
    if not is_agent and not is_trace:
        _require_interceptable(calls)
    if run.detail.turns:
        return Script(variables, seed, *_turns_and_actions(run, steps, calls))
    messages = [_with_text(message) for message in seed]
    if is_agent or not seed or (is_trace and seed[-1].get("role") != "user"):
        messages += user_turn(variables, spoken if is_agent else None)
    actions = {}
    for index, call, said in _actions(steps, calls):
        mock = _mock(captured_id(run.id, index), call)
        actions[len(messages)] = mock
        messages += _exchange(mock, said)
    inherited = [
        _mock(str(call.id), replace(call, duration_ms=0))
        for call in tool_calls_in(seed)
        if is_captured_id(call.id)
    ]
    return Conversation(variables, messages, actions, inherited)


def _turns_and_actions(
    run: StoredRun, steps: list[Step], calls: list[ToolCall]
) -> tuple[list[str], list[tuple[int, JsonObject]]]:
    """List a conversation's messages, a simulated user's too, and its calls by their turns."""
    turns = run.detail.turns
    made_in = {index: number for number, turn in enumerate(turns, 1) for index in turn.tool_calls}
    actions, number = [], 1
    for index, call, _ in _actions(steps, calls):
        # One from the background belongs to no turn, and goes with the call before it.
        number = made_in.get(index, number)
        actions.append((number, _mock(captured_id(run.id, index), call)))
    return [turn.message for turn in turns], actions


def _require_agents_run(run_id: str, calls: list[ToolCall], steps: list[Step]) -> None:
    if not calls and not any(step.type == "prompt" for step in steps):
        raise Invalid(
            f"the run {run_id} is not an agent's: it has no tool call and no model step. "
            "Capture its input alone, with --mode input.",
            "NOT_AN_AGENT_RUN",
        )


def _require_interceptable(calls: list[ToolCall]) -> None:
    for call in calls:
        if call.duration_ms is None and _has_result(call):
            raise Invalid(
                f"the call to {quote(call.name)} was only reported, so a replay could not keep "
                "the real tool from running. Mark it with @tool, and capture a new run.",
                "NOT_AN_AGENT_RUN",
            )


def _actions(steps: list[Step], calls: list[ToolCall]) -> Iterator[tuple[int, ToolCall, str]]:
    """Yield each call with what the model said before it, skipping calls that tools made."""
    turns = {
        str(step.id): step for step in steps if isinstance((step.memo or {}).get("callIds"), list)
    }
    seen: Counter[str] = Counter()
    for index, call in enumerate(calls):
        step_id = str(call.step)
        turn = turns.get(step_id)
        seen[step_id] += 1
        if turn is None:
            yield index, call, ""
        elif seen[step_id] <= len((turn.memo or {})["callIds"]):
            yield index, call, content_text(turn.output) if seen[step_id] == 1 else ""


def _mock(call_id: str, call: ToolCall) -> JsonObject:
    if (call.error or "").startswith(UNMATCHED):
        # That is the replay's refusal: the tool itself gave no result.
        call = replace(call, error=None, output=None, duration_ms=None)
    failed = call.error is not None
    output: Json = call.error if failed else call.output
    mock = {"toolName": call.name, "input": call.args, "output": output}
    if failed:
        mock["isError"] = True
    text = output if isinstance(output, str) else readable(output)
    if len(text) > _MAX_OUTPUT_CHARACTERS:
        mock |= {"output": text[:_MAX_OUTPUT_CHARACTERS], "truncated": True}
    elif is_unrecorded(output) or (call.duration_ms is None and not _has_result(call)):
        mock["truncated"] = True
    return mock | {"sourceToolExecutionId": call_id}


def _has_result(call: ToolCall) -> bool:
    return call.output is not None or call.error is not None


def _exchange(mock: JsonObject, said: str) -> list[JsonObject]:
    naming = {"toolCallId": mock["sourceToolExecutionId"], "toolName": mock["toolName"]}
    result = naming | {"result": mock["output"]} | ({"isError": True} if "isError" in mock else {})
    return [
        {"role": "assistant", "content": said, "toolCalls": [naming | {"args": mock["input"]}]},
        {"role": "tool", "content": "", "toolResults": [result]},
    ]


def _with_text(message: JsonObject) -> JsonObject:
    """Replace null content, which the wire does not allow, with empty text."""
    return message | {"content": ""} if message.get("content") is None else message
