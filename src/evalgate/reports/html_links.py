"""Links the HTML report's histograms and confusion matrices to the cases in its list."""

from collections.abc import Iterable, Mapping

from evalgate.gate.policy import as_reported
from evalgate.gate.verdict import SuiteVerdict
from evalgate.reports.distributions import HistogramBin
from evalgate.reports.slices import between, case_values, histograms, in_cell
from evalgate.reports.tables import figure, quoted

# By row of the list: the id of each slice that it is in, and for the slice's first row its title.
Slices = dict[int, dict[str, str | None]]


class ReportLinks:
    """One suite's links. Asking for one notes its rows in `slices`, so the list is written last."""

    def __init__(
        self, number: int, suite: SuiteVerdict, rows: Mapping[int, int], slices: Slices
    ) -> None:
        """`rows` holds the row of each listed case, by the `id` of its verdict."""
        self._number, self._slices, self._count = number, slices, 0
        self._rows = [rows.get(id(case)) for case in suite.cases]
        self._values = case_values(suite)
        names = (as_reported(case.result.name) for case in suite.cases if suite.result.calibration)
        self._named = dict(zip(names, self._rows, strict=False))
        self.distributions = histograms(self._values)

    def bar(self, metric: str, counted: HistogramBin) -> str | None:
        ends = counted["least"], counted["greatest"]
        title = f"{quoted(metric)} is {' to '.join(dict.fromkeys(map(figure, ends)))}"
        return self._link(title, between(self._values["values"][metric], *ends))

    def cell(self, expected: str, predicted: str | None) -> str | None:
        given = "a label that no case expects" if predicted is None else quoted(predicted)
        cases = in_cell(self._values["cells"], expected, predicted)
        return self._link(f"Expected {quoted(expected)}, got {given}", cases)

    def case(self, name: str) -> str | None:
        row = self._named.get(as_reported(name))
        return None if row is None else f"#case-{row}"

    def _link(self, title: str, positions: Iterable[int]) -> str | None:
        rows = sorted(row for at in positions if (row := self._rows[at]) is not None)
        self._count += 1
        key = f"slice-{self._number}-{self._count}"
        for row in rows:
            self._slices.setdefault(row, {})[key] = title if row == rows[0] else None
        return f"#{key}" if rows else None
