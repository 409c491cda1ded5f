"""How long each kind of dashboard page takes, with 100,000 runs in the store.

Run: python benchmarks/pages.py [--folder DIR] [--cases N]. Exits 1 if a page misses the mark.
A folder that was filled before is used as it is.
"""

import argparse
import asyncio
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from evalgate.pipeline.session import make_backend
from evalgate.pipeline.settings import load_settings
from evalgate.schema.codec import encode
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Run, Step
from evalgate.service.accounts.keys import create_key
from evalgate.store.database import Store

MARK_MS = 300
SUITE_RUNS = 10
VARIANTS = 3
SAMPLES = 7
DATASET_ITEMS = 1000
EVALGATE = Path(sys.executable).with_name("evalgate")


def record_with(*, passed: bool) -> dict:
    output = "The answer is 42." if passed else "I could not work it out."
    reasoning = "" if passed else '"42" is not in the output'
    outcome = Outcome(0, "contains", 'contains("42")', "gate", passed, reasoning)
    step = Step(name="solve", type="prompt", id="solve", output=output, duration_ms=40.0)
    run = Run(case_name="any", variables={"question": "6 times 7?"}, output=output, steps=[step])
    result = RunResult([outcome], output, duration_ms=42.0, id=run.id, case=run.case_name)
    return encode(result.with_detail(run))


def results(names: list[str], number: int) -> list[dict]:
    """One case in twenty always fails, and one in a hundred fails in this suite run alone."""
    passing, failing = record_with(passed=True), record_with(passed=False)
    score = {"name": "quality", "dataType": "numeric", "source": "code"}
    return [
        (failing if index % 20 == 19 or index % 100 == number else passing)
        | {
            "id": None,
            "case": name,
            "startedAt": time.time(),
            "scores": [score | {"value": index % 100 / 100}],
        }
        for index, name in enumerate(names)
    ]


def measured(names: list[str], number: int) -> list[dict]:
    """Each case has a value of its own and one of 20 labels. One in eleven is guessed."""
    record = record_with(passed=True)
    (passed,), (failed,) = record["outcomes"], record_with(passed=False)["outcomes"]
    length = {"graderIndex": 1, "kind": "metric", "name": "length"}
    label = {"graderIndex": 2, "kind": "label", "name": "label"}
    return [
        record
        | {
            "id": None,
            "case": name,
            "outcomes": [
                failed if index % 10 == number else passed,
                passed | length | {"value": index / 7},
                passed | label | {"value": f"topic {(index if index % 11 else index // 7) % 20}"},
            ],
        }
        for index, name in enumerate(names)
    ]


async def fill_variants(call: Callable[..., Awaitable[dict]], names: list[str]) -> None:
    """Store a suite with a metric and labels, run in several variants."""
    case = {"input": {}, "expect": [{"kind": "contains", "value": "42"}]}
    definition = {"name": "topics", "target": {"flow": "sorter"}}
    definition["cases"] = [case | {"name": name} for name in names]
    suite = await call("ensure_suite", name="topics", definition=definition, external=True)
    metrics = [{"kind": "metric", "name": "length"}, {"kind": "label", "name": "label"}]
    graders = [{"kind": "contains"}, *metrics]
    selected = [
        {"name": name, "graders": graders, "expectedLabel": f"topic {index % 20}"}
        for index, name in enumerate(names)
    ]
    for number in range(VARIANTS):
        variant = {"variant": f"model {number}", "invocation": "one"}
        started = await call("start_run", suiteId=suite["suiteId"], cases=selected, **variant)
        await call("add_results", runId=started["runId"], results=measured(names, number))
        await call("finish_run", runId=started["runId"])


async def fill(folder: Path, db: str, cases: int) -> None:
    backend = make_backend(load_settings(folder, db=db))

    async def call(operation: str, **request: object) -> dict:
        return await backend.call(operation, request)

    names = [f"case {index}" for index in range(cases)]
    await fill_variants(call, names)
    case = {"input": {}, "expect": [{"kind": "contains", "value": "42"}]}
    definition = {"name": "sums", "target": {"flow": "solver"}}
    definition["cases"] = [case | {"name": name} for name in names]
    suite = await call("ensure_suite", name="sums", definition=definition, external=True)
    selected = [{"name": name, "fingerprint": "same", "tags": ["math"]} for name in names]
    for number in range(SUITE_RUNS):
        started = await call("start_run", suiteId=suite["suiteId"], cases=selected)
        await call("add_results", runId=started["runId"], results=results(names, number))
        await call("finish_run", runId=started["runId"])
    dataset = await call("create_dataset", name="sums")
    items = [{"input": {"question": f"{index} times 7?"}} for index in range(DATASET_ITEMS)]
    await call("add_dataset_items", id=dataset["id"], items=items)
    await backend.close()


@contextmanager
def signed_in(folder: Path, db: str) -> Iterator[httpx.Client]:
    with closing(Store(folder, db)) as store:
        key = create_key(store, "default", (), None)
    log = folder / "server.log"
    with log.open("w") as output:
        command = [EVALGATE, "serve", "--port", "0", "--db", db]
        server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        while not (address := re.search(r"(http://\S+:\d+)\s", log.read_text())):
            if server.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        headers = {"Authorization": f"Bearer {key}", "Origin": address[1], "Accept": "text/html"}
        options = {"timeout": 120, "trust_env": False, "follow_redirects": True}
        with httpx.Client(base_url=address[1], headers=headers, **options) as client:
            client.post("/signin", data={"key": key}).raise_for_status()
            client.follow_redirects = False
            yield client
    finally:
        server.terminate()
        server.wait()


def addresses(client: httpx.Client) -> dict[str, str]:
    head, base = client.get("/v1/eval/runs", params={"limit": 2}).json()["runs"]
    suite, suite_run = f"/suites/{head['suiteId']}", f"/suite-runs/{head['runId']}"
    (topics,) = client.get("/v1/eval/runs", params={"suite": "topics", "limit": 1}).json()["runs"]
    charted = f"/suite-runs/{topics['runId']}"
    newest = client.get("/v1/runs", params={"limit": 1000})
    first, second = (run["id"] for run in newest.json()[:2])
    return {
        "suites": "/suites",
        "suite": suite,
        "suite: cases": f"{suite}/cases",
        "suite: new case": f"{suite}/new-case",
        "suite: coverage": f"{suite}/coverage",
        "suite: proposals": f"{suite}/proposals",
        "suite run": suite_run,
        "suite run: search": f"{suite_run}?q=case+99",
        "suite run: case": f"{suite_run}/case?name=case+19",
        "suite run: broken case": f"{suite_run}/case?name=case+{SUITE_RUNS - 1}",
        "suite run: charts": charted,
        "suite run: bar": f"{charted}?metric=length&atLeast=0&atMost=200",
        "suite run: cell": f"{charted}?expected=topic+1&predicted=topic+1",
        "variants": f"{charted}/variants",
        "two suite runs": f"/compare?base={base['runId']}&head={head['runId']}",
        "runs": "/runs",
        "runs: later page": f"/runs?cursor={newest.headers['X-Next-Cursor']}",
        "runs: by workflow": "/runs?workflow=solver",
        "runs: by status": "/runs?workflow=solver&status=failed",
        "runs: common score": "/runs?scoreName=quality&minScore=0.5",
        "runs: rare score": "/runs?scoreName=quality&minScore=0.99",
        "runs: no such score": "/runs?scoreName=quality&minScore=2",
        "run": f"/runs/{first}",
        "run: fork": f"/runs/{first}/fork",
        "run: capture": f"/runs/{first}/capture",
        "two runs": f"/runs/{first}/compare?with={second}",
        "datasets": "/datasets",
        "dataset": f"/datasets/{client.get('/v1/datasets').json()[0]['id']}",
    }


def report(client: httpx.Client) -> bool:
    """Whether every page met the mark."""
    print(f"{'page':<22}{'first':>8}{'median':>8}  ms, against {MARK_MS}")
    all_met = True
    for name, address in addresses(client).items():
        first, *later = (client.get(address) for _ in range(1 + SAMPLES))
        median = statistics.median(map(milliseconds, later))
        verdict = "ok" if median < MARK_MS else "SLOW"
        if faults := [reply.status_code for reply in (first, *later) if not reply.is_success]:
            verdict = f"HTTP {faults[0]}"
        all_met &= verdict == "ok"
        print(f"{name:<22}{milliseconds(first):>8.0f}{median:>8.0f}  {verdict}", flush=True)
    return all_met


def milliseconds(reply: httpx.Response) -> float:
    return reply.elapsed.total_seconds() * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the store here")
    parser.add_argument("--cases", type=int, default=10_000, help="cases in each suite run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / "pages.db"
        db = f"sqlite:///{file}"
        if not file.exists():
            started = time.monotonic()
            asyncio.run(fill(folder, db, options.cases))
            stored = (SUITE_RUNS + VARIANTS) * options.cases
            print(f"{stored:,} runs in {time.monotonic() - started:.0f} s")
        with signed_in(folder, db) as client:
            return 0 if report(client) else 1


if __name__ == "__main__":
    sys.exit(main())
