"""How often `--regression significant` fails a suite, by size, repeats and the real drop.

Run: python benchmarks/power.py [--trials N]. The seed is fixed, so the table is reproducible.
"""

import argparse
import random

from evalgate.gate.statistics import sign_test

ALPHA = 0.05
PASS_RATE = 0.7
SIZES = (10, 20, 50, 100, 200, 500)
REPEATS = (1, 3, 5)
DROPS = (0, 5, 10, 20)


def is_flagged(cases: int, repeats: int, drop: int, rng: random.Random) -> bool:
    """Runs a baseline and a head of one suite, whose cases differ in how often they pass."""
    kept = 1 - drop / 100 / PASS_RATE
    worse = better = 0
    for _ in range(cases):
        # Most cases nearly always pass or nearly always fail, and some are flaky.
        chance = rng.betavariate(PASS_RATE, 1 - PASS_RATE)
        change = sum(
            (rng.random() < chance * kept) - (rng.random() < chance) for _ in range(repeats)
        )
        worse += change < 0
        better += change > 0
    return sign_test(worse, better) < ALPHA


def flagged_share(cases: int, repeats: int, drop: int, trials: int) -> float:
    rng = random.Random(f"{cases} {repeats} {drop}")
    return sum(is_flagged(cases, repeats, drop, rng) for _ in range(trials)) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="pairs of runs for each cell")
    trials = parser.parse_args().trials
    print("| Cases | Repeats | False alarms | 5-point drop | 10-point drop | 20-point drop |")
    print("|---|---|---|---|---|---|")
    for cases in SIZES:
        for repeats in REPEATS:
            alarms, *caught = (flagged_share(cases, repeats, drop, trials) for drop in DROPS)
            cells = " | ".join(f"{share:.0%}" for share in caught)
            print(f"| {cases} | {repeats} | {alarms:.1%} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
