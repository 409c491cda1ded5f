"""What runs spent on models: target and fixtures, judges and checks, and simulated users."""

from collections.abc import Iterable

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult, SuiteResult
from evalgate.schema.run import Spend
from evalgate.schema.text import plural

_UNKNOWN = Spend()


def dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 1 or amount == 0 else 4 if amount >= 0.001 else 6}f}"


def spend_fields(cases: Iterable[CaseResult]) -> JsonObject:
    target, judges, simulator = (spend or _UNKNOWN for spend in _totals(cases))
    return {
        "tokens": target.tokens,
        "costUsd": target.cost_usd,
        "judgeTokens": judges.tokens,
        "judgeCostUsd": judges.cost_usd,
        "simulatorTokens": simulator.tokens,
        "simulatorCostUsd": simulator.cost_usd,
    }


def spend_line(cases: Iterable[CaseResult]) -> str:
    """Say what each caller of models spent. Empty when no model was called."""
    named = zip(("target", "judges", "simulator"), _totals(cases), strict=True)
    return "; ".join(f"{who} {_in_words(spend)}" for who, spend in named if spend)


def replay_line(suite: SuiteResult) -> str:
    """Says how many calls were served from a recording. Empty when none was."""
    count = suite.replayed_calls
    return f"{plural(count, 'model call')}, with usage and latency as recorded" if count else ""


def _totals(cases: Iterable[CaseResult]) -> list[Spend | None]:
    target, judges, simulator = [], [], []
    for case in cases:
        for attempt in case.runs:
            if attempt.model is not None and not attempt.regraded:
                target.append(Spend(attempt.tokens, attempt.cost_usd))
            if attempt.simulator_model is not None and not attempt.regraded:
                simulator.append(Spend(attempt.simulator_tokens, attempt.simulator_cost_usd))
            for outcome in attempt.outcomes:
                if outcome.usage:
                    judges.append(Spend(attempt.judge_tokens, attempt.judge_cost_usd))
                    break
    return [Spend.total(parts) if parts else None for parts in (target, judges, simulator)]


def _in_words(spend: Spend) -> str:
    tokens = "unknown tokens" if spend.tokens is None else plural(spend.tokens, "token")
    return f"{tokens}, {'unknown cost' if spend.cost_usd is None else dollars(spend.cost_usd)}"
