"""Meters one attempt, over the recordings and the budget that an invocation shares."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import field

from evalgate.llm.budget import Budget
from evalgate.llm.meter import BudgetSpent, Exchange, current_meter, enter_meter
from evalgate.llm.network.guard import Guard
from evalgate.llm.recordings.case import CaseRecording
from evalgate.llm.recordings.entries import (
    Ending,
    Entry,
    RecordedRequest,
    ending_of,
    stored_response,
)
from evalgate.llm.recordings.folder import RecordingFolder
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import Aborted
from evalgate.schema.run import Usage
from evalgate.schema.session_ids import session_id_in, with_session_id

RERUN_NOT_RECORDED = (
    "--replay has no recording of this rerun. Run with --record and the same baseline, and commit "
    "the result, or pass --no-confirm"
)


@dataclass
class Metering:
    recording_folder: RecordingFolder | None
    budget: Budget | None
    guard: Guard
    # By suite: the model calls seen, and the attempts that a replay would miss on.
    calls: Counter[str] = field(default_factory=Counter)
    unreplayable: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def attempt(
        self,
        suite: str,
        case: str | None,
        repeat: int = 0,
        *,
        repeats: int = 1,
        all_repeats: bool = True,
        is_rerun: bool = False,
    ) -> Iterator["AttemptMeter"]:
        """Make a meter current. On leaving, raise what the code inside may have caught."""
        recording_folder = self.recording_folder
        recording = None
        if recording_folder:
            recording = (recording_folder.reopen if is_rerun else recording_folder.open)(
                suite, case
            )
        who = f"{'the fixture' if case is None else f'case {case!r}'} of suite {suite!r}"
        meter = AttemptMeter(recording, repeat, self.budget, self.guard, who, offline=self.offline)
        meter.is_rerun = is_rerun
        enter_meter(meter)
        try:
            self.guard.raise_if_refused()
            with nullcontext() if case is None else self.guard.everywhere():
                yield meter
            meter.raise_if_aborted()
            self.guard.raise_if_refused(who)
        finally:
            meter.has_ended = True
            enter_meter(None)
            self.calls[suite] += meter.calls
            if recording_folder:
                is_kept = meter.keep_live_calls()
                self.unreplayable[suite] += not (is_kept or (is_rerun and self.offline))
                whole = meter.ran_to_its_end and is_kept
                if is_rerun:
                    recording_folder.end_rerun(suite, case, repeat, whole=whole)
                else:
                    recording_folder.end_attempt(
                        suite, case, whole=whole, repeats=repeats, all_repeats=all_repeats
                    )

    @contextmanager
    def unrecorded(self, what: str) -> Iterator["AttemptMeter"]:
        """Meter work that has no recording: it is budgeted, or kept offline. `what` names it."""
        outer, meter = current_meter(), self._unrecorded(what)
        enter_meter(meter)
        try:
            yield meter
            meter.ran_to_its_end = True
            meter.raise_if_aborted()
            self.guard.raise_if_refused(what)
        finally:
            meter.has_ended = True
            enter_meter(outer)

    def enter_aftermath(self) -> None:
        """Meter the calls made after the cases: not recorded, but budgeted, or kept offline."""
        enter_meter(self._unrecorded("a scorer"))

    def _unrecorded(self, what: str) -> "AttemptMeter":
        return AttemptMeter(None, 0, self.budget, self.guard, what, offline=self.offline)

    @property
    def offline(self) -> bool:
        return bool(self.recording_folder and self.recording_folder.offline)


@dataclass
class _Call:
    meter: "AttemptMeter"
    model: str
    recorded: Exchange | None = None
    asked: RecordedRequest | None = None
    # The entry that could not be served because it is masked.
    replaces: Entry | None = None
    ending: Ending = "failure"
    entry: Entry | None = None

    def finish(self, exchange: Exchange, cost_usd: float | None) -> None:
        if self.recorded is None:
            self.meter.settle(self, exchange, cost_usd)

    def abandon(self) -> None:
        if self.recorded is None and self.meter.budget:
            self.meter.budget.lose_count(self.model)


class AttemptMeter:
    def __init__(
        self,
        recording: CaseRecording | None,
        repeat: int,
        budget: Budget | None,
        guard: Guard,
        who: str,
        *,
        offline: bool,
    ) -> None:
        """`who` names the attempt in a refusal."""
        self.budget = budget
        self.rules = guard.rules_for(who, self._note_refusal)
        self.has_ended = False
        # Which cases are rerun is up to chance, so a replay that lacks one is no faulty set-up.
        self.is_rerun = False
        self._guard, self._who = guard, who
        self.calls = self.replayed_calls = 0
        self.replayed_ms = 0.0
        self.denials: list[BudgetSpent] = []
        # Set by the runner. Until then, an entry that was not asked for may yet be needed.
        self.ran_to_its_end = False
        self._recording = recording
        self._repeat = repeat
        self._offline = offline
        self._aborted: Aborted | None = None
        self._live: list[_Call] = []
        self._is_replayable = True
        # When the attempt was waiting for answers: disjoint spans, in order.
        self._waits: list[tuple[float, float]] = []
        self._lock = threading.Lock()

    @property
    def has_recording(self) -> bool:
        return self._recording is not None

    @property
    def is_offline(self) -> bool:
        return self._offline

    def again(self) -> "AttemptMeter":
        """Make a meter for running the attempt once more, which serves its recorded calls."""
        repeat, guard, who = self._repeat, self._guard, self._who
        if self._recording is None:
            return AttemptMeter(None, repeat, self.budget, guard, who, offline=self._offline)
        self.keep_live_calls()
        return AttemptMeter(self._recording.rewound(), repeat, None, guard, who, offline=True)

    def _note_refusal(self, refusal: Aborted) -> None:
        if not self.has_ended:
            self._aborted = self._aborted or refusal
            self._is_replayable = False
        elif self.ran_to_its_end and self._offline:
            self._guard.note(refusal)

    def begin(self, url: str, body: bytes, model: str, *, has_usage: bool = True) -> _Call:
        if self.has_ended and not self.ran_to_its_end:
            raise Aborted(f"{self._who} is over, so its call to {model} was not sent")
        # A forked process would count and record in its own copy of this meter.
        if self._guard.is_forked and not self._offline:
            self.rules.refuse("model call", model)
        asked = RecordedRequest.of("POST", url, body) if self._recording else None
        call = _Call(self, model, asked=asked)
        with self._lock:
            self.calls += 1
            try:
                self._serve(call)
                if call.recorded is None:
                    if self.budget:
                        self.budget.admit(model, url, has_usage=has_usage)
                    self._live.append(call)
                elif session_id := session_id_in(body):  # The reply may repeat it.
                    reply = with_session_id(call.recorded.body, session_id)
                    call.recorded = call.recorded._replace(body=reply)
            except Aborted as error:
                self._aborted = self._aborted or error
                raise
            except BudgetSpent as error:
                self.denials.append(error)
                raise
        return call

    def admit_remote(self) -> None:
        try:
            if self.budget:
                self.budget.require_funds()
        except BudgetSpent as error:
            self.denials.append(error)
            raise

    def charge_remote(self, usage: Sequence[Usage] | None) -> None:
        try:
            if self.budget:
                self.budget.charge_remote(usage)
        except Aborted as error:
            self._aborted = self._aborted or error

    def holds(self, url: str, body: bytes) -> bool:
        asked = RecordedRequest.of("POST", url, body)
        return self._recording is not None and self._recording.holds(self._repeat, asked)

    def _serve(self, call: _Call) -> None:
        recording, asked = self._recording, call.asked
        if recording is None or asked is None:
            if self._offline:
                raise Aborted(
                    f"--replay calls no model, and {self._who}'s call to {call.model} is never "
                    "recorded. To make it, set EVALGATE_REPLAY=off."
                )
            return
        entry = recording.take(self._repeat, asked)
        if entry and not entry.is_masked:
            call.recorded = entry.exchange()
            self.replayed_calls += 1
            self.replayed_ms += entry.latency_ms - entry.overlap_ms
        elif not self._offline:
            call.replaces = entry
        elif self.is_rerun:
            raise BudgetSpent(RERUN_NOT_RECORDED)
        elif entry:
            raise Aborted(recording.explain_masked(call.model))
        else:
            raise Aborted(recording.explain_miss(self._repeat, asked, call.model))

    def settle(self, call: _Call, exchange: Exchange, cost_usd: float | None) -> None:
        ending = ending_of(exchange)
        with self._lock:
            if self.budget and (ending == "answer" or cost_usd is not None):
                try:
                    self.budget.charge(call.model, cost_usd)
                except Aborted as error:
                    self._aborted = self._aborted or error
            if call.asked and ending != "failure":
                # A refused attempt is no part of a run's latency.
                seconds = exchange.seconds if ending == "answer" else 0
                latency_ms, overlap_ms = round(seconds * 1000), int(self._overlap(seconds) * 1000)
                response = stored_response(exchange, call.asked)
                call.entry = Entry(self._repeat, call.asked, response, latency_ms, overlap_ms)
            call.ending = ending

    def _overlap(self, seconds: float) -> float:
        """Measure how much of the last `seconds` earlier answers have already accounted for."""
        now = time.perf_counter()
        start = earliest = now - seconds
        shared = 0.0
        while self._waits and self._waits[-1][1] > start:
            began, ended = self._waits.pop()
            shared += ended - max(began, start)
            earliest = min(began, start)
        self._waits.append((earliest, now))
        return min(shared, seconds)

    def providers(self, present: list[str]) -> list[str]:
        if self._recording is None:
            return present
        recorded = self._recording.providers
        if recorded is not None and (self._offline or set(recorded) <= set(present)):
            return recorded
        if not self._offline:
            self._recording.note_providers(present)
        return present

    def raise_if_aborted(self) -> None:
        if self._aborted:
            raise self._aborted

    def keep_live_calls(self) -> bool:
        """Record the live calls in the order they began. False if a replay would miss one."""
        with self._lock:
            live, self._live = self._live, []
            answers = (i for i, call in enumerate(live) if call.ending in ("answer", "filtered"))
            last = max(answers, default=-1)
            lacking: set[str] = set()
            is_masked = False
            for index, call in enumerate(live):
                assert self._recording
                assert call.asked
                # A refusal is kept only as a step on the way to an answer.
                if call.entry and index <= last:
                    self._recording.add(call.entry, call.replaces)
                    lacking.discard(call.asked.key)
                    is_masked = is_masked or call.entry.is_masked
                else:
                    lacking.add(call.asked.key)
            self._is_replayable &= not (lacking or is_masked or self.denials)
        return self._is_replayable
