"""Applies a case's graders to a run, and withholds outcomes that an unseen call could change."""

import asyncio
import dataclasses
import functools
import inspect
import math
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from evalgate.graders.base import PASSED, Finding, Grader, Measurement
from evalgate.graders.calibration import calibration
from evalgate.graders.judging.identity import criteria_hash
from evalgate.graders.judging.judge import judge
from evalgate.graders.metrics import Metric
from evalgate.graders.scores import assertion_misses
from evalgate.graders.trace import TraceGrader
from evalgate.graders.unknowns import unknown_part
from evalgate.llm.billing import billed_to
from evalgate.llm.meter import current_meter
from evalgate.llm.observing.blame import raise_if_misconfigured, unobserved_outage
from evalgate.runner.deadline import Overdue, within
from evalgate.schema.errors import Aborted, EvalgateError, GraderError, Unavailable
from evalgate.schema.limits import MAX_GRADERS
from evalgate.schema.results import REASON_CHARACTERS, Outcome
from evalgate.schema.run import Run, TurnRecord, Usage
from evalgate.schema.secrets import mask
from evalgate.schema.text import shorten_middle
from evalgate.schema.tracebacks import user_traceback
from evalgate.targets.base import stop_noting_reads
from evalgate.tracing.background.reach import ANY, Reach
from evalgate.tracing.debugging import post_mortem
from evalgate.tracing.trace import describe_exception

_NOT_GRADED = Finding(False, "not graded: the target gave no output")
_CUT_SHORT = "cannot tell: the conversation was cut short before anything had been traced"
# The ways in which a check can get at `run.tool_calls`.
_READS_CALLS = frozenset({"tool_calls", "getattr", "attrgetter", "vars", "asdict", "__dict__"})


async def grade(
    run: Run, graders: Sequence[Grader], timeout: float, turns: Sequence[int | None] = ()
) -> list[Outcome]:
    """An outcome for each grader, then one for each failed assertion. Raises only Aborted.

    `turns` gives each grader's turn. Those that finished are graded whatever came after them.
    """
    if turns:
        outcomes = await _grade_by_turn(run, graders, timeout, turns)
    else:
        outcomes = [] if run.undecided else await _apply(run, graders, timeout)
    if run.assertions and not run.undecided:
        outcomes += assertion_misses(run, graders, turns)
    return outcomes


def begin_grading(
    run: Run, graders: tuple[Grader, ...], timeout: float, turns: Sequence[int | None]
) -> list[Outcome] | Awaitable[list[Outcome]]:
    """Do as `grade`, at once if nothing has to be awaited."""
    if turns or run.undecided or run.unknown or run.assertions or not _answer_at_once(graders):
        return grade(run, graders, timeout, turns)
    outcomes: list[Any] = []
    for index, grader in enumerate(graders):
        outcomes.append(_check(index, grader, run, timeout))
    return outcomes


@functools.lru_cache(maxsize=256)
def _answer_at_once(graders: tuple[Grader, ...]) -> bool:
    return all(
        type(grader).grade.__annotations__.get("return") is Finding
        and not inspect.iscoroutinefunction(grader.grade)
        for grader in graders
    )


async def _grade_by_turn(
    run: Run, graders: Sequence[Grader], timeout: float, turns: Sequence[int | None]
) -> list[Outcome]:
    groups: dict[int | None, list[int]] = {}
    for index, turn in enumerate(turns):
        groups.setdefault(turn, []).append(index)
    outcomes = []
    for turn, indexes in groups.items():
        own = [graders[index] for index in indexes]
        if turn and turn <= len(run.turns) and run.turns[turn - 1].finished:
            found = await _grade_turn(run, turn, own, timeout)
        elif run.undecided:
            continue
        elif turn is None:
            found = await _apply(run, own, timeout)
        else:
            fate = "never ran" if turn > len(run.turns) else "did not finish"
            finding = Finding(False, f"not graded: turn {turn} {fate}")
            found = [_outcome(at, grader, finding) for at, grader in enumerate(own)]
        outcomes += [
            dataclasses.replace(outcome, grader_index=indexes[outcome.grader_index], turn=turn)
            for outcome in found
        ]
    return sorted(outcomes, key=lambda outcome: outcome.grader_index)


class _Checked(NamedTuple):
    """The outcomes of a turn's own functions, and the turn as they saw it."""

    seen: object
    outcomes: dict[Grader, Outcome]


async def check_turn(
    record: TurnRecord, turn: Run, graders: Sequence[Grader], timeout: float
) -> None:
    """Apply graders to a turn as it ends, before the next changes the state that they may read."""
    outcomes = await _apply(turn, graders, timeout)
    record.early_outcomes = _Checked(_content(turn), dict(zip(graders, outcomes, strict=True)))


def _content(turn: Run) -> object:
    calls = [(call.name, call.args) for call in turn.tool_calls]
    steps = [step.name for step in turn.steps]
    return turn.text, turn.expectation, calls, steps, turn.context, turn.context_ids


async def _grade_turn(
    run: Run, number: int, graders: Sequence[Grader], timeout: float
) -> list[Outcome]:
    turn, checked = run.for_turn(number), run.turns[number - 1].early_outcomes
    # A later turn may have reported this one's calls, or run one that this one only asked for.
    known = (
        checked.outcomes
        if isinstance(checked, _Checked) and checked.seen == _content(turn)
        else None
    )
    outcomes = await _apply(turn, graders, timeout, known)
    if not run.has_trace and (run.error or run.undecided):
        for index, grader in enumerate(graders):
            if isinstance(grader, TraceGrader):
                outcomes[index] = _crash(index, grader, GraderError(_CUT_SHORT))
    return outcomes


async def _apply(
    run: Run,
    graders: Sequence[Grader],
    timeout: float,
    known: Mapping[Grader, Outcome] | None = None,
) -> list[Outcome]:
    checks = []
    for index, grader in enumerate(graders):
        if known and grader in known:
            checks.append(dataclasses.replace(known[grader], grader_index=index))
        elif run.unknown and type(grader) is not judge and (why := unknown_part(run, grader)):
            checks.append(_cannot_tell(index, grader, why))
        elif type(grader) is calibration:
            checks.append(await _calibrate(index, grader, run, timeout))
        elif type(grader) is not judge:
            outcome = _check(index, grader, run, timeout)
            checks.append(outcome if isinstance(outcome, Outcome) else await outcome)
    return checks if len(checks) == len(graders) else await _with_judges(run, graders, checks)


async def _with_judges(run: Run, graders: Sequence[Grader], checks: list[Outcome]) -> list[Outcome]:
    """Adds the outcomes of the judges, which are told the checks' results."""
    # A metric that measured has not said that the run is good, and its value may vary.
    told = [outcome for outcome in checks if outcome.name is None]
    judging = [
        asyncio.create_task(_judge(index, grader, run, told))
        for index, grader in enumerate(graders)
        if type(grader) is judge
    ]
    try:
        judged = await asyncio.gather(*judging)
    finally:
        for task in judging:
            task.cancel()
    return sorted(checks + judged, key=lambda outcome: outcome.grader_index)


async def _judge(index: int, grader: judge, run: Run, checks: list[Outcome]) -> Outcome:
    if run.error:
        return _outcome(index, grader, _NOT_GRADED)
    if why := unknown_part(run, grader):
        return _cannot_tell(index, grader, why)
    try:
        with billed_to(None):
            said = await grader.grade(run, checks)
    except Exception as error:
        return _crash(index, grader, error)
    passed = grader.accepts(said.verdict) and not said.crashed
    outcome = _outcome(index, grader, Finding(passed, said.reasoning))
    outcome.crashed = said.crashed or said.verdict is None
    outcome.verdict, outcome.evidence = said.verdict, said.evidence
    outcome.model, outcome.usage = said.model and mask(said.model), said.usage
    outcome.criteria_hash = criteria_hash(grader)
    return outcome


async def _calibrate(index: int, grader: calibration, run: Run, timeout: float) -> Outcome:
    """Apply the grader under test to the run that a person labelled, and take its verdict."""
    from evalgate.graders.recorded_run import check_outcomes, original_run, read_recorded_run

    if run.error:
        return _outcome(index, grader, _NOT_GRADED)
    try:
        recorded, tested = read_recorded_run(run.variables), grader.grader
        original = original_run(run, recorded, for_judge=type(tested) is judge)
        tested.check_case(original.expectation)
    except EvalgateError as error:
        return _crash(index, grader, error)
    if type(tested) is judge:
        said = await _judge(index, tested, original, check_outcomes(recorded))
    else:
        (said,) = await grade(original, [tested], timeout)
    return grader.relabel(said, index)


def _check(index: int, grader: Grader, run: Run, timeout: float) -> Outcome | Awaitable[Outcome]:
    if run.error and grader.metric_name:
        return _outcome(index, grader, _NOT_GRADED)
    try:
        finding = grader.grade(run)
    except Exception as error:
        return _crash(index, grader, error)
    if finding is PASSED:
        return _plain_pass(index, grader)
    if isinstance(finding, (Finding, Measurement)):
        return _answered(index, grader, run, finding)
    if run.error and inspect.iscoroutine(finding):
        finding.close()
        return _outcome(index, grader, _NOT_GRADED)
    return _await_check(index, grader, run, finding, timeout)


async def _await_check(
    index: int, grader: Grader, run: Run, pending: Awaitable[object], timeout: float
) -> Outcome:
    meter = current_meter()
    denied = len(meter.denials) if meter else 0
    bill: list[Usage] = []

    def start() -> Awaitable[object]:
        stop_noting_reads()
        return pending

    with billed_to(bill):
        finding, error = await within(math.inf if grader.has_own_time_limit else timeout, start)
    if meter and len(meter.denials) > denied:
        error = meter.denials[-1]
    if isinstance(error, Overdue):
        error = GraderError(f"the grader did not finish within {timeout:g} s")
    outcome = (
        _answered(index, grader, run, finding) if error is None else _crash(index, grader, error)
    )
    if bill:
        outcome.usage = [*outcome.usage, *bill]
    return outcome


def _answered(index: int, grader: Grader, run: Run, answer: object) -> Outcome:
    """Make the outcome of a check's finding, or of a metric's measurement."""
    if not isinstance(answer, Measurement):
        if run.unknown and (why := unknown_part(run, grader, cast(Finding, answer).passed)):
            return _cannot_tell(index, grader, why)
        return _outcome(index, grader, cast(Finding, answer))
    try:
        if answer.missed:
            finding = Finding(False, answer.reason)
        elif answer.value is None:
            raise GraderError(answer.reason or f"{grader.label} gave no value")
        else:
            finding = cast(Metric, grader).finding(run, answer)
    except EvalgateError as error:
        outcome = _crash(index, grader, error)
    else:
        outcome = _outcome(index, grader, finding)
        outcome.value = answer.value
    outcome.usage, outcome.model = answer.usage, answer.model and mask(answer.model)
    return outcome


@functools.lru_cache(maxsize=MAX_GRADERS)
def _plain_pass(index: int, grader: Grader) -> Outcome:
    """A passing outcome that every case of a suite shares, so it must not be changed."""
    return _outcome(index, grader, PASSED)


def _outcome(index: int, grader: Grader, finding: Finding) -> Outcome:
    reasoning = finding.reasoning and shorten_middle(finding.reasoning, REASON_CHARACTERS)
    outcome = Outcome(index, grader.kind, grader.label, grader.severity, finding.passed, reasoning)
    outcome.name = grader.metric_name
    return outcome


def _cannot_tell(index: int, grader: Grader, why: str) -> Outcome:
    return _crash(index, grader, GraderError(f"cannot tell: {why}"))


def _crash(index: int, grader: Grader, error: BaseException) -> Outcome:
    if isinstance(error, Aborted):
        raise error
    if isinstance(error, EvalgateError):
        reason = str(error)
    else:
        raise_if_misconfigured(error)
        post_mortem(error)
        reason = f"the grader raised {describe_exception(error)}\n{user_traceback(error)}".rstrip()
    outcome = _outcome(index, grader, Finding(False, reason))
    outcome.crashed = True
    outcome.met_an_outage = isinstance(error, Unavailable) or bool(unobserved_outage(error))
    return outcome


def withhold(run: Run, graders: Sequence[Grader], outcomes: list[Outcome]) -> list[Outcome]:
    if not (run.missed_calls or run.unknown or any(turn.missed_calls for turn in run.turns)):
        return outcomes
    withheld = []
    for outcome in outcomes:
        seen = _seen_by(outcome, run)
        missed = seen.missed_calls.copy()
        why = next(
            (why for name, why in missed.items() if _depends_on(seen, graders, outcome, name)), ""
        )
        if not (why or outcome.crashed) and outcome.grader_index < len(graders):
            why = unknown_part(seen, graders[outcome.grader_index], outcome.passed)
        if why:
            outcome = dataclasses.replace(
                outcome,
                passed=False,
                crashed=True,
                verdict=None,
                value=None,
                reasoning=f"cannot tell: {why}",
            )
        withheld.append(outcome)
    return withheld


def rests_on_calls(run: Run, graders: Sequence[Grader], outcomes: list[Outcome]) -> bool:
    return any(_depends_on(_seen_by(each, run), graders, each, ANY) for each in outcomes)


def _seen_by(outcome: Outcome, run: Run) -> Run:
    """The run as the outcome's grader saw it."""
    return run.for_turn(outcome.turn) if outcome.turn and outcome.turn <= len(run.turns) else run


@functools.lru_cache(maxsize=256)
def reads_calls(graders: tuple[Grader, ...]) -> bool:
    """Cached, since it is asked for every case, and most share their graders."""
    for grader in graders:
        kind: type = type(grader)
        if _may_read_calls(kind) or (grader.code and _code_reads_calls(grader)):
            return True
        if grader.members and reads_calls(tuple(grader.members)):
            return True
    return False


@functools.cache
def _may_read_calls(kind: type) -> bool:
    """Cached: this is asked for every case, and `isinstance` is slow on an abstract class."""
    return cast(type[Grader], kind).reads_tool_calls or issubclass(kind, TraceGrader | judge)


def _depends_on(run: Run, graders: Sequence[Grader], outcome: Outcome, name: str) -> bool:
    """Whether more calls of this tool could change the outcome."""
    # A failed assertion is numbered on from the graders.
    if outcome.crashed or run.error or outcome.grader_index >= len(graders):
        return False
    grader = graders[outcome.grader_index]
    if isinstance(grader, TraceGrader):
        if not run.has_trace:
            return grader.could_fail(name) or grader.could_pass(run, name)
        return grader.could_fail(name) if outcome.passed else grader.could_pass(run, name)
    if grader.members:
        return reads_calls(tuple(grader.members))
    if grader.metric_name:
        return grader.reads_tool_calls or _code_reads_calls(grader)
    if grader.code:
        return outcome.passed and _code_reads_calls(grader)
    return isinstance(grader, judge) and outcome.verdict != "fail"


@functools.lru_cache(maxsize=MAX_GRADERS)
def _code_reads_calls(grader: Grader) -> bool:
    if (code := grader.code) is None or code.parameter != "run":
        return False
    reach = Reach([code.fn])
    return ANY in reach.tools or not _READS_CALLS.isdisjoint(reach.names)
