"""Defines `numeric`, and reads the last number in a text."""

import decimal
import re
from collections import deque
from dataclasses import KW_ONLY
from decimal import Decimal
from functools import cached_property
from typing import Annotated

from evalgate.graders import arguments
from evalgate.graders.arguments import Amount
from evalgate.graders.base import PASSED, Finding, OutputGrader, miss
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import readable
from evalgate.schema.run import Expected, Run
from evalgate.schema.text import shorten

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_UP_TO_LAST_DIGIT = re.compile(r".*\d", re.DOTALL)
_NUMBER = re.compile(
    r"""
    # After a word, a number or a bracket, a dash is a hyphen, a range or a subtraction.
    (?P<minus> (?<![\dA-Za-z)\]%-]) [-−–] [$€£¥₹]? )?
    (?P<digits>
        (?: \d{1,3} (?:,\d\d){0,6} (?:,\d{3})+ (?!\d) | \d+ ) (?:\.\d+)?
      | (?<![\dA-Za-z.]) \.\d+
    )
    (?P<exponent> [eE] [-+]? \d{1,3} (?![\dA-Za-z]) )?
    """,
    re.VERBOSE,
)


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

    def _wanted(self, expected: Expected | None) -> Decimal:
        if self.value is not None:
            return Decimal(repr(self.value))
        wanted = None
        if expected is not None:
            wanted = last_number(expected.text or "")
            if wanted is None:
                wanted = last_number(readable(expected.json))
        if wanted is None:
            raise DefinitionError(
                f"{self.label} has no number to compare with; "
                "put one in the case's expected value, or pass it, as in numeric(42)",
                path="expected",
            )
        return wanted

    def _grade_output(self, run: Run) -> Finding:
        wanted, got = self._wanted(run.expectation), last_number(run.text)
        if got is not None and _EXACT.subtract(got, wanted).copy_abs() <= self._margin:
            return PASSED
        margin = f" ± {self.tolerance}" if self.tolerance else ""
        happened = (
            "the output has no number"
            if got is None
            else f"the last number in the output is {shorten(str(got), 60)}"
        )
        return miss(f"expected {shorten(str(wanted), 60)}{margin}, but {happened}")


def last_number(text: str) -> Decimal | None:
    head = _UP_TO_LAST_DIGIT.match(text)
    if head is None:
        return None
    last_word = text.rfind(" ", 0, head.end()) + 1
    found = deque(_NUMBER.finditer(text, last_word, head.end() + 1), maxlen=1)[0]
    sign = "-" if found["minus"] else ""
    return Decimal(sign + found["digits"].replace(",", "") + (found["exponent"] or ""))
