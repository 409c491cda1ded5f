"""Defines the meter, which records, replays and budgets every model call of a case."""

from contextvars import ContextVar
from typing import NamedTuple, Protocol

from evalgate.schema.errors import Unavailable
from evalgate.tracing.threads import carry


class Exchange(NamedTuple):
    """A provider's answer. The body is content-decoded, and a stream is whole."""

    status: int
    content_type: str
    body: bytes
    seconds: float


class BudgetSpent(Unavailable):
    """No new model call may be made."""


class Ticket(Protocol):
    @property
    def recorded(self) -> Exchange | None:
        """The recorded response to serve, if any. Its latency has been added to the run."""

    def finish(self, exchange: Exchange, cost_usd: float | None) -> None:
        """Report a whole response, of any status. The meter decides what is kept."""

    def abandon(self) -> None:
        """Report a reply that was not read to its end, so that a live one's cost is unknown."""


class Meter(Protocol):
    # One for each call that the budget stopped.
    denials: list[BudgetSpent]

    @property
    def has_recording(self) -> bool:
        """Whether calls are being recorded or replayed."""

    def providers(self, present: list[str]) -> list[str]:
        """List the providers for default judges: those of the recording, or else `present`."""

    def begin(self, url: str, body: bytes, model: str) -> Ticket:
        """Start metering a call.

        Thread-safe. Raises Aborted or BudgetSpent; catching either changes no verdict.
        """


_current: ContextVar[Meter | None] = ContextVar("evalgate_meter", default=None)
carry(_current)
enter_meter = _current.set


def current_meter() -> Meter | None:
    """Return the case's meter, or None without --record, --replay and --max-cost."""
    return _current.get()
