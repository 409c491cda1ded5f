"""Times how fast a server stores production traces as runs. It also runs by itself."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import httpx
from hosted import serving
from processes import show

# An exporter's default.
_BATCH = 512
_ANSWER = [{"role": "assistant", "parts": [{"type": "text", "content": "Done. " * 50}]}]
_CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-5.4-mini",
    "gen_ai.usage.input_tokens": 200,
    "gen_ai.usage.output_tokens": 50,
    "gen_ai.input.messages": json.dumps([_ANSWER[0] | {"role": "user"}]),
    "gen_ai.output.messages": json.dumps(_ANSWER),
}
_TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look_up"}


def _span(trace: int, number: int) -> dict:
    """The span numbered 1 is the root, and the others call a model and a tool in turn."""
    attributes = {} if number == 1 else _TOOL if number % 2 else _CHAT
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": "" if number == 1 else f"{1:016x}",
        "name": "step",
        "startTimeUnixNano": str(10**18 + number * 1000),
        "endTimeUnixNano": str(10**18 + (10**9 if number == 1 else number * 1000 + 500)),
        "attributes": [
            {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": value}}
            for key, value in attributes.items()
        ],
    }


def _send(http: httpx.Client, traces: range, size: int) -> float:
    spans = [_span(trace, n) for trace in traces for n in (*range(2, size + 1), 1)]
    bodies = [
        json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans[at : at + _BATCH]}]}]})
        for at in range(0, len(spans), _BATCH)
    ]
    started = time.perf_counter()
    for body in bodies:
        assert http.post("/v1/traces", content=body).json() == {}
    return time.perf_counter() - started


def _seconds(scratch: Path, traces: int, size: int) -> float:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with serving(folder, f"sqlite:///{folder}/spans.db") as (url, key):
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as http:
            # The first trace loads the prices.
            _send(http, range(1, 2), 10)
            seconds = _send(http, range(2, traces + 2), size)
            stored, page = 0, {"status": "succeeded", "limit": 1000}
            while page.get("cursor", True):
                reply = http.get("/v1/runs", params=page)
                stored += len(reply.json())
                page["cursor"] = reply.headers.get("X-Next-Cursor")
    assert stored == traces + 1
    return seconds


def _round(scratch: Path, large: tuple[int, int], small: tuple[int, int]) -> tuple[float, float]:
    """Time the large load, and take the mean of four small ones around it.

    A small load is four requests at most. One alone mostly misses the pauses that a large load
    always meets, such as SQLite's checkpoints, and shows the machine's speed at one moment only.
    """
    times = [_seconds(scratch, *size) for size in (small, small, large, small, small)]
    return times.pop(2), statistics.mean(times)


def ingestion(scratch: Path, peer: str, rounds: int) -> None:
    for work, large, small in (
        ("20,000 spans beside 2,000, in traces of 10", (2000, 10), (200, 10)),
        ("One trace of 10,000 spans beside 1,000", (1, 10_000), (1, 1000)),
    ):
        times = [_round(scratch, large, small) for _ in range(rounds)]
        many, few = map(statistics.median, zip(*times, strict=True))
        ratio = statistics.median(long / short for long, short in times)
        ours = f"{many:.2f} s, {large[0] * large[1] / many:,.0f} spans a second"
        show(work, ours, f"{few:.2f} s", f"{ratio:.2f}", "12", ratio <= 12)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        ingestion(Path(folder), "", 3)
