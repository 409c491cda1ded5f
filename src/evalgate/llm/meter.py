"""How every model call of a case, ours or observed, is recorded, replayed and budgeted."""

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
        """Serve this instead of the network. Its latency has been added to the run."""

    def finish(self, exchange: Exchange, cost_usd: float | None) -> None:
        """The call was answered in full, with any status. The meter decides what is kept."""

    def abandon(self) -> None:
        """A reply began and was not read to its end, so a live one's cost is unknown."""


class Meter(Protocol):
    # One for each call that the budget stopped.
    denials: list[BudgetSpent]

    @property
    def has_recording(self) -> bool:
        """Whether calls are being recorded or replayed."""

    @property
    def is_taped(self) -> bool: ...

    def providers(self, present: list[str]) -> list[str]:
        """What to choose default judges from: as when recording, whatever is `present` now."""

    def begin(self, method: str, url: str, body: bytes, model: str) -> Ticket:
        """Thread-safe. Raises Aborted or BudgetSpent; catching either changes no verdict."""


_current: ContextVar[Meter | None] = ContextVar("evalgate_meter", default=None)
carry(_current)


def current_meter() -> Meter | None:
    """None without --record, --replay and --max-cost."""
    return _current.get()


def enter_meter(meter: Meter | None) -> None:
    _current.set(meter)
