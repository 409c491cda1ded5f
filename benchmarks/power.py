"""How often `--regression significant` fails a run, with no real change and with a real one.

Run: python benchmarks/power.py [--trials N] [--only targets|alarms|sizes]. The seeds are fixed, so
the tables are reproducible. It exits 1 if a figure misses its target.
"""

import argparse
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from evalgate.gate.confirm import cases_to_rerun
from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.schema.errors import ExitCode
from evalgate.schema.limits import MAX_RERUNS
from evalgate.schema.results import CaseResult, Outcome, Results, RunResult, SuiteResult

ALPHA = 0.05
PASS_RATE = 0.7
RELIABLE = 0.95
PASS, MISS = (RunResult([Outcome(0, "code", "check", "gate", held)]) for held in (True, False))
# Each case's chance of passing. By default most nearly always pass or fail, and some are flaky.
CHANCES: dict[str, Callable[[random.Random], float]] = {
    "mixed": lambda rng: rng.betavariate(PASS_RATE, 1 - PASS_RATE),
    "uniform": lambda rng: rng.random(),
    "90%": lambda _: 0.9,
    "30%": lambda _: 0.3,
}


@dataclass(frozen=True)
class Scenario:
    cases: int = 100
    # The repeats of the baseline and of the change.
    before: int = 5
    now: int = 1
    chances: str = "mixed"
    tags: int = 0
    suites: int = 1
    # How many of each suite's cases were added in the store.
    added: int = 0
    # The real change: a fall in points across the suite, one case that always fails, or one tag.
    drop: int = 0
    broken: bool = False
    tag_drop: int = 0
    confirm: bool = True
    # Make all of a case's reruns at once. The gate ignores those past the one that settles it.
    at_once: bool = False


class Trial(NamedTuple):
    failed: bool
    runs_a_case: float


USUAL = Scenario()
UNCHANGED = {
    "10 tags": replace(USUAL, tags=10),
    "10 tags, and 5 repeats of the change": replace(USUAL, tags=10, now=5),
    "10 tags, and a baseline of 1 repeat": replace(USUAL, tags=10, before=1),
    "20 cases, a baseline of 10 repeats and 3 of the change": Scenario(20, 10, 3),
    "300 cases, 10 tags": Scenario(300, tags=10),
    "Pass rates from 0 to 1, evenly": replace(USUAL, chances="uniform", tags=10),
    "Every case passes 90% of the time": replace(USUAL, chances="90%", tags=10),
    "Every case passes 30% of the time, the worst for reruns": replace(USUAL, chances="30%"),
    "3 suites of 40 cases, half of them added in the store": Scenario(
        40, suites=3, added=20, tags=4
    ),
}


def draw_chances(scenario: Scenario, rng: random.Random) -> tuple[list[float], list[float]]:
    """Each case's chance of passing in the baseline, and after the change."""
    before = [CHANCES[scenario.chances](rng) for _ in range(scenario.cases)]
    after = [each * (1 - scenario.drop / 100 / PASS_RATE) for each in before]
    if scenario.broken:
        after[rng.choice([at for at, each in enumerate(before) if each >= RELIABLE])] = 0.0
    if scenario.tag_drop:
        for at in range(0, scenario.cases, scenario.tags):
            after[at] *= 1 - scenario.tag_drop / 100 / PASS_RATE
    return before, after


def run(chance: float, times: int, rng: random.Random) -> list[RunResult]:
    return [PASS if rng.random() < chance else MISS for _ in range(times)]


def run_suite(
    name: int, chances: list[float], repeats: int, scenario: Scenario, rng: random.Random
) -> SuiteResult:
    cases = [
        CaseResult(
            str(at),
            f"{name} {at}",
            (str(at % scenario.tags),) if scenario.tags else (),
            attempts=run(chance, repeats, rng),
            added=at < scenario.added,
        )
        for at, chance in enumerate(chances)
    ]
    return SuiteResult(str(name), "flow", cases, repeats=repeats)


def trial(scenario: Scenario, rng: random.Random) -> Trial:
    """Run a baseline and a change, rerun what the gate asks for, and take its verdict."""
    chances = [draw_chances(scenario, rng) for _ in range(scenario.suites)]
    earlier, later = (
        [run_suite(at, each[side], repeats, scenario, rng) for at, each in enumerate(chances)]
        for side, repeats in enumerate((scenario.before, scenario.now))
    )
    baseline, results = Baseline(earlier, False, "main"), Results(later)
    policy = Policy(False, False, baseline, "significant", ALPHA, confirm=scenario.confirm)
    while due := cases_to_rerun(results, policy):
        for suite, case, times in due:
            count = MAX_RERUNS if scenario.at_once else times
            later[suite].cases[case].reruns += run(chances[suite][1][case], count, rng)
    cases = [case for suite in later for case in suite.cases]
    runs = statistics.fmean(len(case.attempts) + len(case.reruns) for case in cases)
    return Trial(decide(results, policy).exit_code != ExitCode.PASSED, runs)


def measure(scenario: Scenario, trials: int) -> tuple[float, float]:
    """The share of trials that did not pass, and the mean runs a case."""
    rng = random.Random(repr(scenario))
    failed, runs = zip(*(trial(scenario, rng) for _ in range(max(trials, 1))), strict=True)
    return statistics.fmean(failed), statistics.fmean(runs)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def targets(trials: int) -> Iterator[bool]:
    print_head("", "Measured", "Target")
    alarms, usual_runs = measure(USUAL, trials)
    print_row("False alarms", f"{alarms:.1%}", "At most 5%")
    caught, runs = measure(replace(USUAL, broken=True), trials // 2)
    broke = "One case that passed 95% of the time or more now always fails"
    print_row(broke, f"Caught {caught:.0%}", "90%")
    dropped, _ = measure(replace(USUAL, drop=10), trials // 2)
    print_row("A 10-point drop across the suite", f"Caught {dropped:.0%}", "65%")
    tagged, _ = measure(replace(USUAL, tags=10, tag_drop=50), trials // 2)
    print_row("A 50-point drop in one of 10 tags", f"Caught {tagged:.0%}", "")
    print_row("Runs a case, when one has broken", f"{runs:.2f}", "At most 1.25")
    print_row("Runs a case, with no change", f"{usual_runs:.2f}", "")
    yield from (alarms <= ALPHA, caught >= 0.9, dropped >= 0.65, runs <= 1.25)


def alarms(trials: int) -> Iterator[bool]:
    print_head("With no real change, and", "False alarms")
    for name, scenario in UNCHANGED.items():
        share, _ = measure(replace(scenario, at_once=True), trials)
        print_row(name, f"{share:.1%}")
        yield share <= ALPHA


def sizes(trials: int) -> Iterator[bool]:
    drops = (5, 10, 20)
    print_head("Cases", "Repeats", *(f"{drop}-point drop" for drop in drops))
    for cases in (20, 50, 200):
        for repeats in (1, 3, 5):
            scenarios = (Scenario(cases, repeats, repeats, drop=d, confirm=False) for d in drops)
            print_row(cases, repeats, *(f"{measure(s, trials // 5)[0]:.0%}" for s in scenarios))
    yield from ()


def main() -> int:
    tables = {table.__name__: table for table in (targets, alarms, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="for each false alarm rate")
    parser.add_argument("--only", choices=tables, help="print this table alone")
    given = parser.parse_args()
    chosen = [tables[given.only]] if given.only else tables.values()
    met = [each for table in chosen for each in table(given.trials)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
