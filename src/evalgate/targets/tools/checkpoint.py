"""Replays a captured case from the point at which it was frozen."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

from evalgate.schema.captured import user_turn
from evalgate.schema.conversation import tool_calls_in, tool_events
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.run import Run, ToolCall
from evalgate.schema.secrets import MARKER
from evalgate.schema.thinking import without_thinking
from evalgate.targets.tools.mocks import Mocks, UnmatchedPolicy, refuse_partial
from evalgate.tracing.trace import NextStepReached, Trace


def frozen_mocks(mocks: Sequence[JsonObject], messages: list[JsonObject]) -> list[JsonObject]:
    """Select the mocks of the calls that the conversation already holds."""
    ids = {call.id for call in tool_calls_in(messages) if call.id}
    return [mock for mock in mocks if mock.get("sourceToolExecutionId") in ids]


class Checkpoint(Mocks):
    """Serves a captured case's mocks, and can stop the run at its next step.

    An agent `resumes` from the frozen conversation, so that part's mocks are spent. Code cannot
    be resumed: it starts over, and those mocks bring it back to the same point.
    """

    def __init__(
        self,
        mocks: Sequence[JsonObject],
        policy: UnmatchedPolicy,
        messages: list[JsonObject],
        *,
        resumes: bool,
        next_step: bool,
    ) -> None:
        self._frozen = frozen_mocks(mocks, messages)
        self._frozen_ids = {mock["sourceToolExecutionId"] for mock in self._frozen}
        later = [m for m in mocks if m.get("sourceToolExecutionId") not in self._frozen_ids]
        repeated = [] if resumes else self._frozen
        super().__init__(later, policy)
        # The next step is graded and never executed, whatever the policy.
        if policy == "call":
            self.held_back = None if next_step else frozenset(mock["toolName"] for mock in mocks)
        self._frozen_part = Mocks(repeated, policy)
        self._repeated = Counter(mock["toolName"] for mock in repeated)
        self._left_to_repeat = self._repeated.copy()
        self._resumes = resumes
        self.next_step = next_step
        self.has_stopped = False
        self.stopped_in_a_tool = False

    def opening(self, trace: Trace, variables: JsonObject, messages: list[JsonObject]) -> Json:
        """Return the messages that the target starts from."""
        if MARKER in readable([variables, messages]):
            trace.stop(
                "the captured input holds a masked secret, which is never replayed as if it were "
                "the original. Replace it in the case's messages and variables."
            )
        for mock in self._frozen:
            refuse_partial(trace, mock)
        if self._resumes:
            return messages
        seed = [message for message in messages if not self._is_frozen_call(message)]
        return [] if seed == user_turn(variables) else seed

    def ends_at(self, asked: Iterable[ToolCall]) -> bool:
        return self.next_step and bool(Counter(call.name for call in asked) - self._repeated)

    def stop(self, trace: Trace) -> NoReturn:
        if not self.has_stopped:
            self.has_stopped = True
            trace.stop_clock()
        raise NextStepReached

    def serve(self, trace: Trace, call: ToolCall) -> Json:
        with self._lock:
            is_repeated = self._left_to_repeat[call.name] > 0
            self._left_to_repeat[call.name] -= 1
        if is_repeated:
            return self._frozen_part.serve(trace, call)
        if self.next_step:
            self.stopped_in_a_tool = True
            self.stop(trace)
        return super().serve(trace, call)

    def conclude(self, run: Run) -> str:
        """Keep only the calls made after the checkpoint, and return the text said with them."""
        repeated, calls = self._repeated.copy(), []
        for call in run.tool_calls:
            repeated[call.name] -= 1
            if repeated[call.name] < 0:
                calls.append(call)
        run.tool_calls = calls
        if not self.next_step:
            return ""
        run.next_step_calls = calls
        if not self.has_stopped:
            return ""
        for call in calls:
            call.output = call.error = call.duration_ms = None
        for step in run.steps:
            if step.error == NextStepReached.__name__:
                step.error = None
        asking = {call.step for call in calls}
        said = (step.output for step in run.steps if step.id in asking and step.type == "prompt")
        return next((without_thinking(text) for text in said if isinstance(text, str)), "")

    def _answer(self, trace: Trace, mock: JsonObject) -> Json:
        refuse_partial(trace, mock)
        return super()._answer(trace, mock)

    def _is_frozen_call(self, message: JsonObject) -> bool:
        return any(
            (event.id if isinstance(event, ToolCall) else event.call_id) in self._frozen_ids
            for event in tool_events(message)
        )
