"""Enforces --max-cost, with one running total for every live model call of an invocation."""

import threading
from collections.abc import Sequence

from evalgate.llm.meter import BudgetSpent
from evalgate.llm.prices import Prices
from evalgate.schema.errors import Aborted
from evalgate.schema.run import Usage
from evalgate.schema.text import quote, shorten

# Ten calls of $0.10 reach $1, though their sum as floats falls short.
_ROUNDING = 1e-9


class Budget:
    def __init__(self, limit_usd: float, prices: Prices) -> None:
        self._limit_usd = limit_usd
        self._prices = prices
        self._spent_usd = 0.0
        self._lost_count: str | None = None
        self._lock = threading.Lock()

    def require_price(self, model: str, url: str | None = None) -> None:
        if self._prices.cost(model, 0, 0, url=url) is None:
            raise Aborted(
                f"--max-cost cannot be enforced: no price is known for {shorten(model)}. Give it "
                f"under [tool.evalgate.prices], in USD per million tokens: {quote(model)} = "
                "{input = 1.0, output = 2.0}"
            )

    def admit(self, model: str, url: str, *, has_usage: bool = True) -> None:
        """Allow a new live call, or raise Aborted or BudgetSpent."""
        if not has_usage:
            raise Aborted(
                f"--max-cost cannot be enforced: the tokens of this call to {shorten(model)} "
                "cannot be read from its reply, so it was not sent. If it is streamed, make it "
                "without streaming; otherwise run without the budget."
            )
        self.require_price(model, url)
        self.require_funds()

    def require_funds(self) -> None:
        if self._spent_usd >= self._limit_usd * (1 - _ROUNDING):
            raise BudgetSpent(
                f"the budget of ${self._limit_usd:g} is spent; raise --max-cost to finish"
            )
        if self._lost_count:
            raise BudgetSpent(self._lost_count)

    def charge(self, model: str, cost_usd: float | None) -> None:
        """Add a call's cost to the total.

        Raises Aborted for a reply with no usage, since the next would have none either.
        """
        if cost_usd is None:
            self._lost_count = (
                f"--max-cost cannot be enforced: a reply from {shorten(model)} reported no usage, "
                "so what it cost is unknown. For an OpenAI stream, pass "
                'stream_options={"include_usage": True}; otherwise run without the budget.'
            )
            raise Aborted(self._lost_count)
        with self._lock:
            self._spent_usd += cost_usd

    def charge_remote(self, usage: Sequence[Usage] | None) -> None:
        """Add the calls that another process reports. None means that it could not report."""
        if usage is None or any(call.tokens is None and call.cost_usd is None for call in usage):
            self._lost_count = self._lost_count or (
                "the target did not report the tokens of one of its runs, so what is left of the "
                "budget (--max-cost) is unknown"
            )
        for call in usage or ():
            if call.cost_usd is not None:
                self.charge(call.model, call.cost_usd)
            elif call.tokens is not None:
                self.require_price(call.model)

    def lose_count(self, model: str) -> None:
        self._lost_count = self._lost_count or (
            f"a reply from {shorten(model)} was not read to its end, so what is left of the "
            "budget (--max-cost) is unknown"
        )
