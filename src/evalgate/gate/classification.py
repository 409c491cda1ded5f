"""The confusion matrix of a suite's labels, and its measures as scikit-learn defines them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from evalgate.gate.cases import CaseVerdict
from evalgate.graders.labels import class_key
from evalgate.schema.dataclass import dataclass
from evalgate.schema.results import RunResult

# What an errored run predicts. Like any stray label, it is a class that no case expects.
ERRORED = "(errored)"
# Its key, which is no label's, since keys are trimmed.
_ERRORED_KEY = " errored"


class ClassScores(NamedTuple):
    precision: float
    recall: float
    f1: float
    # The runs that expected the class.
    support: int


class Disagreement(NamedTuple):
    case: CaseVerdict
    expected: str
    predicted: str
    # The first run that gave this label.
    attempt: RunResult


@dataclass(frozen=True, slots=True)
class Classification:
    """How a suite's labels compare with those expected. With repeats, each run counts."""

    # Runs by expected class and then by predicted class. Empty cells are left out.
    confusion: dict[str, dict[str, int]]
    # The expected classes in alphabetical order, then those that were only predicted.
    classes: dict[str, ClassScores]
    accuracy: float
    # The macro average.
    f1: float
    # None when one class is all that was expected and predicted.
    kappa: float | None
    # The class expected most often, and the accuracy of always predicting it.
    majority: str
    majority_share: float
    disagreements: list[Disagreement]
    # The runs with a label, errored ones included, and those with none.
    count: int
    missing: int


class Labelled(NamedTuple):
    """A case's expected class and each run's predicted one, as keys. None is a missing label."""

    verdict: CaseVerdict
    expected: str
    predicted: list[str | None]

    @property
    def name(self) -> str:
        return self.verdict.result.name

    @property
    def has_a_label(self) -> bool:
        return self.predicted.count(None) < len(self.predicted)


class Confusion:
    """Counts of runs by expected and predicted class."""

    def __init__(self, cells: Counter[tuple[str, str]], unlabelled: Mapping[str, int]) -> None:
        self.cells = cells
        # By expected class, the runs with no label. They are in none of the other counts.
        self.unlabelled = Counter(unlabelled)
        self.expected: Counter[str] = Counter()
        self.predicted: Counter[str] = Counter()
        self.right: Counter[str] = Counter()
        for (expected, predicted), count in cells.items():
            self.expected[expected] += count
            self.predicted[predicted] += count
            self.right[expected] += count * (expected == predicted)
        self.count = cells.total()
        self.classes = self.expected.keys() | self.predicted.keys()

    @classmethod
    def of(cls, cases: Iterable[Labelled]) -> Self:
        runs = Counter((case.expected, each) for case in cases for each in case.predicted)
        cells = Counter({(e, p): count for (e, p), count in runs.items() if p is not None})
        return cls(cells, {e: count for (e, p), count in runs.items() if p is None})

    def measure(self, measure: str, label: str | None = None) -> float | None:
        """A measure of one class, or else of all. None if it is undefined."""
        if not self.count:
            return None
        if measure == "accuracy":
            return self.right.total() / self.count
        if measure == "kappa":
            return _kappa(self.count, self.count - self.right.total(), self._chance())
        classes = self.classes if label is None else [label]
        return math.fsum(self.of_class(measure, each) for each in classes) / len(classes)

    def of_class(self, measure: str, label: str) -> float:
        return _score(measure, self.right[label], self.expected[label], self.predicted[label])

    def _chance(self) -> int:
        """The agreement to expect by chance, times the square of the count."""
        return sum(count * self.predicted[label] for label, count in self.expected.items())

    def bounds(self, measure: str, label: str | None = None) -> tuple[float, float] | None:
        """Values that the measure lies between, whatever the missing labels are.

        None if it may be undefined. The bounds can be reached, except the lower one of a macro
        precision or F1 and those of a negative kappa, which err on the wide side.
        """
        all_right = Counter({(each, each): count for each, count in self.unlabelled.items()})
        best = Confusion(self.cells + all_right, {})
        if (highest := best.measure(measure, label)) is None:
            return None
        if not (missing := self.unlabelled.total()):
            return highest, highest
        if measure == "accuracy":
            return self.right.total() / best.count, highest
        if measure == "kappa":
            return self._kappa_bounds(best, highest)
        # Each class is taken to get every wrong label, and each of those to be a new class too.
        classes = best.classes if label is None else [label]
        lowest = math.fsum(
            _score(
                measure,
                self.right[each],
                best.expected[each],
                self.predicted[each] + missing - self.unlabelled[each],
            )
            for each in classes
        )
        return lowest / (len(classes) + missing * (label is None)), highest

    def _kappa_bounds(self, best: "Confusion", highest: float) -> tuple[float, float]:
        """Correcting a label never lowers a kappa of 0 or more, but may lower a negative one."""
        count, missing = best.count, self.unlabelled.total()
        wrong = count - self.right.total()
        chance = sum(each * self.predicted[label] for label, each in best.expected.items())
        (commonest, most), (_, next_most), *_ = *best.expected.most_common(2), ("", 0)
        # The wrong label that costs most is the commonest class.
        dearest = chance + most * missing - (most - next_most) * self.unlabelled[commonest]
        lowest = _kappa(count, wrong, dearest)
        if lowest is None or lowest < 0:
            lowest = _kappa(count, wrong, chance + most * missing)
        return -1.0 if lowest is None else max(lowest, -1.0), max(highest, 0.0)

    def weights(self, measure: str, label: str | None) -> dict[str, tuple[float, float]]:
        """By predicted class, what one more wrong and one more right run add to a measure.

        These are its derivatives, up to a common factor and a constant for each expected class.
        """
        kappa = _kappa(self.count, self.count - self.right.total(), self._chance()) or 0.0
        weights = {}
        for each in self.classes:
            expected, predicted = self.expected[each], self.predicted[each]
            if label not in (None, each):
                wrong, gain, size = 0.0, 0.0, 1
            elif measure == "accuracy":
                wrong, gain, size = 0.0, 1.0, 1
            elif measure == "kappa":
                wrong, gain, size = (kappa - 1) * expected / self.count, 1.0, 1
            elif measure == "recall":
                wrong, gain, size = 0.0, 1.0, expected
            elif measure == "precision":
                wrong, gain, size = -self.of_class(measure, each), 1.0, predicted
            else:
                wrong, gain, size = -self.of_class(measure, each), 2.0, expected + predicted
            weights[each] = wrong / max(size, 1), (wrong + gain) / max(size, 1)
        return weights


def _score(measure: str, right: int, expected: int, predicted: int) -> float:
    """One class's precision, recall or F1. As in scikit-learn, 0 of 0 is 0."""
    if not right:
        return 0.0
    if measure == "f1":
        return 2 * right / (expected + predicted)
    return right / (predicted if measure == "precision" else expected)


def _kappa(count: int, wrong: int, chance: int) -> float | None:
    room = count * count - chance
    return (room - count * wrong) / room if room else None


class Labels:
    """Reads cases' labels, and keeps each class's spelling: the first expected, or predicted."""

    def __init__(self, cases: Sequence[CaseVerdict]) -> None:
        self.spelling = {_ERRORED_KEY: ERRORED}
        self._keys: dict[str, str] = {}
        expecting = [
            (case, self._key(expected))
            for case in cases
            if (expected := case.result.expected_label) is not None
        ]
        self.cases = [
            Labelled(case, expected, self._predictions(case)) for case, expected in expecting
        ]

    def _key(self, label: str) -> str:
        if (key := self._keys.get(label)) is None:
            key = self._keys[label] = class_key(label)
            self.spelling.setdefault(key, label)
        return key

    def _predictions(self, case: CaseVerdict) -> list[str | None]:
        attempts = case.result.attempts
        return [*map(self._prediction, attempts), *[None] * (case.repeats - len(attempts))]

    def _prediction(self, run: RunResult) -> str | None:
        if run.error is not None:
            return _ERRORED_KEY
        for outcome in run.outcomes if run.undecided is None else ():
            if isinstance(outcome.value, str) and not outcome.crashed:
                return self._key(outcome.value)
        return None

    def disagreements(self, cases: Iterable[Labelled]) -> list[Disagreement]:
        """Each case's wrong labels, once each."""
        return [
            Disagreement(
                case.verdict,
                self.spelling[case.expected],
                self.spelling[predicted],
                case.verdict.result.attempts[case.predicted.index(predicted)],
            )
            for case in cases
            if case.predicted.count(case.expected) < len(case.predicted)
            for predicted in dict.fromkeys(case.predicted)
            if predicted is not None and predicted != case.expected
        ]

    def classification(self) -> Classification | None:
        """None until some run has a label."""
        counts, spelling = Confusion.of(self.cases), self.spelling
        if not counts.count:
            return None
        confusion: dict[str, dict[str, int]] = {}
        for (expected, predicted), count in sorted(counts.cells.items()):
            row, shown = confusion.setdefault(spelling[expected], {}), spelling[predicted]
            row[shown] = row.get(shown, 0) + count
        classes = {
            spelling[each]: ClassScores(
                counts.of_class("precision", each),
                counts.of_class("recall", each),
                counts.of_class("f1", each),
                counts.expected[each],
            )
            for each in sorted(counts.classes, key=lambda each: (each not in counts.expected, each))
        }
        majority = max(sorted(counts.expected), key=counts.expected.__getitem__)
        return Classification(
            confusion,
            classes,
            counts.right.total() / counts.count,
            counts.measure("f1") or 0.0,
            counts.measure("kappa"),
            spelling[majority],
            counts.expected[majority] / counts.count,
            self.disagreements(self.cases),
            counts.count,
            counts.unlabelled.total(),
        )
