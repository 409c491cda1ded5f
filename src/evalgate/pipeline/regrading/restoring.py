"""Rebuilds the run that graders saw from its stored result, or says why that cannot be done."""

import functools
import time
from collections.abc import Iterator

from evalgate.definitions.replay import ends_at_next_step, is_replay, unmatched_policy
from evalgate.definitions.suite import Suite, SuiteCase, input_fingerprint
from evalgate.definitions.turns import turns_without
from evalgate.graders.base import Grader, OutputGrader
from evalgate.graders.judging.faithfulness import faithfulness
from evalgate.graders.judging.judge import judge
from evalgate.graders.labels import label
from evalgate.graders.output import latency, no_error
from evalgate.graders.retrieval import RetrievalMetric
from evalgate.graders.similarity import similarity
from evalgate.graders.trace import cost, max_tokens
from evalgate.pipeline.state import Footprint, SharedState, code_of
from evalgate.runner.plan import Plan
from evalgate.schema.codec import detail_record
from evalgate.schema.jsonvalue import Json, JsonObject, json_equal, readable
from evalgate.schema.results import CaseResult, RunDetail, RunResult
from evalgate.schema.run import Run, new_run_id
from evalgate.schema.secrets import MARKER, mask, mask_json
from evalgate.schema.text import shorten
from evalgate.targets.base import DefinedTarget
from evalgate.targets.tools.mocks import was_another_policy
from evalgate.tracing.background.reach import ANY

# These read none of the trace, or, as judges do, only ever see it masked.
_BLIND_TO_MASKS = (
    OutputGrader, latency, no_error, max_tokens, cost, similarity, label, judge, faithfulness
)  # fmt: skip
_ANY_FIELD = frozenset({"getattr", "attrgetter", "vars", "asdict", "__dict__"})
_TRACE_FIELDS = frozenset({
    "steps", "tool_calls", "next_step_calls", "context", "context_ids", "scores", "assertions",
    "prompts", "printed"
})  # fmt: skip
# What the first release neither followed nor stored.
_NEWER_FIELDS = frozenset({"transcript", "assertions", "context_ids"})
_OLD = "an earlier version of evalgate stored it"
_OLD_OUTAGE = "the target caught an outage"


def undecided_run(entry: SuiteCase, reason: str) -> Run:
    """Make a run that stands in for one that cannot be regraded."""
    case = entry.case
    run = Run(case.name, case.variables, case.messages, case.expected, started_at=time.time())
    run.undecided = f"cannot be regraded: {reason}. `evalgate run` grades it afresh"
    return run


class Restorer:
    """Restores the runs of one stored suite run, for the suite as it is written today."""

    def __init__(self, suite: Suite, plan: Plan, record: JsonObject) -> None:
        self._suite, self._plan, self._record = suite, plan, record
        self._outside = functools.cache(self._read_outside)
        self._mentions = functools.cache(_mentions)

    def run_of(self, entry: SuiteCase, then: CaseResult, stored: RunResult) -> Run:
        """Give the run, with today's expected value. It is undecided if it would mislead."""
        detail = stored.detail or RunDetail()
        if reason := next(self._obstacles(entry, then, stored, detail), None):
            return undecided_run(entry, reason)
        case, run = entry.case, stored.to_run()
        run.id, run.case_name, run.started_at = new_run_id(), case.name, time.time()
        run.variables, run.messages, run.expectation = case.variables, case.messages, case.expected
        for record, turn in zip(run.turns, case.turns, strict=False):
            record.expected = turn.expected.to_wire() if turn.expected else None
        if detail.output_is_json and not detail.output:
            run.output = None
        if not then.input_fingerprint and not isinstance(self._plan.target, DefinedTarget):
            run.missed_calls = {ANY: f"{_OLD}, which did not follow work in the background"}
        return run

    def _obstacles(
        self, entry: SuiteCase, then: CaseResult, stored: RunResult, detail: RunDetail
    ) -> Iterator[str]:
        record = self._record
        if problem := record.get("problem"):
            yield f"the stored run ended with an error: {shorten(problem['message'])}"
        if record["finishedAt"] is None and self._suite.around_suite:
            yield "the stored run ended before its fixture was cleaned up"
        if stored.undecided is not None:
            yield f"its stored run was undecided ({shorten(stored.undecided, 400)})"
        if not _has_same_input(entry, then, detail):
            yield (
                "its turns, user, input or mocks have changed since the stored run"
                if detail.turns or entry.case.is_conversation
                else "its input or its mocks have changed since the stored run"
            )
        if (variant := self._suite.variant) and variant.declared:
            if not json_equal(mask_json(entry.case.variables), detail.input.variables):
                yield "its variant's variables have changed since the stored run"
            if variant.model and mask(variant.model) != record.get("model"):
                yield "its variant's model has changed since the stored run"
        yield from self._changed_replay(entry, stored, detail)
        # The turns before an error are graded all the same.
        if stored.error is not None and not (detail.turns and entry.grader_turns):
            return
        if entry.case.is_conversation and not detail.turns:
            yield "its turns were not stored"
        if any(MARKER in turn.message + turn.reply for turn in detail.turns):
            yield "a secret in its conversation was masked when it was stored"
        for played, turn in zip(detail.turns, entry.case.turns, strict=False):
            today = turn.expected.to_wire() if turn.expected else None
            if (played.scores or played.assertions) and not json_equal(today, played.expected):
                yield "a turn's expected value has changed, and the flow scored itself by that"
        expected = entry.wire.get("expected")
        if (detail.scores or detail.assertions) and not json_equal(expected, detail.expected):
            yield "its expected value has changed, and the flow scored itself by the earlier one"
        if stored.output_excerpt and not detail.output:
            yield "only an excerpt of its output was stored"
        if MARKER in detail.output or MARKER in readable(detail.transcript):
            yield "a secret in its output was masked when it was stored"
        if not then.input_fingerprint:
            yield from self._lacking_in_old(entry, detail)
        is_masked = MARKER in stored.printed or MARKER in _trace_text(detail)
        for grader in entry.graders:
            if is_masked and self._reads_trace(grader):
                yield f"a secret in its trace was masked when stored, and {grader.label} reads that"
            if (kind := detail.output_type) and self._reads_type(grader, kind):
                yield f"{grader.label} would get JSON where the target's output held a {kind}"
            if grader.code and (name := self._outside(grader)):
                yield (
                    f"{grader.label} reads `{name}`, state outside the run that the target or a "
                    "fixture may have set"
                )

    def _changed_replay(
        self, entry: SuiteCase, stored: RunResult, detail: RunDetail
    ) -> Iterator[str]:
        suite = self._suite
        stopped = detail.next_step_tool_calls is not None
        if entry.case.checkpoint is not None and stopped != ends_at_next_step(suite, entry.case):
            yield "recorded_tool_mode has changed since the stored run"
        policy, mocks = unmatched_policy(suite, entry.case), entry.case.tool_mocks or ()
        if is_replay(entry.case) and was_another_policy(
            policy, mocks, detail.tool_calls, stored.error or ""
        ):
            yield "recorded_tool_unmatched_policy has changed since the stored run"

    def _lacking_in_old(self, entry: SuiteCase, detail: RunDetail) -> Iterator[str]:
        if any(_OLD_OUTAGE in warning for warning in self._record["warnings"]):
            yield f"{_OLD}, which did not keep whose answer rested on an outage"
        if any(score.data_type == "boolean" for score in detail.scores):
            yield f"{_OLD}, without its assertions"
        is_code = not isinstance(self._plan.target, DefinedTarget)
        has_fixture = self._suite.around_suite or self._suite.around_case
        for grader in entry.graders:
            names = self._mentions(grader)
            is_judge = isinstance(grader, judge | faithfulness)
            if (is_judge and is_code) or names & (_NEWER_FIELDS | _ANY_FIELD):
                yield f"{_OLD}, without the conversation that {grader.label} may read"
            if isinstance(grader, RetrievalMetric) and (detail.context or detail.output_is_json):
                yield f"{_OLD}, without the ranking that {grader.label} reads"
            if "output" in names and detail.output_is_json:
                yield f"{_OLD}, without the type of the output that {grader.label} reads"
            if has_fixture and detail.usage and isinstance(grader, cost | max_tokens):
                yield f"{_OLD}, without telling the fixture's model calls from the target's"

    def _reads_trace(self, grader: Grader) -> bool:
        if grader.code:
            return bool(self._mentions(grader) & (_TRACE_FIELDS | _ANY_FIELD))
        return not isinstance(grader, _BLIND_TO_MASKS)

    def _reads_type(self, grader: Grader, kind: str) -> bool:
        if grader.code:
            return bool(self._mentions(grader) & {"output", "returned", *_ANY_FIELD})
        return kind == "set" and isinstance(grader, RetrievalMetric)

    @functools.cached_property
    def _state(self) -> SharedState:
        fixtures = (self._suite.around_suite, self._suite.around_case)
        return SharedState(Footprint(code_of(self._plan.target, self._plan.runtime)), fixtures)

    def _read_outside(self, grader: Grader) -> str | None:
        code = grader.code
        return self._state.read_by(code.fn) if code and code.fn else None


def _mentions(grader: Grader) -> set[str]:
    """List the names in a grader's own function, among which are the run's fields that it reads."""
    code = grader.code
    if code is None or code.parameter != "run":
        return set()
    reach = Footprint([code.fn])
    return reach.names | ({"getattr"} if ANY in reach.tools or not reach.has_code else set())


def _has_same_input(entry: SuiteCase, then: CaseResult, detail: RunDetail) -> bool:
    """Whether the target was given what it would be today. The expected value may differ."""
    if entry.fingerprint == then.fingerprint:
        return True
    if then.input_fingerprint:
        wire = {key: value for key, value in entry.wire.items() if key != "expected"}
        as_then = wire if detail.expected is None else wire | {"expected": detail.expected}
        if entry.case.turns:
            as_then["input"] = wire["input"] | {"turns": _turns_as_then(wire["input"], detail)}
        return then.input_fingerprint in (entry.input_fingerprint, input_fingerprint(as_then))
    # Mocks were not stored, and matter only to a run that called a tool.
    case, given = entry.case, detail.input
    if case.is_conversation or detail.turns:
        return False
    if is_replay(case) or detail.tool_calls or detail.next_step_tool_calls is not None:
        return False
    return json_equal([case.variables, case.messages], [given.variables, given.messages])


def _turns_as_then(given: JsonObject, detail: RunDetail) -> list[Json]:
    """Write today's turns with the expected values that the stored ones had."""
    turns = turns_without(given["turns"], "expect")
    for at, record in enumerate(detail.turns[: len(turns)]):
        (message,) = turns_without([turns[at]], "expected")
        turns[at] = (
            {"message": message, "expected": record.expected} if record.expected else message
        )
    return turns


def _trace_text(detail: RunDetail) -> str:
    record = detail_record(detail)
    return readable(
        [value for key, value in record.items() if key not in ("input", "expected", "turns")]
    )
