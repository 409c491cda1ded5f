"""The server: ensure probes a second, and dataset throughput by the number of workers."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from processes import EVALGATE, WORKLOADS, Command, in_turns, script, show
from sqlalchemy import create_engine, make_url, text

from evalgate import Case, Client, define_eval, no_error

_PROBES = 3000
# Items, and the seconds that each waits: as for a model, and too few for waiting to matter.
_DATASETS = ((384, 2), (1000, 0.1))


@contextmanager
def serving(folder: Path, db: str, *flags: str) -> Iterator[tuple[str, str]]:
    """A server's address and a key to it."""
    making = Command([EVALGATE, "keys", "create", "--db", db], folder, {}).start()
    key = making.communicate()[0].strip()
    words = [EVALGATE, "serve", "--port", "0", "--db", db, *flags]
    with Command(words, folder, {}).running() as line:
        yield re.search(r"http://\S+", line)[0], key


def probes(scratch: Path, peer: str, rounds: int) -> None:
    suite = define_eval(target={"flow": "any"}, cases=[Case("a", expect=[no_error()])])
    with serving(scratch, f"sqlite:///{scratch}/probes.db") as (url, key), Client(url, key) as api:
        api.evals.ensure(suite)
        probe = json.dumps({"name": suite.name, "contentHash": suite.content_hash})
        env = {
            "PORT": url.rpartition(":")[2],
            "EVALGATE_API_KEY": key,
            "CASES": _PROBES,
            "LANES": 8,
        }
        env |= {"ROUTE": "/v1/eval/ensure", "BODY": probe, "WANTED": "unchanged"}
        [cost] = in_turns([script("sockets", scratch, **env)], rounds)
    show("Ensure probes, 8 connections, SQLite", f"{_PROBES / cost.seconds:,.0f} a second", "", "")


@contextmanager
def _fresh_database(server: str) -> Iterator[str]:
    url = make_url(server).set(drivername="postgresql+psycopg")
    name = f"evalgate_bench_{os.urandom(4).hex()}"
    with create_engine(url, isolation_level="AUTOCOMMIT").connect() as admin:
        admin.execute(text(f"CREATE DATABASE {name}"))
        try:
            yield url.set(database=name).render_as_string(hide_password=False)
        finally:
            admin.execute(text(f"DROP DATABASE {name} WITH (FORCE)"))


def _items_a_second(server: str, workers: int, items: int, wait: float) -> float:
    with ExitStack() as stack:
        db = stack.enter_context(_fresh_database(server))
        url, key = stack.enter_context(serving(WORKLOADS, db, "--no-worker", "--app", "scoring"))
        worker = Command([EVALGATE, "worker", "--db", db, "--app", "scoring"], WORKLOADS, {})
        for _ in range(workers):
            stack.enter_context(worker.running())
        datasets = stack.enter_context(Client(url, key)).datasets
        dataset = datasets.create("numbers")
        datasets.add_items(dataset.id, [{"input": wait, "expected": wait}] * items)
        started = time.perf_counter()
        datasets.run_eval(dataset.id, workflow="wait", wait=True)
        seconds = time.perf_counter() - started
        assert datasets.eval_runs(dataset.id)[0]["scores"][0]["count"] == items
    return items / seconds


def datasets(scratch: Path, peer: str, rounds: int) -> None:
    server = os.environ.get("EVALGATE_TEST_POSTGRES")
    if not server:
        show("Dataset throughput", "skipped: set EVALGATE_TEST_POSTGRES to a server's URL", "", "")
        return
    for items, wait in _DATASETS:
        rates = {workers: _items_a_second(server, workers, items, wait) for workers in (1, 2, 4)}
        for workers, rate in rates.items():
            work = f"{items:,} dataset items of {wait:g} s, PostgreSQL, workers: {workers}"
            show(work, f"{rate:.0f} a second", f"{rates[1]:.0f} a second", f"{rate / rates[1]:.2f}")
