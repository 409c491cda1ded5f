"""Collects the usage of the model calls that a fixture or a check makes, outside any case's run."""

from contextvars import ContextVar

from evalgate.schema.run import Usage
from evalgate.tracing.threads import carry
from evalgate.tracing.trace import current_trace

_bill: ContextVar[list[Usage] | None] = ContextVar("evalgate_bill", default=None)
carry(_bill)


class billed_to:
    """Adds the calls made inside to `bill`. None is for code that counts its own."""

    __slots__ = ("_given", "_token")

    def __init__(self, bill: list[Usage] | None) -> None:
        self._given = bill

    def __enter__(self) -> None:
        self._token = _bill.set(self._given)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is not GeneratorExit:  # An abandoned task is collected in another context.
            _bill.reset(self._token)


def current_bill() -> list[Usage] | None:
    # A fixture's thread may be doing a case's work, which that case's run counts.
    trace = current_trace()
    return None if trace and trace.run.case_name else _bill.get()
