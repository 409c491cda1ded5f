"""Defines `label`, the metric whose value is a predicted class."""

import inspect
from collections.abc import Awaitable, Mapping
from enum import Enum
from typing import Any, ClassVar, Self

from evalgate.graders import arguments
from evalgate.graders.base import NO_OUTPUT, Finding, Measurement, lacks_output
from evalgate.graders.custom import NEVER_AWAITED, call_with_run, split_reason
from evalgate.graders.metrics import FunctionMetric
from evalgate.graders.reading import comparable
from evalgate.schema.errors import DefinitionError, GraderError
from evalgate.schema.jsonvalue import readable
from evalgate.schema.run import Expected, Run
from evalgate.schema.text import quote, shorten

_CLASS_CHARACTERS = 200


class label(FunctionMetric):
    """Gives the predicted class: the trimmed output, or what `fn(run)` returns.

    For its bounds, the expected class in any letter case counts 1, and any other 0.
    """

    value_range: ClassVar[tuple[float | None, float | None]] = (0, 1)

    @classmethod
    def _from_own_arguments(cls, given: Mapping[str, Any]) -> Self:
        grader, fn = cls(name=given.get("name")), given.get("fn")
        return grader if fn is None else grader._copy_with(fn_name=arguments.text(fn, "fn"))

    def _arguments_source(self) -> str:
        return ", ".join(filter(None, (self.fn_name, self.name and f"name={quote(self.name)}")))

    def check_case(self, expected: Expected | None) -> None:
        answers = expected.answers if expected else []
        named = _as_class(answers[0]) if len(answers) == 1 else None
        if named and len(named) <= _CLASS_CHARACTERS:
            return
        if not answers or named == "":
            cause = (
                "has nothing to compare with; give the case its class as the expected value. "
                'If a case file has it in another column, pass load_cases(expected="...").'
            )
        else:
            given = answers if len(answers) > 1 else answers[0]
            cause = (
                "needs one class as the expected value: a number, a boolean, or text of up to "
                f"{_CLASS_CHARACTERS} characters; got {quote(given, 80)}"
            )
        raise DefinitionError(f"{self.label} {cause}", path="expected")

    def measure(self, run: Run) -> Measurement | Awaitable[Measurement]:
        if self.fn_name is not None:
            return self._ask(run)
        if lacks_output(run):
            return Measurement("", NO_OUTPUT, missed=True)
        if isinstance(run.output, str):
            return Measurement(shorten(run.text.strip(), _CLASS_CHARACTERS))
        if (named := _as_class(run.output)) is None and run.text.startswith(("{", "[")):
            raise GraderError(
                f"{self.label} needs a class as the output, and got {shorten(run.text, 80)}. "
                'Pick the class out, as in label(lambda run: run.output["intent"]).'
            )
        return Measurement(shorten(named or run.text.strip(), _CLASS_CHARACTERS))

    async def _ask(self, run: Run) -> Measurement:
        value, reason = split_reason(self, await call_with_run(self, run), '("spam", "has a link")')
        if inspect.iscoroutine(value):
            value.close()
            raise GraderError(f"{self.label} returned {NEVER_AWAITED}")
        if (named := _as_class(value)) is None:
            raise GraderError(
                f"{self.label} returned {arguments.describe(value)}; return the class, as text, "
                'a number or a boolean. If the answer names none, return one such as "unknown".'
            )
        return Measurement(shorten(named, _CLASS_CHARACTERS), reason)

    def finding(self, run: Run, measured: Measurement) -> Finding:
        self.check_case(run.expectation)
        predicted, expected = str(measured.value), expected_label(run.expectation) or ""
        is_right = class_key(predicted) == class_key(expected)
        passed = self._breach(is_right) is None
        if not is_right:
            said = f"expected {quote(expected)}, but got {quote(predicted)}"
        else:
            said = "" if passed else f"expected any class but {quote(expected)}"
        return Finding(passed, ": ".join(filter(None, (said, measured.reason))))


def expected_label(expected: Expected | None) -> str | None:
    """Give a case's class, masked, or None if its expected value is not one class."""
    answers = expected.answers if expected else []
    named = _as_class(answers[0]) if len(answers) == 1 else None
    return shorten(named, _CLASS_CHARACTERS) if named else None


def class_key(name: str) -> str:
    """Reduce a class to the form in which its spellings are equal: case and typography aside."""
    return comparable(name, False).strip()


def _as_class(value: Any) -> str | None:
    """Spell a class, so that 1, 1.0 and "1" are one. None if the value cannot be a class."""
    if isinstance(value, Enum):
        value = value.value
    elif type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, str):
        return str.strip(value)
    if isinstance(value, float):
        if value.is_integer():
            return str(int(value))
        return readable(value) if abs(value) < float("inf") else None
    return readable(value) if isinstance(value, int) else None
