"""Plays a conversation against a target, turn by turn, inside one run."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

from evalgate.definitions.suite import SuiteCase
from evalgate.definitions.turns import Turn
from evalgate.llm.billing import billed_to
from evalgate.llm.meter import current_meter
from evalgate.runner.deadline import Overdue, seconds_left, within
from evalgate.runner.execute import price_usage
from evalgate.runner.grading import check_turn
from evalgate.schema.conversation import turns_in
from evalgate.schema.errors import Aborted
from evalgate.schema.jsonvalue import JsonObject, TooLarge, copy_json, utf8_size
from evalgate.schema.limits import MAX_OUTPUT_BYTES, MIB
from evalgate.schema.run import Run, TurnRecord
from evalgate.schema.session_ids import new_session_id
from evalgate.schema.text import plural
from evalgate.targets.base import Runtime, TakeTurn, Target, TurnInput
from evalgate.targets.output import reply_of
from evalgate.tracing.scope import Scope
from evalgate.tracing.trace import Trace, Watcher, describe_exception
from evalgate.tracing.turns import Turns, current_turn
from evalgate.tracing.workers import Ending

# What the simulated user may take over one message: so many timeouts, and at least this long.
_USER_TIMEOUTS = 5
_USER_SECONDS = 10.0


class UserMessage(NamedTuple):
    """What a simulated user says next. Only its last message may be empty."""

    text: str
    is_last: bool = False


# Takes what the user and the assistant have said so far, as `{"role", "content"}`.
NextMessage: TypeAlias = Callable[[list[JsonObject]], Awaitable[UserMessage]]


class Conversation:
    """One run's turns: the scripted ones, and then the simulated user's."""

    def __init__(
        self, entry: SuiteCase, runtime: Runtime, next_message: NextMessage | None = None
    ) -> None:
        self._entry, self._case, self._runtime = entry, entry.case, runtime
        self._next_message = next_message
        self._user_is_done = entry.case.user is None
        self._transcript: list[JsonObject] = []
        self._take_turn: TakeTurn | None = None
        self._seconds_left = 0.0
        self._bytes = 0
        # What ended it early, if that was the simulated user: an error, and a reason to not decide.
        self._error: str | None = None
        self._undecided: str | None = None

    async def play(
        self,
        trace: Trace,
        work: Callable[[], Awaitable[object]],
        scope: Scope,
        watch: Watcher | None,
    ) -> Ending:
        """Do `work`, which calls `take_turn`, once a turn. The turns share the timeout."""
        run, timeout = trace.run, self._runtime.timeout
        reply, error = (None, ""), None
        run.session_id, self._seconds_left = new_session_id(), timeout
        trace.turns = turns = Turns(trace)

        async def timed() -> tuple[object, str]:
            current_turn.set(len(run.turns))
            reply = reply_of(trace, await work())
            self._seconds_left = seconds_left()
            self._bytes += utf8_size(reply[1])
            if self._bytes > MAX_OUTPUT_BYTES:
                raise TooLarge(
                    f"the replies together are past the limit of {MAX_OUTPUT_BYTES // MIB} MiB"
                )
            return reply

        while turn := await self._next_turn(trace, timeout):
            record = TurnRecord(turn.message, simulated=len(run.turns) >= len(self._case.turns))
            record.expected = turn.expected.to_wire() if turn.expected else None
            if watch:
                watch.catch_up()
            turns.begin(trace, record)
            self._transcript.append({"role": "user", "content": turn.message})
            began_ms = _target_ms(trace)
            reply, error = await within(
                self._seconds_left, timed, scope, lambda _: trace.waiting.note_timeout(timeout)
            )
            trace.stop_clock()
            if error is None:
                self._hear(record, *reply)
            goes_on = error is None and self._has_more(run)
            if goes_on and watch and not trace.aborted:
                await watch.pause()
            if goes_on:
                trace.finish_streams()
            record.duration_ms = max(0.0, _target_ms(trace) - began_ms)
            if not goes_on or _is_broken(trace):
                break
            record.finished = True
            await self._check(trace, turns)
        return reply, error

    def take_turn(self, target: Target, trace: Trace) -> Awaitable[object]:
        """Give the target the turn that has begun."""
        run = trace.run
        self._take_turn = self._take_turn or target.converse(trace)
        messages = copy_json([*run.messages, *self._transcript])
        expected = run.for_turn(len(run.turns))
        if expected.expectation is None and not self._has_more(run):
            expected = run
        turn = TurnInput(
            len(run.turns),
            run.turns[-1].message,
            messages,
            copy_json(run.variables),
            str(run.session_id),
            expected.expected,
        )
        trace.start_clock()
        return self._take_turn(turn)

    def conclude(self, trace: Trace) -> None:
        """Complete the run, once it is known whose fault any failure was."""
        run, meter = trace.run, current_meter()
        run.transcript = self._transcript
        run.duration_ms = sum(record.duration_ms for record in run.turns)
        last = run.turns[-1] if run.turns else None
        if last and (trace.fault or trace.doubt or not last.finished):
            last.finished = not (run.error or run.undecided or (meter and meter.denials))
        if run.error or run.undecided:
            return
        run.error, run.undecided = self._error, self._undecided
        if self._has_more(run) and not (run.error or run.undecided):
            run.undecided = f"unavailable: a model call was unanswered after turn {len(run.turns)}"

    async def _check(self, trace: Trace, turns: Turns) -> None:
        """Run the checks and metrics of the turn that has just ended. Other graders can wait."""
        entry, number = self._entry, len(turns.records)
        graders = zip(entry.graders, entry.grader_turns, strict=False)
        if own := [grader for grader, turn in graders if turn == number and grader.code]:
            price_usage(trace.run, self._runtime)
            await check_turn(turns.records[-1], turns.so_far(trace), own, self._runtime.timeout)

    def _has_more(self, run: Run) -> bool:
        return len(run.turns) < len(self._case.turns) or not self._user_is_done

    def _hear(self, record: TurnRecord, output: object, text: str) -> None:
        # A copy, since an app may return state that its next turn changes.
        record.output, record.reply = copy_json(output), text
        record.reply_is_json = not isinstance(output, str)
        self._transcript.append({"role": "assistant", "content": text})

    async def _next_turn(self, trace: Trace, timeout: float) -> Turn | None:
        run, scripted, user = trace.run, self._case.turns, self._case.user
        if len(run.turns) < len(scripted):
            return scripted[len(run.turns)]
        assert user is not None
        if len(run.turns) - len(scripted) == user.max_turns:
            self._error = (
                "the conversation ran out of turns: the simulated user had not finished after "
                f"{plural(user.max_turns, 'message')}. Raise max_turns if it needs more."
            )
            return None
        if (said := await self._ask_user(run, timeout)) is None:
            return None
        if not said.text.strip():
            self._user_is_done = True
            if not (said.is_last and run.turns):
                self._undecided = "the simulated user said nothing, so the target was not tested"
            return None
        self._user_is_done = said.is_last
        return Turn(said.text)

    async def _ask_user(self, run: Run, timeout: float) -> UserMessage | None:
        """Ask the simulated user, outside the trace. None means that it gave no usable answer."""
        next_message = self._next_message
        assert next_message is not None
        earlier = [{"role": role, "content": text} for role, text in turns_in(run.messages) if text]
        heard = copy_json([*earlier, *self._transcript])
        seconds = max(_USER_TIMEOUTS * timeout, _USER_SECONDS)
        with billed_to(run.simulator_usage):
            said, error = await within(seconds, lambda: next_message(heard))
        if isinstance(error, Aborted):
            raise error
        if isinstance(error, Overdue):
            self._undecided = f"unavailable: the simulated user said nothing in {seconds:g} s"
        elif error is not None:
            self._undecided = describe_exception(error)
        message: UserMessage | None = said
        return message


def _target_ms(trace: Trace) -> float:
    """Read a clock that counts replayed calls at their recorded time, and no provider's trouble."""
    meter = current_meter()
    return trace.taken_ms() + (meter.replayed_ms if meter else 0)


def _is_broken(trace: Trace) -> bool:
    """Whether the turn went wrong although the target replied, as after an outage that it hid."""
    meter, calls = current_meter(), trace.model_calls
    if trace.fault or trace.aborted or trace.doubt or (meter and meter.denials):
        return True
    return bool(calls.failure() or calls.abandoned())
