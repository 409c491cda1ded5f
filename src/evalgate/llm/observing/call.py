"""Follows one observed model call, from its request to what it adds to the run, with no I/O."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress

from evalgate.llm import aws
from evalgate.llm.billing import current_bill
from evalgate.llm.failures import Failure, classify, no_answer
from evalgate.llm.meter import Exchange, Ticket, current_meter
from evalgate.llm.names import family
from evalgate.llm.observing import blame, cohere, eventstream, pacing
from evalgate.llm.observing.recognising import ModelRequest
from evalgate.llm.observing.replies import (
    Reading,
    completion_of,
    read_reply,
    read_usage,
    take_results,
)
from evalgate.llm.observing.setting import current_setting
from evalgate.llm.observing.streams import assembly_for
from evalgate.llm.pacing import Slot
from evalgate.llm.providers.base import MALFORMED, Tokens
from evalgate.llm.providers.openai import BROKE_OFF
from evalgate.schema.errors import Aborted, EvalgateError, Unavailable
from evalgate.schema.jsonvalue import Json
from evalgate.schema.run import ToolCall, Usage
from evalgate.schema.text import shorten
from evalgate.tracing.mocking import SelectiveMocks, held_back_by, is_held_back
from evalgate.tracing.model_calls import ModelCall
from evalgate.tracing.trace import Trace, current_trace
from evalgate.tracing.waits import Waiting

_UNKNOWN = Tokens(None, None)
# A name that is still being streamed, and how pydantic-ai asks for structured output.
_NOT_TOOLS = ("", "final_result")
# An app's own service may have the paths of these, and answer in plain text.
_ANY_REPLY = ("other", "ollama", "cohere")
_JSON_OR_EVENTS = re.compile(rb"\A\W*?[\[{]|^data:", re.MULTILINE)


def is_observed() -> bool:
    """Whether a model call made here would join a run, a meter or a bill."""
    return bool(current_trace() or current_meter()) or current_bill() is not None


def goes_unseen(model: str, how: str, remedy: str, *, offers_tools: bool) -> None:
    """Note a call that no hook will see, whose cost is unknown. Under a meter, refuse it."""
    trace = current_trace()
    reason = f"{how}, which evalgate cannot observe"
    if current_meter():
        error = Aborted(f"{reason}, record, replay or budget. {remedy}")
        if trace:
            trace.abort(error)
        raise error
    if (bill := current_bill()) is not None:
        bill.append(Usage(model, None, None))
    if trace:
        trace.run.usage.append(Usage(model, None, None))
        if offers_tools:
            trace.lose_sight(reason)


class ObservedCall:
    """A model call that the app makes through its own SDK.

    Its methods raise only to stop the app on purpose, as a replay or a budget may.
    """

    def __init__(self, request: ModelRequest, sent: object) -> None:
        """`sent` is the request's body stream, by which the SDK's exceptions are known."""
        self.request = request
        self._ticket: Ticket | None = None
        self._settled = False
        self._sent = sent
        self._owner = current_trace()
        self._bill = current_bill()
        self._setting = current_setting()
        self._started = time.perf_counter()
        self._status: int | None = None
        self._headers: Mapping[str, str] = {}
        self._chunks: list[bytes] = []
        self._stream = assembly_for(request.dialect)
        self._frames: eventstream.Decoder | None = None
        self._asked: list[ToolCall] = []
        self._made: ModelCall | None = None
        self._slot: Slot | None = None

    @property
    def _trace(self) -> Trace | None:
        return None if self._owner is None or self._owner.closed else self._owner

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def wants_the_rest(self) -> bool:
        return self._ticket is not None and not self._settled

    @property
    def awaits_usage(self) -> bool:
        """Whether the model has stopped, and only the end of its stream is to come."""
        return self._stream.finished and not self._settled

    @property
    def holds_next_step(self) -> bool:
        """Whether the reply asks for the graded action, so that the app must see no more of it."""
        trace = self._trace
        if trace is None or trace.checkpoint is None or not self._asked:
            return False
        return trace.checkpoint.ends_at(c for c in trace.observed if c.name not in _NOT_TOOLS)

    def begin(self, content: bytes) -> Exchange | None:
        """Start the call, and return the recorded answer if there is one to serve."""
        request = self.request
        if trace := self._trace:
            if trace.checkpoint and trace.checkpoint.has_stopped:
                trace.checkpoint.stop(trace)
            label = f"{request.model}: {request.host}"
            self._made = blame.begin_call(trace, label, is_auxiliary=request.is_auxiliary)
            blame.note_retry(trace, self.request)
            with suppress(*MALFORMED):
                for call in take_results(self.request, list(trace.observed)):
                    trace.end(call, call.output, call.error)
                    _check_source(trace, call)
        if meter := current_meter():
            try:
                self._ticket = meter.begin(
                    request.url, content, request.model, has_usage=request.has_usage
                )
            except (Aborted, Unavailable) as refusal:
                if trace and isinstance(refusal, Aborted):
                    trace.abort(refusal)
                self._end(refusal)
                raise
        recorded = self._ticket.recorded if self._ticket else None
        if recorded and self._is_binary(recorded.status, recorded.content_type):
            as_chunks = "/converse-stream" not in request.url
            return recorded._replace(body=eventstream.encode(recorded.body, as_chunks=as_chunks))
        return recorded

    def _is_binary(self, status: int, content_type: str) -> bool:
        """Whether a reply is an AWS event stream. A gateway may send its events as text."""
        is_stream = self.request.provider == "bedrock" and self.request.streamed and status < 300
        return is_stream and not content_type.startswith("text/")

    def take_slot(self, content: bytes) -> None:
        """Block until the provider's limits let a live call be sent."""
        with self._queued(content) as (slot, waiting):
            slot.wait_blocking(waiting)

    async def take_slot_async(self, content: bytes) -> None:
        with self._queued(content) as (slot, waiting):
            await slot.wait(waiting)

    @contextmanager
    def _queued(self, content: bytes) -> Iterator[tuple[Slot, Waiting]]:
        providers = self._setting.prices.providers
        slot = self._slot = pacing.slot_for(self.request, content, providers, self._made)
        try:
            yield slot, self._owner.waiting if self._owner else Waiting()
        except BaseException:
            self.cancelled()
            raise
        self._started = time.perf_counter()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark a time in which the app waits for the reply, or for more of it."""
        slot, owner = self._slot, self._owner
        if slot:
            slot.attend()
        try:
            with owner.waiting.calling(self.request.host) if owner else nullcontext():
                yield
        finally:
            if slot:
                slot.set_aside()

    def answered(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self._headers = status, headers
        if self._is_binary(status, headers.get("content-type", "")):
            self._frames = eventstream.Decoder()
        if trace := self._trace:
            # An app may drop a stream without closing it.
            trace.unfinished[self] = self.left

    def feed(self, chunk: bytes) -> None:
        """Take a chunk before the app gets it, as the app may act on it or read no further."""
        if self._settled:
            return
        chunk = self._frames.feed(chunk) if self._frames else chunk
        self._chunks.append(chunk)
        if not self.request.streamed:
            return
        if self._stream.feed(chunk) and (reading := self._read_stream()):
            self._add_calls(reading.calls)
        if self._stream.ended:
            self.ended()

    def ended(self) -> None:
        """Note that the body has come to its end."""
        if not self._settle():
            return
        assert self._status is not None
        body, stream = b"".join(self._chunks), self._stream
        if not 200 <= self._status < 300:
            self._finish_ticket(body, None)
            if self._status >= 400:
                self._fail(classify(self._status, self._headers, body.decode(errors="replace")))
            else:
                self._give_up()
            return
        if self.request.streamed:
            stream.feed(b"\n\n")
        if stream.error:
            self._break_off(blame.error_event(stream.error))
        elif stream.events and not stream.finished and not stream.garbled:
            self._break_off(Failure("outage", "broke off its reply: the stream ended early"))
        elif stream.events:
            self._accept(self._read_stream(), body)
        else:
            self._accept_whole(body)

    def left(self) -> None:
        """Note that the app reads no further."""
        if self._stream.finished:
            self.ended()
        elif self._settle() and self._status is not None:
            self._abandon()
            if (trace := self._trace) and self._read_stream():
                trace.seen = True
            if self._chunks:
                self._end(None)
            else:
                self._give_up()

    def cancelled(self) -> None:
        """Note that the app stopped waiting, as it does at a time limit of its own."""
        if self._stream.finished:
            self.ended()
        elif self._settle():
            if self._status is not None:
                self._abandon()
            self._give_up()

    def unsent(self, error: Exception) -> None:
        """Note a request that is not valid HTTP. The error's words may hold a header's value."""
        if self._settle():
            cause = f"{type(error).__name__}; check the app's key and base URL"
            self._end(EvalgateError(f"the request to {self.request.model} was not sent: {cause}"))

    def lost(self, error: BaseException) -> None:
        """Note that the connection failed."""
        if self._stream.finished:
            self.ended()
            self._fail(no_answer(error, began=True))
        elif self._settle():
            if self._status is not None:
                self._abandon()
            self._fail(no_answer(error, began=self._status is not None))

    def _settle(self) -> bool:
        was_open, self._settled = not self._settled, True
        # A refused call keeps its slot until the pause has begun.
        if self._slot and self._status != 429:
            self._slot.release()
        if self._owner:
            self._owner.unfinished.pop(self, None)
        return was_open

    def _read_stream(self) -> Reading | None:
        stream = self._stream
        with suppress(*MALFORMED):
            return read_reply(self.request.dialect, stream.body()) if stream.events else None
        return None

    def _accept_whole(self, body: bytes) -> None:
        value: Json = None
        with suppress(*MALFORMED):
            value = json.loads(body)
            # Gemini streams one array, unless it is asked for events.
            if isinstance(value, list) and self.request.dialect == "google":
                for event in value:
                    self._stream.take(event)
                value = self._stream.body() if self._stream.finished else None
        reading = read_reply(self.request.dialect, value)
        if reading is None and isinstance(value, dict) and value.get("error"):
            self._fail(blame.error_event(value))
        elif _broke_off(value):
            self._break_off(Failure("outage", "broke off its reply"))
        elif self.request.dialect not in _ANY_REPLY and not _JSON_OR_EVENTS.search(body):
            self._fail(classify(200, self._headers, body.decode(errors="replace")))
        else:
            self._accept(reading, body)

    def _accept(self, reading: Reading | None, body: bytes) -> None:
        if self._slot:
            self._slot.answered()
        request = self.request
        usage = self._usage(read_usage(body) if request.is_auxiliary else reading)
        if request.is_moderation and usage.tokens is None:  # OpenAI's counts no tokens.
            cost = self._setting.prices.cost(request.model, 0, 0, url=request.url)
            self._finish_ticket(body, cost)
        else:
            self._finish_ticket(body, usage.cost_usd)
            self._count(usage)
        if not (trace := self._trace):
            return
        self._end(None)
        if self.request.is_auxiliary:
            return
        self._add_turns(trace, reading)
        if reading:
            trace.seen = True
            self._add_calls(reading.calls)
        if (reading is None or self._stream.garbled) and self.request.offers_tools:
            trace.lose_sight(f"the reply of {self.request.model} could not be read")
        if trace.checkpoint and self.holds_next_step:
            trace.checkpoint.stop(trace)

    def _break_off(self, failure: Failure) -> None:
        self._fail(failure)
        self._abandon()

    def _abandon(self) -> None:
        """Give up on a partial reply, whose cost is unknown."""
        if self._ticket:
            self._ticket.abandon()
        self._count(self._usage(None))
        if (trace := self._trace) and (reading := self._read_stream()):
            self._add_turns(trace, reading)
            self._add_calls(reading.calls)

    def _count(self, usage: Usage) -> None:
        if self._bill is not None:
            self._bill.append(usage)
        if trace := self._trace:
            trace.run.usage.append(usage)

    def _fail(self, failure: Failure) -> None:
        if self._slot:
            pacing.note_failure(self._slot, self.request, failure)
        if trace := self._trace:
            self._end(blame.note_failure(trace, self.request, self._sent, failure, self._started))

    def _end(self, error: EvalgateError | None) -> None:
        if (trace := self._trace) and self._made:
            trace.model_calls.end(self._made, error)

    def _give_up(self) -> None:
        if (trace := self._trace) and self._made:
            trace.model_calls.give_up(self._made)

    def _add_turns(self, trace: Trace, reading: Reading | None) -> None:
        assert self._made
        with suppress(*MALFORMED):
            completion = completion_of(self._made.began, self.request, reading)
            trace.dialogue.completions.append(completion)

    def _finish_ticket(self, body: bytes, cost: float | None) -> None:
        if self._ticket and self._status:
            content_type = self._headers.get("content-type", "")
            kept = aws.kept_headers(self._headers)
            exchange = Exchange(self._status, content_type, body, self.seconds, kept)
            self._ticket.finish(exchange, cost)

    def _usage(self, reading: Reading | None) -> Usage:
        request, prices = self.request, self._setting.prices
        tokens = reading.tokens if reading else _UNKNOWN
        if tokens.input is None or tokens.output is None:
            tokens = self._stream.tokens or aws.tokens_in(self._headers) or tokens
        model = request.model
        cost = prices.cost(model, *tokens, url=request.url)
        # A deployment's name need not say which model it is.
        if cost is None and reading and reading.name and family(reading.name):
            served = f"{request.provider}:{reading.name}"
            cost = prices.cost(served, *tokens, url=request.url)
            model = model if cost is None and family(request.name) else served
        return Usage(model, tokens.input, tokens.output, cost)

    def _add_calls(self, calls: list[ToolCall]) -> None:
        """Add the tool calls so far to the run. In a stream, the earlier ones have grown since."""
        if not (trace := self._trace):
            return
        for known, call in zip(self._asked, calls, strict=False):
            known.name, known.args, known.id = call.name, call.args, call.id
            if call.output is not None or call.error is not None:
                trace.end(known, call.output, call.error)
        for call in calls[len(self._asked) :]:
            self._asked.append(call)
            trace.observe(call)
        held_back = held_back_by(trace.mocks)
        for call in calls if trace.mocks and not self.holds_next_step else ():
            is_held = call.name not in _NOT_TOOLS and is_held_back(call.name, held_back)
            if is_held and not self._setting.is_mockable(call.name):
                trace.stop(
                    f"the model asked for {shorten(call.name)}, which is not a @tool, so no mock "
                    "can stand in for it and a replay must not reach the real one. Mark it with "
                    "@tool or mockable(), remove the case's tool_mocks, or set "
                    'recorded_tool_unmatched_policy="call" to let it run.'
                )


def _check_source(trace: Trace, call: ToolCall) -> None:
    """Leave a replay undecided if a tool that it holds back seems to have answered unseen."""
    mocks = trace.mocks
    if (
        isinstance(mocks, SelectiveMocks)
        and call.error is None
        and is_held_back(call.name, mocks.held_back)
        and not any(ran.name == call.name for ran in trace.executed)
    ):
        trace.doubt = trace.doubt or mocks.doubt_result(call.name, call.output)


def _broke_off(body: Json) -> bool:
    with suppress(*MALFORMED):
        if body.get("finish_reason") in cohere.BROKE_OFF:
            return True
        return body["choices"][0]["finish_reason"] in BROKE_OFF
    return False
