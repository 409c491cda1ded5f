"""Defines the meter, which records, replays and budgets every model call of a case."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol

from evalgate.schema.errors import Unavailable
from evalgate.schema.run import Usage
from evalgate.tracing.threads import carry

if TYPE_CHECKING:
    from evalgate.llm.network.sockets import Rules


class Exchange(NamedTuple):
    """A provider's answer. The body is content-decoded, and a stream is whole."""

    status: int
    content_type: str
    body: bytes
    seconds: float
    # The few that are recorded: see `kept_headers`.
    headers: Mapping[str, str] = {}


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
    # What the code under this meter may send.
    rules: "Rules"
    # What the replayed calls took when they were recorded.
    replayed_ms: float

    @property
    def has_recording(self) -> bool:
        """Whether calls are being recorded or replayed."""

    @property
    def is_offline(self) -> bool:
        """Whether every call is served from a recording, or refused."""

    def holds(self, url: str, body: bytes) -> bool:
        """Whether the recording has a reply to this request that is yet to be served."""

    def providers(self, present: list[str]) -> list[str]:
        """List the providers for default judges: those of the recording, or else `present`."""

    def admit_remote(self) -> None:
        """Raise BudgetSpent unless another process may be given work."""

    def charge_remote(self, usage: Sequence[Usage] | None) -> None:
        """Count what that work spent against the budget. None means that it is unknown."""

    def begin(self, url: str, body: bytes, model: str, *, has_usage: bool = True) -> Ticket:
        """Start metering a call. `has_usage` is false if its reply's tokens cannot be read.

        Thread-safe. Raises Aborted or BudgetSpent; catching either changes no verdict.
        """


_current: ContextVar[Meter | None] = ContextVar("evalgate_meter", default=None)
carry(_current)
enter_meter = _current.set

# True while a request that evalgate knows of is being sent.
sending: ContextVar[bool] = ContextVar("evalgate_sending", default=False)
# The addresses of HTTP targets, which a replay may reach.
service_urls: set[str] = set()


class known_request:
    """Marks what is sent inside as accounted for, so no lower layer takes it for a new call."""

    def __enter__(self) -> None:
        self._token = sending.set(True)

    def __exit__(self, *exception: object) -> None:
        sending.reset(self._token)


def current_meter() -> Meter | None:
    """Return the case's meter, or None without --record, --replay and --max-cost."""
    return _current.get()
