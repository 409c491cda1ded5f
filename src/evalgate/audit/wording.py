"""The words that the console and the JSON report share."""

from evalgate.audit.findings import CaseAudit, Mutant, is_unanswered
from evalgate.audit.mutations import Mutation
from evalgate.reports.failure import outcome_line, reason
from evalgate.schema.text import one_line, quote, shorten

NAMES = {
    Mutation.EMPTY: "an empty output",
    Mutation.REFUSAL: "a refusal",
    Mutation.SWAPPED: "another case's output",
    Mutation.NO_TOOL_CALLS: "its tool calls dropped",
}
_SAY_SOMETHING = "gate on what the answer must say: contains(...), json_field(...) or judge(...)"
HINTS = {
    Mutation.EMPTY: _SAY_SOMETHING,
    Mutation.REFUSAL: _SAY_SOMETHING,
    Mutation.SWAPPED: "gate on a fact that only this case's answer has: contains(...), "
    "or expected= with matches_expected()",
    Mutation.NO_TOOL_CALLS: "gate on the call that matters: called_tool(name, args={...})",
}
IDLE_HINT = (
    "these may guard against other faults, such as a slow or unsafe answer; "
    "tighten any that was meant to check the answer or the calls"
)


def mutant_name(mutant: Mutant) -> str:
    name = NAMES[mutant.mutation]
    return name if mutant.donor is None else f"{name} (from {one_line(quote(mutant.donor, 80))})"


def hints(case: CaseAudit) -> list[str]:
    """What would catch the mutations that survive."""
    return list(dict.fromkeys(map(_hint, case.with_fate("survived"))))


def _hint(mutant: Mutant) -> str:
    if soft := mutant.objectors:
        return f"{soft[0].label} objects but is soft: make it a gate, or use --strict"
    if silent := [outcome for outcome in mutant.outcomes if outcome.abstained]:
        return f"{silent[0].label} gave no verdict: {one_line(shorten(silent[0].reasoning, 400))}"
    return HINTS[mutant.mutation]


def why_not_audited(case: CaseAudit) -> str | None:
    if case.audited:
        return None
    if case.real.status != "passed":
        return reason(case.real)
    mutant = case.with_fate("undecided")[0]
    silent = next(filter(is_unanswered, mutant.outcomes))
    return f"no verdict on {mutant_name(mutant)}: {outcome_line(silent)}"
