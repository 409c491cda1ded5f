"""Results with metrics and labels, as the runner would hand them to the gate."""

from evalgate.schema.results import CaseResult, Outcome, RunResult, SuiteResult
from evalgate.schema.thresholds import ThresholdSpec

# In place of a value: the target raised, the grader crashed, there was an outage, it never ran.
ERRORED, CRASHED, OUTAGE, NEVER = (object() for _ in range(4))


def _run(name, value):
    if value is ERRORED:
        return RunResult(error="KeyError: 'id'")
    if value is OUTAGE:
        return RunResult(undecided="the index is down")
    crashed = value is CRASHED
    outcome = Outcome(0, "metric", name, "gate", not crashed, crashed=crashed, name=name)
    outcome.value = None if crashed else value
    return RunResult([outcome], duration_ms=1.0)


def _suite(name, values, thresholds, expected, **fields):
    rows = [each if isinstance(each, list) else [each] for each in values]
    cases = [
        CaseResult(
            f"case {at}",
            f"hash {at}",
            attempts=[_run(name, value) for value in row if value is not NEVER],
            expected_label=label,
            measures=(name,),
        )
        for at, (row, label) in enumerate(zip(rows, expected, strict=True))
    ]
    # With this floor, only a threshold can fail the suite.
    fields = {"min_score": 0, "repeats": len(rows[0]), "thresholds": [*thresholds]} | fields
    return SuiteResult("flow:bot", "flow", cases, **fields)


def measured(values, *thresholds, within=(0, 1), **fields):
    """A case for each value of the metric "m". A list of values is a case's repeats."""
    return _suite("m", values, thresholds, [None] * len(values), ranges={"m": within}, **fields)


def labelled(expected, predicted, *thresholds, **fields):
    return _suite("label", predicted, thresholds, expected, **fields)


def mean_of(name="m", **fields):
    return ThresholdSpec("mean", name, **fields)
