"""What runs spent on models: the target's calls, and apart from them the judges'."""

from collections.abc import Iterable
from typing import NamedTuple

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult, RunResult, SuiteResult
from evalgate.schema.run import known_total
from evalgate.schema.text import plural


class Spend(NamedTuple):
    """A total is None when any part of it is unknown."""

    tokens: int | None
    cost_usd: float | None

    def __str__(self) -> str:
        tokens = "unknown tokens" if self.tokens is None else plural(self.tokens, "token")
        return f"{tokens}, {'unknown cost' if self.cost_usd is None else dollars(self.cost_usd)}"


_UNKNOWN = Spend(None, None)


def dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 1 or amount == 0 else 4 if amount >= 0.001 else 6}f}"


def spend_fields(cases: Iterable[CaseResult]) -> JsonObject:
    target, judges = (spend or _UNKNOWN for spend in _totals(cases))
    return {
        "tokens": target.tokens,
        "costUsd": target.cost_usd,
        "judgeTokens": judges.tokens,
        "judgeCostUsd": judges.cost_usd,
    }


def spend_line(cases: Iterable[CaseResult]) -> str:
    """Empty when no model was called."""
    named = zip(("target", "judges"), _totals(cases), strict=True)
    return "; ".join(f"{who} {spend}" for who, spend in named if spend)


def replay_line(suite: SuiteResult) -> str:
    """Empty when no call was served from a recording."""
    count = suite.replayed_calls
    return f"{plural(count, 'model call')}, with usage and latency as recorded" if count else ""


def _totals(cases: Iterable[CaseResult]) -> tuple[Spend | None, Spend | None]:
    target, judges = [], []
    for case in cases:
        for attempt in case.attempts:
            if attempt.model is not None:
                target.append(Spend(attempt.tokens, attempt.cost_usd))
            if _was_judged(attempt):
                judges.append(Spend(attempt.judge_tokens, attempt.judge_cost_usd))
    return _sum(target), _sum(judges)


def _was_judged(attempt: RunResult) -> bool:
    return any(outcome.usage for outcome in attempt.outcomes)


def _sum(parts: list[Spend]) -> Spend | None:
    if not parts:
        return None
    return Spend(known_total(p.tokens for p in parts), known_total(p.cost_usd for p in parts))
