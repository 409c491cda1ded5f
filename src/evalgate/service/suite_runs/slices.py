"""Narrows a suite run's cases to a range of a metric, or to a cell of its confusion matrix."""

from typing import TypeAlias, cast

from sqlalchemy import Connection

from evalgate.reports.slices import CaseValues, between, in_cell, mislabelled
from evalgate.schema.errors import suggestion
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.text import quote
from evalgate.service.suite_runs.decisions import Decision, read_charts
from evalgate.service.suite_runs.requests import ListRunCases

# By position: the index of the run that put a case in it, if one did, and the value or label.
Slice: TypeAlias = dict[int, tuple[int | None, float | str]]


def read_values(connection: Connection, decision: Decision) -> CaseValues:
    has_values = "metrics" in decision.measures or "confusion" in decision.measures
    return cast(CaseValues, read_charts(connection, decision) if has_values else {})


def slice_of(found: CaseValues, request: ListRunCases) -> Slice | None:
    """Find the cases that a request narrows the list to. None if it asks for no slice."""
    metric, expected = request.metric, request.expected
    if metric is None and (request.at_least, request.at_most) != (None, None):
        raise Invalid("atLeast and atMost bound a metric. Name it with `metric`.")
    if expected is None and request.predicted is not None:
        raise Invalid("`predicted` needs `expected`, which names the row of the confusion matrix")
    if sum((metric is not None, expected is not None, bool(request.mislabelled))) > 1:
        raise Invalid("give only one of `metric`, `expected` and `mislabelled`")
    if request.mislabelled:
        return {**mislabelled(found.get("cells", {}))}
    if expected is not None:
        return {**in_cell(found.get("cells", {}), expected, request.predicted)}
    if metric is None:
        return None
    if metric not in (values := found.get("values", {})):
        raise NotFound(f"the run has no metric {quote(metric)}. {suggestion(metric, values)}")
    within = between(values[metric], request.at_least, request.at_most)
    return {at: (None, value) for at, value in within.items()}
