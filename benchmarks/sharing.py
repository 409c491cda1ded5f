"""Many small suites that wait for a model, beside the least time that their waits can take."""

import math
import shutil
from pathlib import Path

from processes import WORKLOADS, gate, in_turns, show

_SUITES, _CONCURRENCY = 20, 32
_CASES, _WAIT_SECONDS = 4, 0.5
_GOAL = 1.4


def many_suites(scratch: Path, peer: str, rounds: int) -> None:
    for number in range(_SUITES):
        shutil.copy(WORKLOADS / "waiting.py", scratch / f"s{number:02}_eval.py")
    least = math.ceil(_SUITES * _CASES / _CONCURRENCY) * _WAIT_SECONDS
    ways = {"virtual": ["--virtual"], "stored": []}
    commands = [gate(scratch, "--concurrency", str(_CONCURRENCY), *f) for f in ways.values()]
    # Fills the bytecode caches, and saves the suites so that they are unchanged from here on.
    in_turns(commands, 1)
    for way, cost in zip(ways, in_turns(commands, rounds), strict=True):
        work = f"{_SUITES} suites of {_CASES} cases of {_WAIT_SECONDS} s, {_CONCURRENCY} at once"
        ratio, times = cost.seconds / least, (f"{cost.seconds:.2f} s", f"{least:.2f} s")
        show(f"{work}, {way}", *times, f"{ratio:.2f}", f"{_GOAL:g}", ratio <= _GOAL)
