"""Pairs a suite's cases with the baseline's, and says what changed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from evalgate.gate.cases import CaseVerdict
from evalgate.gate.pairing import find_cases, has_same_input, shared_graders, with_graders
from evalgate.gate.policy import Policy, Rule, count_misses, echoes, miss_of, misses
from evalgate.gate.statistics import Table, exact_test, least_p_value
from evalgate.schema.dataclass import dataclass
from evalgate.schema.results import CaseResult, RunResult
from evalgate.schema.thresholds import ThresholdSpec

if TYPE_CHECKING:
    from evalgate.gate.broken import Suspect

# What is known of a case that may be broken.
State: TypeAlias = Literal[
    # Chance is ruled out.
    "broken",
    # It also passed.
    "flaky",
    # Another run would tell more, and is due.
    "open",
    # It would, but reruns are off.
    "unconfirmed",
    # The runs that would tell were not decided.
    "undecided",
]
FindingStatus: TypeAlias = Literal["failed", "undecided", "unconfirmed", "noise", "loosened"]
# Decides a case as its suite does.
Decider: TypeAlias = Callable[[CaseResult], CaseVerdict]


class Pair(NamedTuple):
    """A case in the baseline and now, each decided on the graders that both have."""

    before: CaseVerdict
    after: CaseVerdict

    @property
    def unknown(self) -> int:
        """This run's attempts that are undecided, or never finished."""
        return self.after.repeats - self.after.passes - self.after.failures

    @property
    def decided(self) -> Table:
        """The attempts that were decided. One that passed with a judge abstaining was not."""
        old, new = self
        return Table(
            old.failures,
            old.failures + old.passes - old.unjudged,
            new.failures,
            new.failures + new.passes - new.unjudged,
        )

    def table(self, missed: int) -> Table:
        """The table of all attempts, if `missed` of the unknown ones missed."""
        missed_before, runs_before, missed_now, runs_now = self.decided
        return Table(missed_before, runs_before, missed_now + missed, runs_now + self.unknown)

    @property
    def at_best(self) -> int:
        return self.table(0).change

    @property
    def at_worst(self) -> int:
        return self.table(self.unknown).change


# A pair's runs, with the undecided ones all passing or all missing.
Reading: TypeAlias = Callable[[Pair], Table]
READINGS: tuple[Reading, ...] = (lambda pair: pair.table(0), lambda pair: pair.table(pair.unknown))


class TagDrop(NamedTuple):
    """A tag's paired cases, which dropped beyond chance or, if not `surely`, may have."""

    pairs: list[Pair]
    p_value: float
    surely: bool


@dataclass(frozen=True, slots=True)
class Finding:
    """What was found of one tag, case or threshold. The sentence is masked, plain text."""

    kind: Literal["tag", "case", "threshold"]
    # The first two keep the suite from passing.
    status: FindingStatus
    name: str
    sentence: str


@dataclass(slots=True)
class MetricChange:
    """A metric's mean, or a measure of the labels, over the cases paired with the baseline's."""

    before: float | None
    after: float | None
    count: int
    # Of a fall, before any correction. None unless `significant` tested it.
    p_value: float | None = None
    # Whether a fall fails the suite, and whether that hangs on values that are missing.
    blocks: bool = False
    undecided: bool = False
    # Why, in masked sentences. With neither of those it is a soft threshold's warning.
    reason: str = ""
    # The first threshold for which it was tested.
    spec: ThresholdSpec | None = None


@dataclass(slots=True)
class MetricTest:
    """The paired test of one metric, in the direction of one bound."""

    change: MetricChange
    # With the missing values left out, then at their best and at their worst.
    p_value: float
    at_best: float
    at_worst: float
    # The p-value if every case had got worse.
    least_p_value: float
    # Whether any case's value changed, or may have.
    moved: bool
    # What changed, and in which cases. Empty if it cannot be significant.
    finding: str
    gates: bool = False
    # Whether it takes in cases that were added in the store. The checkout's own have another test.
    added: bool = False


@dataclass(slots=True)
class Comparison:
    rule: Rule = "any"
    regressed: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # The baseline's verdict on each case that it has, edited ones too, by the name in this run.
    before: dict[str, CaseVerdict] = field(default_factory=dict)
    # The cases with the same input that the baseline decided, and how many surely fell and rose.
    pairs: list[Pair] = field(default_factory=list)
    # The cases whose metrics are compared, each with all its graders, changed or not.
    same_input: list[Pair] = field(default_factory=list)
    worse: int = 0
    better: int = 0
    # Each case that has graders which the baseline lacks: its whole verdict, and their indexes.
    regraded: dict[str, tuple[CaseVerdict, frozenset[int]]] = field(default_factory=dict)
    # Those marked as known failures. They are in no test, however they did.
    marked: list[Pair] = field(default_factory=list)
    p_value: float = 1.0
    # After Holm's correction across the suites and the metrics that the rule `significant` tests.
    adjusted_p_value: float = 1.0
    # The share of alpha that it must be below.
    level: float | None = None
    tested_suites: int = 0
    tested_metrics: int = 0
    # The p-value if every run of every paired case had missed, and whether even that would pass.
    least_p_value: float = 1.0
    too_small: bool = False
    # Whether the drop is significant; None when that hangs on undecided attempts.
    significant: bool | None = False
    # The rest of what `significant` finds: tags that dropped, cases that may be broken, and words.
    tag_drops: dict[str, TagDrop] = field(default_factory=dict)
    suspects: "list[Suspect]" = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # How many runs were added to tell broken cases from flaky ones.
    reruns: int = 0
    # The repeats that the baseline needs for that, if it has too few.
    repeats_needed: int | None = None
    # The baseline's branch, and its number of own cases (False) and of added ones (True).
    branch: str | None = None
    baseline_sizes: Counter[bool] = field(default_factory=Counter)
    # Under `any`, how each known failure fell beyond chance, and those that may have.
    fallen: dict[str, str] = field(default_factory=dict)
    may_have_fallen: set[str] = field(default_factory=set)
    # Before and after, over the paired cases: USD to run each once, and mean milliseconds a run.
    cost: tuple[float, float] | None = None
    latency: tuple[float, float] | None = None
    # By each metric's name, and by what each threshold with a tag or on labels reads.
    metrics: dict[str, MetricChange] = field(default_factory=dict)
    metric_tests: list[MetricTest] = field(default_factory=list)

    @property
    def broken(self) -> list[str]:
        """The names of the cases that chance does not explain, each on its own."""
        return [f.name for f in self.findings if f.kind == "case" and f.status == "failed"]

    @property
    def slipped(self) -> list[str]:
        """The names of the cases that pass less often, but are not regressed by the rule."""
        if not self.worse:
            return []
        regressed = set(self.regressed)
        names = (pair.after.result.name for pair in self.pairs if pair.at_best < 0)
        return [name for name in names if name not in regressed]

    @property
    def has_repeats(self) -> bool:
        return any(before.repeats > 1 or after.repeats > 1 for before, after in self.pairs)

    @property
    def has_added_cases(self) -> bool:
        return any(pair.after.result.added for pair in self.pairs)


def compare_cases(
    cases: list[CaseVerdict],
    earlier: list[CaseVerdict],
    deciders: tuple[Decider, Decider],
    is_selected: Callable[[CaseResult], bool],
    may_be_renamed: Callable[[CaseResult], bool],
) -> Comparison:
    """Pair cases with the baseline's. `regression.weigh` completes the result.

    `deciders` are the baseline's and this run's, for the cases whose graders have changed.
    """
    found = Comparison()
    old, new = ([case.result for case in side] for side in (earlier, cases))
    places = find_cases(new, old, may_be_renamed)
    for case, at in zip(cases, places, strict=True):
        name = case.result.name
        if at is None:
            found.added.append(name)
            continue
        before = found.before[name] = earlier[at]
        is_measured = before.status != "undecided" and case.result.known_failure is None
        if is_measured and has_same_input(before.result, case.result):
            found.same_input.append(Pair(before, case))
        if (pair := _pair(before, case, deciders, found)) is None:
            found.edited.append(name)
        elif case.result.known_failure is not None:
            found.marked.append(pair)
        elif pair.before.status != "undecided":
            found.pairs.append(pair)
    matched = set(places)
    found.removed = [c.name for at, c in enumerate(old) if at not in matched and is_selected(c)]
    found.baseline_sizes = Counter(case.added for case in old)
    found.reruns = sum(len(case.reruns) for case in new)
    found.worse = sum(pair.at_best < 0 for pair in found.pairs)
    found.better = sum(pair.at_worst > 0 for pair in found.pairs)
    own = own_pairs(found.pairs)
    # Cases added in the store can show a drop, and never hide one.
    groups = [found.pairs, own] if len(own) < len(found.pairs) else [own]
    found.p_value = min(exact_test(pair.decided for pair in group) for group in groups)
    found.adjusted_p_value, found.least_p_value = found.p_value, least_p_of(own)
    found.cost, found.latency = _cost(found.pairs), _latency(found.pairs)
    return found


def _pair(
    before: CaseVerdict, after: CaseVerdict, deciders: tuple[Decider, Decider], found: Comparison
) -> Pair | None:
    """Pair a case on the graders that it kept, and note the new ones. None if it was edited."""
    old, new = before.result, after.result
    if old.fingerprint == new.fingerprint:
        return Pair(before, after)
    if not (has_same_input(old, new) and (shared := shared_graders(old, new))):
        return None
    decide_before, decide_after = deciders
    if added := frozenset(range(len(new.grader_keys))).difference(shared.values()):
        found.regraded[new.name] = after, added
        after = decide_after(with_graders(new, {index: index for index in shared.values()}))
    return Pair(decide_before(with_graders(old, shared)), after)


def own_pairs(pairs: list[Pair]) -> list[Pair]:
    return [pair for pair in pairs if not pair.after.result.added]


def least_p_of(pairs: list[Pair]) -> float:
    return least_p_value(
        Table(*pair.decided[:2], pair.after.repeats, pair.after.repeats) for pair in pairs
    )


def newly_missing(pair: Pair, policy: Policy) -> RunResult | None:
    """The first attempt with a miss that no attempt of the baseline had."""
    known = count_misses(pair.before.result, policy).keys()
    attempts = pair.after.result.attempts
    return next((a for a in attempts if misses(a, policy) - echoes(a, policy) - known), None)


def missed_by(graders: frozenset[int], case: CaseVerdict, policy: Policy) -> RunResult | None:
    """The first attempt that one of these graders missed."""
    attempts = case.result.attempts if graders else ()
    return next((attempt for attempt in attempts if misses(attempt, policy) & graders), None)


def may_hide_a_miss(pair: Pair, policy: Policy) -> bool:
    """Whether there would be a new miss if all that is undecided had missed."""
    attempts = pair.after.result.attempts
    unsettled = {
        miss_of(outcome)
        for attempt in attempts
        for outcome in attempt.outcomes
        if (outcome.crashed or outcome.abstained) and policy.is_fault(outcome)
    }
    if len(attempts) < pair.after.repeats or any(a.undecided is not None for a in attempts):
        # The pair's graders are those that ran in the baseline.
        graders = {
            miss_of(outcome)
            for attempt in pair.before.result.attempts
            for outcome in attempt.outcomes
            if policy.gates(outcome)
        }
        if not graders:
            return True
        unsettled |= graders
    return bool(unsettled - count_misses(pair.before.result, policy).keys())


def _ran(case: CaseVerdict) -> list[RunResult]:
    """The attempts that no outage cut short, and so show the target's cost and speed."""
    return [attempt for attempt in case.result.attempts if attempt.undecided is None]


def _cost(pairs: list[Pair]) -> tuple[float, float] | None:
    """The cost before and after. None if no model was called, or a price is unknown."""
    totals, priced = [0.0, 0.0], False
    for pair in pairs:
        sides = _ran(pair.before), _ran(pair.after)
        for side, attempts in enumerate(sides if all(sides) else ()):
            for attempt in attempts:
                if attempt.cost_usd is not None:
                    totals[side] += attempt.cost_usd / len(attempts)
                    priced = True
                elif attempt.model is not None:
                    return None
    return (totals[0], totals[1]) if priced else None


def _latency(pairs: list[Pair]) -> tuple[float, float] | None:
    timed = [sides for pair in pairs if all(sides := (_ran(pair.before), _ran(pair.after)))]
    if not timed:
        return None
    # Rounded as a report rounds them, so that comparing two reports gives the same figures.
    before, after = (
        [round(attempt.duration_ms, 3) for sides in timed for attempt in sides[side]]
        for side in (0, 1)
    )
    return sum(before) / len(before), sum(after) / len(after)
