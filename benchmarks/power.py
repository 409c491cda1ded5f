"""How often `--regression significant` fails a suite, with no real change and with a real drop.

Run: python benchmarks/power.py [--trials N]. The seed is fixed, so the tables are reproducible.
It exits 1 if false alarms pass alpha.
"""

import argparse
import random
import sys
from functools import cache

from evalgate.gate.comparison import compare_cases
from evalgate.gate.regression import apply_rule, weigh
from evalgate.gate.verdict import CaseVerdict, Policy, decide_case
from evalgate.schema.results import CaseResult, Outcome, RunResult

POLICY = Policy(regression="significant")
PASS_RATE = 0.7
PAIRED_REPEATS = (1, 3, 5, 10)
PAIRED_SIZE = 50
SIZES = (20, 50, 200)
REPEATS = (1, 3, 5)
DROPS = (5, 10, 20)
PASS, MISS = (RunResult([Outcome(0, "code", "check", "gate", held)]) for held in (True, False))


@cache
def graded(number: int, passes: int, repeats: int) -> CaseVerdict:
    attempts = [PASS] * passes + [MISS] * (repeats - passes)
    return decide_case(CaseResult(str(number), "", attempts=attempts), POLICY, repeats)


def run(chances: list[float], repeats: int, rng: random.Random) -> list[CaseVerdict]:
    return [
        graded(number, sum(rng.random() < chance for _ in range(repeats)), repeats)
        for number, chance in enumerate(chances)
    ]


def is_flagged(cases: int, before: int, now: int, drop: int, rng: random.Random) -> bool:
    """Runs a baseline and a head of one suite, whose cases differ in how often they pass."""
    # Most cases nearly always pass or nearly always fail, and some are flaky.
    chances = [rng.betavariate(PASS_RATE, 1 - PASS_RATE) for _ in range(cases)]
    kept = 1 - drop / 100 / PASS_RATE
    baseline, head = run(chances, before, rng), run([each * kept for each in chances], now, rng)
    comparison = compare_cases(head, baseline, lambda _: True)
    weigh([comparison], POLICY)
    return apply_rule(head, comparison, POLICY)[0]


def flagged_share(cases: int, before: int, now: int, drop: int, trials: int) -> float:
    rng = random.Random(f"{cases} {before} {now} {drop}")
    return sum(is_flagged(cases, before, now, drop, rng) for _ in range(trials)) / trials


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials", type=int, default=1000, help="for each false alarm rate; a fifth for each drop"
    )
    trials = parser.parse_args().trials
    worst = 0.0
    print_head("Repeats in the baseline", *(f"{now} now" for now in PAIRED_REPEATS))
    for before in PAIRED_REPEATS:
        alarms = [flagged_share(PAIRED_SIZE, before, now, 0, trials) for now in PAIRED_REPEATS]
        print_row(before, *(f"{share:.1%}" for share in alarms))
        worst = max(worst, *alarms)
    print()
    print_head("Cases", "Repeats", *(f"{drop}-point drop" for drop in DROPS))
    for cases in SIZES:
        for repeats in REPEATS:
            caught = (flagged_share(cases, repeats, repeats, d, trials // 5 or 1) for d in DROPS)
            print_row(cases, repeats, *(f"{share:.0%}" for share in caught))
    return int(worst > POLICY.alpha)


if __name__ == "__main__":
    sys.exit(main())
