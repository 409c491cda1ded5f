"""The HTML report's grid of cases by variants."""

from dataclasses import dataclass
from typing import NamedTuple

from evalgate.gate.cases import CaseVerdict
from evalgate.gate.side_by_side import SideBySide
from evalgate.reports.side_by_side import variants_table
from evalgate.reports.tables import Table

_MAX_CELLS = 6_000


class Line(NamedTuple):
    name: str
    # None where a variant did not run it.
    cases: list[CaseVerdict | None]

    @property
    def is_contested(self) -> bool:
        """Whether one variant passed it and another missed it."""
        ran = [case for case in self.cases if case]
        return any(case.missed for case in ran) and any(case.status == "passed" for case in ran)

    @property
    def all_passed(self) -> bool:
        return all(case.status == "passed" for case in self.cases if case)


@dataclass(frozen=True, slots=True)
class Grid:
    suite_name: str
    table: Table
    variants: list[str]
    lines: list[Line]
    # These also count the cases that there is no room for.
    total: int
    contested: int


def grid_of(group: SideBySide) -> Grid:
    """Lay out the cases: those on which the variants differ first, and those that all pass last."""
    suites = [standing.suite for standing in group.standings]
    columns = [{case.result.name: case for case in suite.cases} for suite in suites]
    names = dict.fromkeys(name for column in columns for name in column)
    lines = [Line(name, [column.get(name) for column in columns]) for name in names]
    lines.sort(key=lambda line: (not line.is_contested, line.all_passed))
    return Grid(
        group.suite_name,
        variants_table(group),
        [suite.result.variant or "" for suite in suites],
        lines[: _MAX_CELLS // len(suites)],
        len(lines),
        sum(line.is_contested for line in lines),
    )
