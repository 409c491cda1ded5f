"""What runs spent on models: the target's and fixtures' calls, and the judges' and checks'."""

from collections.abc import Iterable

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult, SuiteResult
from evalgate.schema.run import Spend
from evalgate.schema.text import plural

_UNKNOWN = Spend()


def dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 1 or amount == 0 else 4 if amount >= 0.001 else 6}f}"


def spend_fields(cases: Iterable[CaseResult]) -> JsonObject:
    target, judges = _totals(cases)
    target, judges = target or _UNKNOWN, judges or _UNKNOWN
    return {
        "tokens": target.tokens,
        "costUsd": target.cost_usd,
        "judgeTokens": judges.tokens,
        "judgeCostUsd": judges.cost_usd,
    }


def spend_line(cases: Iterable[CaseResult]) -> str:
    """The target's and the judges' spend in words. Empty when no model was called."""
    named = zip(("target", "judges"), _totals(cases), strict=True)
    return "; ".join(f"{who} {_in_words(spend)}" for who, spend in named if spend)


def replay_line(suite: SuiteResult) -> str:
    """Says how many calls were served from a recording. Empty when none was."""
    count = suite.replayed_calls
    return f"{plural(count, 'model call')}, with usage and latency as recorded" if count else ""


def _totals(cases: Iterable[CaseResult]) -> tuple[Spend | None, Spend | None]:
    target, judges = [], []
    for case in cases:
        for attempt in case.runs:
            if attempt.model is not None and not attempt.regraded:
                target.append(Spend(attempt.tokens, attempt.cost_usd))
            for outcome in attempt.outcomes:
                if outcome.usage:
                    judges.append(Spend(attempt.judge_tokens, attempt.judge_cost_usd))
                    break
    return Spend.total(target) if target else None, Spend.total(judges) if judges else None


def _in_words(spend: Spend) -> str:
    tokens = "unknown tokens" if spend.tokens is None else plural(spend.tokens, "token")
    return f"{tokens}, {'unknown cost' if spend.cost_usd is None else dollars(spend.cost_usd)}"
