"""Defines `negate` and `weighted`, the graders that are made of other graders."""

import dataclasses
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, NamedTuple, Self

from evalgate.graders import arguments
from evalgate.graders.base import (
    NO_OUTPUT,
    PASSED,
    Code,
    Finding,
    Grader,
    Judgement,
    Measurement,
    as_source,
    lacks_output,
    miss,
)
from evalgate.graders.judging.judge import judge
from evalgate.graders.labels import label
from evalgate.graders.metrics import Metric
from evalgate.graders.not_imported import not_imported
from evalgate.graders.output import no_error
from evalgate.graders.scores import scored
from evalgate.graders.trace import TraceGrader, cost, max_tokens
from evalgate.schema.errors import DefinitionError, GraderError, Unavailable
from evalgate.schema.jsonvalue import Json
from evalgate.schema.run import Expected, Run
from evalgate.targets.base import Runtime, current_runtime
from evalgate.tracing.time_limits import timeout_without_waits


class _Result(NamedTuple):
    passed: bool
    score: float
    reasoning: str


class _NothingToGrade(Exception):
    """A member missed for lack of evidence, which no negation or weight may turn into a pass."""


class Combination(Grader, abstract=True):
    """A grader whose finding follows from its members'. If one cannot tell, neither can it."""

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Self:
        return super().from_arguments(read_members(given))

    def leaves(self) -> Iterator[Grader]:
        """Yield the graders inside it, at any depth, that combine no others."""
        for member in self.members:
            yield from member.leaves() if isinstance(member, Combination) else [member]

    def _validate(self) -> None:
        for member in self.members:
            if not isinstance(member, Grader):
                raise arguments.refusal("grader", 'a grader, such as contains("refund")', member)
            if isinstance(member, TraceGrader | scored | label | no_error | not_imported):
                raise DefinitionError(f"{member.label} cannot be combined; list it by itself")
            if member.severity == "soft":
                raise DefinitionError(f"{member.label} is soft; make the whole {self.kind} soft")
        if sum(leaf.code is not None for leaf in self.leaves()) > 1:
            raise DefinitionError("it can call one function of yours; join them into one metric")
        self._store(has_own_time_limit=any(member.has_own_time_limit for member in self.members))

    @property
    def code(self) -> Code | None:
        return next((member.code for member in self.members if member.code), None)

    @property
    def calls_model(self) -> bool:
        return any(member.calls_model for member in self.members)

    def check_case(self, expected: Expected | None) -> None:
        for member in self.members:
            member.check_case(expected)

    def prepare(self, runtime: Runtime) -> None:
        for member in self.members:
            member.prepare(runtime)

    async def grade(self, run: Run) -> Finding:
        if lacks_output(run):
            return miss(NO_OUTPUT)
        try:
            result = await self._result(run)
        except _NothingToGrade as error:
            return miss(str(error))
        return PASSED if result.passed else miss(result.reasoning)

    @abstractmethod
    async def _result(self, run: Run) -> _Result: ...

    async def _apply(self, member: Grader, run: Run) -> _Result:
        if isinstance(member, Combination):
            return await member._result(run)
        answer: object = member.grade(run)
        if inspect.isawaitable(answer):
            # The runner sets no limit on a combination that holds a judge.
            is_unlimited = self.has_own_time_limit and not member.has_own_time_limit
            limit = current_runtime().timeout if is_unlimited else None
            try:
                async with timeout_without_waits(limit):
                    answer = await answer
            except TimeoutError:
                raise GraderError(f"{member.label} did not finish in time") from None
        if isinstance(answer, Judgement) and isinstance(member, judge):
            return _judged(member, answer)
        if isinstance(answer, Measurement) and isinstance(member, Metric):
            return _measured(member, answer, run)
        assert isinstance(answer, Finding)
        if (isinstance(member, cost) and run.cost_usd is None) or (
            isinstance(member, max_tokens) and run.tokens is None
        ):
            raise _NothingToGrade(answer.reasoning)
        return _Result(answer.passed, answer.passed, answer.reasoning)


def _judged(member: judge, said: Judgement) -> _Result:
    if said.verdict is None:
        raise Unavailable(said.reasoning)
    if said.crashed or said.verdict == "insufficient_evidence":
        raise GraderError(f"{member.label} could not tell: {said.reasoning}")
    passed = member.accepts(said.verdict)
    return _Result(passed, passed, said.reasoning)


def _measured(member: Metric, measured: Measurement, run: Run) -> _Result:
    if measured.missed:
        raise _NothingToGrade(measured.reason)
    if measured.value is None:
        raise GraderError(measured.reason or f"{member.label} gave no value")
    passed, reasoning = member.finding(run, measured)
    return _Result(passed, float(measured.value), reasoning)


def read_members(
    given: Mapping[str, Any], load: Callable[[str], object] | None = None
) -> dict[str, Any]:
    """Copy a combination's arguments, with its members built from their data."""
    from evalgate.graders.parse import as_graders

    read = dict(given)
    if "grader" in read:
        (read["grader"],) = as_graders([read["grader"]], "grader", load)
    if "graders" in read:
        read["graders"] = as_graders(read["graders"], "graders", load)
    return read


class negate(Combination):
    """Passes when `grader` misses. A missing output, or an unknown cost, is still a miss."""

    grader: Grader

    @property
    def members(self) -> Sequence[Grader]:
        return [self.grader]

    def _validate(self) -> None:
        super()._validate()
        if isinstance(self.grader, Metric):
            raise DefinitionError(
                f"{self.grader.label} is a metric; bound it with at_most or at_least instead"
            )

    def bound(self, fn: Callable[..., Any]) -> Self:
        return self._copy_with(grader=self.grader.bound(fn))

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        yield "grader", self.wire_fields["grader"], self.grader.wire

    def _arguments_source(self) -> str:
        return self.grader.label

    async def _result(self, run: Run) -> _Result:
        passed, _, why = await self._apply(self.grader, run)
        said = f"expected {self.grader.label} to miss, but it passed" + (why and f": {why}")
        return _Result(not passed, not passed, said if passed else "")


class weighted(Combination):
    """Passes when the weighted mean of its graders' scores is at least `at_least`.

    A metric scores its value. Any other grader scores 1 if it passes, and 0 if it misses.
    """

    graders: Sequence[Grader]
    _: KW_ONLY
    at_least: Annotated[float, arguments.number]
    weights: Sequence[float] | None = None

    @property
    def members(self) -> Sequence[Grader]:
        return self.graders

    def _validate(self) -> None:
        graders = list(arguments.sequence(self.graders, "graders", '[contains("a"), regex("b")]'))
        given = [1] * len(graders) if self.weights is None else self.weights
        weights = [
            arguments.amount(weight, "weights")
            for weight in arguments.sequence(given, "weights", "[2, 1]")
        ]
        if len(weights) != len(graders) or not 0 < sum(weights) < math.inf:
            raise DefinitionError(
                "it needs graders, and a weight for each, of which one is above 0", path="weights"
            )
        self._store(graders=graders, weights=None if set(weights) == {1} else weights)
        super()._validate()
        metrics = [each for each in graders if isinstance(each, Metric)]
        for each in metrics:
            if (each.minimum, each.maximum) != (None, None):
                raise DefinitionError(f"{each.label} scores its value here; drop its bound")
        if not metrics and not 0 < self.at_least <= 1:
            raise arguments.refusal("at_least", "above 0, and at most 1", self.at_least)

    def bound(self, fn: Callable[..., Any]) -> Self:
        return self._copy_with(graders=[g.bound(fn) if g.code else g for g in self.graders])

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        for key, field, value in super()._arguments():
            yield key, field, [each.wire for each in value] if key == "graders" else value

    def _arguments_source(self) -> str:
        weights = f", weights={as_source(self.weights)}" if self.weights else ""
        return f"[{', '.join(g.label for g in self.graders)}], at_least={self.at_least}{weights}"

    async def _result(self, run: Run) -> _Result:
        weights = self.weights or [1] * len(self.graders)
        results = [await self._apply(member, run) for member in self.graders]
        mean = sum(w * each.score for w, each in zip(weights, results, strict=True)) / sum(weights)
        if mean >= self.at_least or math.isclose(mean, self.at_least, rel_tol=1e-12):
            return _Result(True, True, "")
        lost = "; ".join(
            f"{member.label} scored {each.score:.3g}" + (each.reasoning and f" ({each.reasoning})")
            for member, each in zip(self.graders, results, strict=True)
            if each.score < 1
        )
        said = f"expected a score of at least {self.at_least:g}, but it is {mean:.6g}"
        return _Result(False, False, said + (lost and f": {lost}"))
