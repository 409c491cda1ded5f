"""Finds the cases behind a histogram's bar or a confusion matrix's cell."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TypeAlias

from typing_extensions import TypedDict

from evalgate.gate.classification import Labels
from evalgate.gate.policy import as_reported
from evalgate.gate.verdict import SuiteVerdict
from evalgate.reports.distributions import HistogramBin, histogram
from evalgate.reports.tables import quoted

# By expected and then predicted label: each case's position, and its first run with that label.
Cells: TypeAlias = dict[str, dict[str, list[list[int]]]]

_HISTOGRAMS = 12
_LABEL_CHARACTERS = 200


class CaseValues(TypedDict, total=False):
    """What each case of a suite run measured. Each key is there only when set."""

    # By metric, and then by the case's position.
    values: dict[str, list[float | None]]
    cells: Cells
    # The metrics that say only whether a label was right.
    labelMetrics: list[str]


def case_values(suite: SuiteVerdict) -> CaseValues:
    found: CaseValues = {}
    if suite.metrics:
        found["values"] = {
            as_reported(name): [metric.values.get(case.result.name) for case in suite.cases]
            for name, metric in suite.metrics.items()
        }
    if suite.classification:
        labels, cells = Labels(suite.cases), found.setdefault("cells", {})
        spelling = {key: as_reported(text) for key, text in labels.spelling.items()}
        positions = {case.result.name: at for at, case in enumerate(suite.cases)}
        for case in filter(lambda case: case.has_a_label, labels.cases):
            row = cells.setdefault(spelling[case.expected], {})
            for key in dict.fromkeys(key for key in case.predicted if key is not None):
                place = [positions[case.name], case.predicted.index(key)]
                row.setdefault(spelling[key], []).append(place)
        runs = (run for case in labels.cases for run in case.verdict.result.attempts)
        names = {o.name for run in runs for o in run.outcomes if isinstance(o.value, str)}
        found["labelMetrics"] = sorted(as_reported(name) for name in names if name)
    return found


def histograms(found: CaseValues) -> dict[str, list[HistogramBin]]:
    """Bin the first metrics that have values, but for a label's, which has a confusion matrix."""
    binned = (
        (name, histogram(value for value in values if value is not None))
        for name, values in found.get("values", {}).items()
        if name not in found.get("labelMetrics", ())
    )
    return dict(islice(((name, bins) for name, bins in binned if bins), _HISTOGRAMS))


def between(
    values: Sequence[float | None], least: float | None, greatest: float | None
) -> dict[int, float]:
    """Find the values within these inclusive bounds, by position, the least first."""
    found = [
        (value, at)
        for at, value in enumerate(values)
        if value is not None
        and (least is None or value >= least)
        and (greatest is None or value <= greatest)
    ]
    return {at: value for value, at in sorted(found)}


def label_key(label: str) -> str:
    """Spell a label so that an address can carry it, however long or odd it is."""
    return quoted(label, _LABEL_CHARACTERS)


def in_cell(cells: Cells, expected: str, predicted: str | None) -> dict[int, tuple[int, str]]:
    """Find a cell's cases by position, each with the index of its run and that run's label.

    With no `predicted`, the cell is that of all the labels that no case expects.
    """
    found: dict[int, tuple[int, str]] = {}
    for row in (cells[name] for name in _named(cells, expected)):
        strays = (name for name in row if name not in cells)
        for name in strays if predicted is None else _named(row, predicted):
            found |= {at: (run, name) for at, run in row[name]}
    return dict(sorted(found.items()))


def mislabelled(cells: Cells) -> dict[int, tuple[int, str]]:
    """Find the cases with a wrong label, as `in_cell` finds those of one cell."""
    wrong = {
        at: (run, predicted)
        for expected, row in cells.items()
        for predicted, places in row.items()
        if predicted != expected
        for at, run in places
    }
    return dict(sorted(wrong.items()))


def _named(labels: Mapping[str, object], wanted: str) -> Iterable[str]:
    return [wanted] if wanted in labels else [n for n in labels if label_key(n) == wanted]
