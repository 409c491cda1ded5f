"""Measures a ranking against a case's relevant ids, as trec_eval defines the measures."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, ClassVar

from evalgate.graders import arguments
from evalgate.graders.base import NO_OUTPUT, Measurement, lacks_output
from evalgate.graders.metrics import Metric
from evalgate.graders.rankings import ranking_of, relevant_gains
from evalgate.schema.errors import DefinitionError
from evalgate.schema.run import Expected, Run

# How many ids of each kind a reason names.
_NAMED = 5


class RetrievalMetric(Metric, abstract=True):
    """A measure of the ids that a run retrieved."""

    value_range: ClassVar[tuple[float | None, float | None]] = (0, 1)

    def check_case(self, expected: Expected | None) -> None:
        self._gains(expected)

    def _gains(self, expected: Expected | None) -> dict[str, float]:
        try:
            return relevant_gains(expected)
        except DefinitionError as error:
            raise DefinitionError(f"{self.label} {error}", path="expected") from None

    def measure(self, run: Run) -> Measurement:
        if lacks_output(run) and run.context_ids is None and not run.context:
            return Measurement(0.0, NO_OUTPUT, missed=True)
        gains, ranking = self._gains(run.expectation), self._cut(ranking_of(run))
        value = self._score(ranking, gains)
        return Measurement(value, _describe(ranking, gains) if value < 1 else "")

    def _cut(self, ranking: list[str]) -> list[str]:
        return ranking

    @abstractmethod
    def _score(self, ranking: list[str], gains: dict[str, float]) -> float: ...


def _cutoff(value: object, name: str) -> int:
    if isinstance(value, int | float) and value < 1:
        raise arguments.refusal(name, "1 or more", value)
    return arguments.count(value, name)


class TopMetric(RetrievalMetric, abstract=True):
    """A measure of the first `k` ids."""

    k: Annotated[int, _cutoff]

    @property
    def default_name(self) -> str:
        return f"{self.kind.removesuffix('_at_k')}@{self.k}"

    def _cut(self, ranking: list[str]) -> list[str]:
        return ranking[: self.k]


class precision_at_k(TopMetric):
    """Gives the relevant ids among the first `k`, divided by `k` even if fewer were retrieved."""

    def _score(self, ranking: list[str], gains: dict[str, float]) -> float:
        return len(gains.keys() & ranking) / self.k


class recall_at_k(TopMetric):
    """Gives the share of the relevant ids that are among the first `k`."""

    def _score(self, ranking: list[str], gains: dict[str, float]) -> float:
        return len(gains.keys() & ranking) / len(gains)


class ndcg_at_k(TopMetric):
    """Gives the discounted gain of the first `k` ids, as a share of the best possible."""

    def _score(self, ranking: list[str], gains: dict[str, float]) -> float:
        best = sorted(gains.values(), reverse=True)[: self.k]
        return min(_discounted(map(gains.get, ranking)) / _discounted(best), 1.0)


def _discounted(gains: Iterable[float | None]) -> float:
    total = 0.0
    for rank, gain in enumerate(gains, 1):
        if gain:
            total += gain / math.log2(rank + 1)
    return total


class mrr(RetrievalMetric):
    """Gives 1 divided by the rank of the first relevant id, or 0 if none was retrieved."""

    def _score(self, ranking: list[str], gains: dict[str, float]) -> float:
        for rank, each in enumerate(ranking, 1):
            if each in gains:
                return 1 / rank
        return 0.0


class average_precision(RetrievalMetric):
    """Gives the mean of the precision at each relevant id. One that was not retrieved counts 0."""

    def _score(self, ranking: list[str], gains: dict[str, float]) -> float:
        ranks = (rank for rank, each in enumerate(ranking, 1) if each in gains)
        return sum(found / rank for found, rank in enumerate(ranks, 1)) / len(gains)


def _describe(ranking: list[str], gains: dict[str, float]) -> str:
    """Say where the relevant ids are. With none found, show what was, as the ids may not match."""
    found = [f"{each} at {rank}" for rank, each in enumerate(ranking, 1) if each in gains]
    said = f"found {_some(found)}" if found else f"retrieved {_some(ranking) or 'nothing'}"
    if len(found) == len(gains):
        return said
    retrieved = set(ranking)
    return f"{said}; missed {_some([each for each in gains if each not in retrieved])}"


def _some(ids: list[str]) -> str:
    rest = len(ids) - _NAMED
    return ", ".join(ids[:_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
