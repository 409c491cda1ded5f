"""Defines `calibration`, the grader whose label is another grader's verdict."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, Self

from evalgate.graders import arguments
from evalgate.graders.base import Code, Grader
from evalgate.graders.labels import expected_label, label
from evalgate.graders.metrics import Metric
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json
from evalgate.schema.results import Outcome
from evalgate.schema.run import Expected, Run
from evalgate.schema.text import quote
from evalgate.targets.base import Runtime

_SPELLINGS = {
    "pass": ("pass", "true", "yes", "1", "1.0"),
    "fail": ("fail", "false", "no", "0", "0.0"),
}
_LABELS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def human_label(expected: Expected | None) -> str | None:
    """Read an expected value as "pass" or "fail". None if it spells neither."""
    return _LABELS.get((expected_label(expected) or "").lower())


class calibration(label):
    """Gives the verdict of `grader` as the predicted class, to compare with a person's label.

    The runner applies `grader` to the run as it was, and passes its outcome to `relabel`.
    """

    grader: Grader = dataclasses.field(kw_only=True)

    def _validate(self) -> None:
        tested = self.grader
        if isinstance(tested, calibration):
            raise DefinitionError("a calibration cannot test another", path="grader")
        if isinstance(tested, Metric) and not tested.can_fail:
            raise DefinitionError(
                f"{tested.label} never fails, so it has no verdict to test. "
                "Give it a bound, with .at_least(x) or .at_most(x).",
                path="grader",
            )
        self._store(grader=tested.gate())

    @classmethod
    def _from_own_arguments(cls, given: Mapping[str, Any]) -> Self:
        from evalgate.graders.parse import grader_from_wire

        refuse_unknown_keys(given, ["grader"])
        if not isinstance(wire := given.get("grader"), Mapping):
            raise arguments.refusal("grader", "the grader to test, as an object", wire)
        if wire.get("kind") == cls.kind:
            raise DefinitionError("a calibration cannot test another", path="grader")
        return cls(grader=grader_from_wire(wire))

    @property
    def default_name(self) -> str:
        return label.kind

    @property
    def calls_model(self) -> bool:
        return self.grader.calls_model

    @property
    def code(self) -> Code | None:
        return self.grader.code

    def bound(self, fn: Callable[..., Any]) -> Self:
        return self._copy_with(grader=self.grader.bound(fn))

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        yield "grader", self.wire_fields["grader"], self.grader.wire

    def _arguments_source(self) -> str:
        return self.grader.label

    def check_case(self, expected: Expected | None) -> None:
        given = expected_label(expected)
        if (given or "").lower() not in _SPELLINGS:
            got = quote(given or expected.to_wire(), 80) if expected else "none"
            raise DefinitionError(
                f'expected must be a person\'s label, "pass" or "fail"; got {got}', path="expected"
            )

    def prepare(self, runtime: Runtime) -> None:
        self.grader.prepare(runtime)

    def measure(self, run: Run) -> NoReturn:
        raise TypeError("a calibration is applied by runner.grading.grade")

    def relabel(self, said: Outcome, index: int) -> Outcome:
        """Turn the tested grader's outcome into this one's. A crash gives no label."""
        verdict = said.verdict or ("pass" if said.passed else "fail")
        reasoning = said.reasoning
        if not reasoning and isinstance(said.value, int | float):
            reasoning = f"{said.name} is {said.value:.6g}"
        return dataclasses.replace(
            said,
            grader_index=index,
            kind=self.kind,
            label=self.label,
            severity=self.severity,
            passed=not said.crashed,
            reasoning=reasoning,
            # As the label, it must not also count as a gating judge's abstention or miss.
            verdict=None,
            criteria_hash=None,
            name=self.metric_name,
            value=None if said.crashed else verdict,
        )

    def _bounded(self, method: str, **bound: float) -> NoReturn:
        raise DefinitionError(f"a calibration is gated by thresholds, and takes no {method}")
