"""50 cases against a provider that accepts 5 requests in 2 s, beside the least possible time."""

import statistics
import tempfile
from http.client import HTTPConnection
from pathlib import Path

from processes import gate, project, script, show

_CASES = 50
# The tenth five may go 18 s after the first, and a reply takes 100 ms.
_LEAST_SECONDS = 18.1
_GOAL = 1.3
_WAYS = (("rpm = 150", 150, 1), ("no rpm", None, 1), ("no rpm, no Retry-After", None, 0))


def _measure(scratch: Path, window: str, rpm: int | None, hint: int) -> tuple[float, int]:
    """Time a run in which every case passes, and count its refused requests."""
    folder = project(scratch, "agent")
    if rpm:
        (folder / "pyproject.toml").write_text(f"[tool.evalgate.providers.openai]\nrpm = {rpm}\n")
    with script("limited", folder, WINDOW=window, HINT=hint).running() as port:
        address = f"http://127.0.0.1:{port}/v1"
        seconds = gate(folder, "--virtual", CASES=_CASES, OPENAI_BASE_URL=address).measure().seconds
        connection = HTTPConnection("127.0.0.1", int(port))
        connection.request("GET", "/")
        return seconds, int(connection.getresponse().read())


def rate_limits(scratch: Path, peer: str, rounds: int) -> None:
    for window in ("fixed", "sliding"):
        for label, rpm, hint in _WAYS:
            samples = [_measure(scratch, window, rpm, hint) for _ in range(rounds)]
            seconds, refusals = map(statistics.median, zip(*samples, strict=True))
            ratio = seconds / _LEAST_SECONDS
            work = f"{_CASES} cases, {window} window, {label}"
            times = f"{seconds:.1f} s, {refusals:g} refused", f"{_LEAST_SECONDS} s"
            show(work, *times, f"{ratio:.2f}", f"{_GOAL:g}", ratio <= _GOAL)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rate_limits(Path(folder), "", 1)
