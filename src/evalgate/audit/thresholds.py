"""Credits cases with the mutations that their suite's thresholds would catch."""

from dataclasses import replace

from evalgate.audit.findings import CaseAudit, Mutant, audit_case
from evalgate.audit.mutations import Mutation
from evalgate.gate.thresholds import ThresholdVerdict, gates
from evalgate.gate.verdict import Policy, decide_suite
from evalgate.graders.labels import class_key
from evalgate.schema.results import CaseResult, SuiteResult
from evalgate.schema.thresholds import OF_LABELS, ThresholdSpec


def with_thresholds(suite: SuiteResult, cases: list[CaseAudit], policy: Policy) -> list[CaseAudit]:
    """Break every case in one way at a time, as a broken target would, and decide the suite."""
    # A pass rate falls only by cases whose own graders object, which says nothing for the rest.
    specs = [spec for spec in suite.thresholds if spec.measure != "pass_rate"]
    once = replace(suite, thresholds=specs, repeats=1, min_passes=None)

    def decide(results: list[CaseResult]) -> list[ThresholdVerdict]:
        return decide_suite(replace(once, cases=results), policy).thresholds

    real = decide([case.real.result for case in cases])
    objections = {}
    for mutation in {mutant.mutation for case in cases for mutant in case.mutants}:
        pairs = zip(real, decide([_broken(case, mutation) for case in cases]), strict=True)
        objections[mutation] = [after for before, after in pairs if _is_worse(before, after)]
    return [
        audit_case(
            case.real.result,
            [_credited(m, case.real.result, objections[m.mutation], policy) for m in case.mutants],
            policy,
        )
        for case in cases
    ]


def _broken(case: CaseAudit, mutation: Mutation) -> CaseResult:
    """The case's result with this mutation, or as it is if that does not apply to it."""
    result = case.real.result
    for mutant in case.mutants:
        if mutant.mutation is mutation:
            return replace(result, attempts=[replace(result.attempts[0], outcomes=mutant.outcomes)])
    return result


def _is_worse(before: ThresholdVerdict, after: ThresholdVerdict) -> bool:
    if after.status in ("passed", "skipped"):
        return False
    if before.status != after.status or before.value is None or after.value is None:
        return (before.status, before.value) != (after.status, after.value)
    # It does not hold as things are, so what counts is a further move the wrong way.
    spec = after.spec
    return (spec.at_least is not None and after.value < min(before.value, spec.at_least)) or (
        spec.at_most is not None and after.value > max(before.value, spec.at_most)
    )


def _credited(
    mutant: Mutant, case: CaseResult, objections: list[ThresholdVerdict], policy: Policy
) -> Mutant:
    own = [each for each in objections if _reads(each.spec, case)]
    statuses = {each.status for each in own if gates(each.spec, policy)}
    fate = mutant.fate
    if "failed" in statuses:
        fate = "caught"
    elif statuses and fate == "survived":
        fate = "undecided"
    return replace(mutant, fate=fate, thresholds=own)


def _reads(spec: ThresholdSpec, case: CaseResult) -> bool:
    if spec.tag is not None and spec.tag not in case.tags:
        return False
    if spec.measure in OF_LABELS:
        # Of the measures, only a class's recall does not depend on the other classes' cases.
        is_narrow = spec.measure == "recall" and spec.label is not None
        expected = case.expected_label
        return expected is not None and (
            not is_narrow or class_key(expected) == class_key(spec.label or "")
        )
    return spec.name in case.measures
