"""Tracks how a run's model calls ended, to tell an answer from the app's fallback."""

import itertools
import threading

from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import Aborted, EvalgateError, Unavailable

# Orders beginnings and endings, which a clock may give the same time.
_tick = itertools.count().__next__
_lock = threading.Lock()


@dataclass(slots=True, eq=False)
class ModelCall:
    # The model and its host, as a message names them.
    label: str
    began: int
    # The id of the step that it was made in.
    step: str | None
    # For embeddings or moderation, which cannot stand in for a reply.
    is_auxiliary: bool
    ended: int | None = None
    # Aborted for the set-up, Unavailable for an outage, and any other for a refused request.
    error: EvalgateError | None = None
    # Another call was answered meanwhile, as when two models race.
    was_overtaken: bool = False
    # It had to wait for its provider's limits.
    was_held: bool = False


class ModelCalls:
    def __init__(self) -> None:
        # Those in flight, given up by the target, or failed with no later call taking their place.
        self.unanswered: list[ModelCall] = []
        self._has_answer = False

    def begin(self, label: str, step: str | None, *, is_auxiliary: bool = False) -> ModelCall:
        call = ModelCall(label, _tick(), step, is_auxiliary)
        with _lock:
            self.unanswered.append(call)
        return call

    def end(self, call: ModelCall, error: EvalgateError | None = None) -> None:
        """Notes how a call ended, in place of the failures from before it began."""
        with _lock:
            call.ended, call.error = _tick(), error
            kept = [c for c in self.unanswered if c is not call and not _replaces(call, c)]
            self.unanswered = [*kept, call] if error else kept
            if not (error or call.is_auxiliary):
                self._has_answer = True
                for other in kept:
                    other.was_overtaken = True

    def begin_turn(self) -> None:
        """Start a conversation's next turn, for which no earlier answer stands in."""
        with _lock:
            self._has_answer = False
            for call in self.unanswered:
                call.was_overtaken = True

    def give_up(self, call: ModelCall) -> None:
        """Notes a call that the target stopped waiting for."""
        call.ended = _tick()

    def failure(self, step: str | None = None) -> EvalgateError | None:
        """Returns the gravest failure that stands, of the whole run or of one step."""
        errors = [c.error for c in self.unanswered if c.error and step in (None, c.step)]
        return max(reversed(errors), key=_gravity, default=None)

    def abandoned(self) -> Unavailable | None:
        """Returns the outage of a target that ended without a reply that it had asked for."""
        for call in self.unanswered:
            # One still in flight after another's answer is work in the background.
            is_background = call.ended is None and (self._has_answer or call.is_auxiliary)
            if not (is_background or call.was_overtaken):
                return Unavailable(f"{call.label} had not answered when the target stopped waiting")
        return None

    def held_too_long(self) -> Unavailable | None:
        """Returns the outage of a target whose own time limit ran out over a wait of ours."""
        for call in self.unanswered:
            if call.was_held and not call.error:
                return Unavailable(
                    f"{call.label} had to wait for its rate limit, and the target stopped waiting"
                )
        return None


def _replaces(call: ModelCall, other: ModelCall) -> bool:
    if call.is_auxiliary and not other.is_auxiliary:
        return False
    return other.ended is not None and other.ended < call.began


def _gravity(error: EvalgateError) -> int:
    return 2 if isinstance(error, Aborted) else 0 if isinstance(error, Unavailable) else 1
