"""The HTML report's grid of cases by variants."""

from collections.abc import Set
from typing import NamedTuple

from evalgate.gate.cases import CaseVerdict
from evalgate.gate.side_by_side import SideBySide
from evalgate.reports.side_by_side import figures_table, variant_figures
from evalgate.reports.tables import Table
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject

CONTESTED = 0
_MAX_CELLS = 6_000


class Line(NamedTuple):
    name: str
    # None where a variant did not run it.
    cases: list[CaseVerdict | None]

    @property
    def rank(self) -> int:
        return rank_of({case.status for case in self.cases if case})

    @property
    def is_contested(self) -> bool:
        return self.rank == CONTESTED


def rank_of(statuses: Set[str]) -> int:
    """Rank a case by its variants' statuses: passed and missed first, and only passed last."""
    if "passed" in statuses and not statuses.isdisjoint(("failed", "errored")):
        return CONTESTED
    return 2 if statuses == {"passed"} else 1


@dataclass(frozen=True, slots=True)
class Grid:
    suite_name: str
    table: Table
    # As `variant_figures` gives them.
    variants: list[JsonObject]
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
    lines.sort(key=lambda line: line.rank)
    variants = [*map(variant_figures, group.standings)]
    return Grid(
        group.suite_name,
        figures_table(variants),
        variants,
        lines[: _MAX_CELLS // len(suites)],
        len(lines),
        sum(line.is_contested for line in lines),
    )
