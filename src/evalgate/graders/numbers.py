"""Defines `numeric`, which compares the last number in the output."""

from dataclasses import KW_ONLY
from decimal import Decimal
from functools import cached_property
from typing import Annotated

from evalgate.graders import arguments
from evalgate.graders.arguments import Amount
from evalgate.graders.base import PASSED, Finding, OutputGrader, miss
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, as_text
from evalgate.schema.run import Expected, Run
from evalgate.schema.text import shorten


class numeric(OutputGrader):
    """Passes when the output's last number equals `value`, or else the last one in `expected`."""

    value: Annotated[float | None, arguments.number] = None
    _: KW_ONLY
    tolerance: Amount = 0

    @cached_property
    def _margin(self) -> Decimal:
        return Decimal(repr(self.tolerance))

    def check_case(self, expected: Expected | None) -> None:
        self._wanted(expected)

    def _wanted(self, expected: Expected | None) -> list[Decimal]:
        """List the right answers. The expected JSON counts only if the text has no number."""
        if self.value is not None:
            return [Decimal(repr(self.value))]
        given = expected or Expected()
        unclear: list[str] = []
        wanted = _numbers([given.text, given.json], unclear)[:1]
        wanted += _numbers(given.any_of or [], unclear)
        if not wanted:
            cause = f": in the expected value, {unclear[0]}" if unclear else ""
            raise DefinitionError(
                f"{self.label} has no number to compare with{cause}; put one in the case's "
                "expected value, written like 1250.5, or pass it, as in numeric(42)",
                path="expected",
            )
        return list(dict.fromkeys(wanted))

    def _grade_output(self, run: Run) -> Finding:
        from evalgate.graders.numerals import EXACT, UnclearNumber, last_number

        wanted = self._wanted(run.expectation)
        try:
            got = last_number(run.text)
        except UnclearNumber as error:
            happened = f"the output's last number cannot be compared: {error}"
        else:
            if got is None:
                happened = "the output has no number"
                if any(map(str.isdecimal, run.text)):
                    happened += ", only digits inside a word or an id, or in a citation mark"
            elif any(EXACT.subtract(got, one).copy_abs() <= self._margin for one in wanted):
                return PASSED
            else:
                happened = f"the last number in the output is {shorten(str(got), 60)}"
        margin = f" ± {self.tolerance}" if self.tolerance else ""
        return miss(
            f"expected {shorten(' or '.join(map(str, wanted)), 60)}{margin}, but {happened}"
        )


def _numbers(answers: list[Json], unclear: list[str]) -> list[Decimal]:
    """Read the last number of each answer that has one, adding to `unclear` those it cannot."""
    # Imported on first use: compiling its patterns would slow every start.
    from evalgate.graders.numerals import UnclearNumber, last_number

    found = []
    for answer in answers:
        try:
            if (number := last_number(as_text(answer))) is not None:
                found.append(number)
        except UnclearNumber as error:
            unclear.append(str(error))
    return found
