"""Collects the usage of the model calls that a fixture or a check makes, outside any case's run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from evalgate.schema.run import Usage
from evalgate.tracing.threads import carry
from evalgate.tracing.trace import current_trace

_bill: ContextVar[list[Usage] | None] = ContextVar("evalgate_bill", default=None)
carry(_bill)


@contextmanager
def billed_to(bill: list[Usage] | None) -> Iterator[None]:
    """Add the calls made inside to `bill`. None is for code that counts its own."""
    token = _bill.set(bill)
    try:
        yield
    finally:
        _bill.reset(token)


def current_bill() -> list[Usage] | None:
    # A fixture's thread may be doing a case's work, which that case's run counts.
    trace = current_trace()
    return None if trace and trace.run.case_name else _bill.get()
