"""The suite that each fault strikes. It stops at the stage that PAUSE names until told to go on."""

import os
import sqlite3
import time
from pathlib import Path

from evalgate import Case, check, define_eval, flow

PAUSE = os.environ.get("PAUSE")
HERE = Path(__file__).parent
wrote = False


def reach(stage):
    if stage == PAUSE:
        (HERE / "paused").touch()
        while not (HERE / "resume").exists():
            time.sleep(0.01)


def on_statement(sql):
    """Stops inside a transaction, with its rows written and not yet committed."""
    global wrote
    wrote = wrote or sql.startswith(("INSERT", "UPDATE"))
    if wrote and sql.startswith("COMMIT"):
        reach("ensuring")
        if (HERE / "checked-d").exists():
            reach("storing")


def traced(*args, connect=sqlite3.connect, **options):
    connection = connect(*args, **options)
    connection.set_trace_callback(on_statement)
    return connection


def answer(name):
    if name == "c":
        reach("running")
    return name


@flow("hosted")
async def hosted(ctx, name):
    return await ctx.step.run("answer", answer, name)


def looked_at(run):
    if run.text == "c":
        reach("grading")
    (HERE / f"checked-{run.text}").touch()
    return True


if PAUSE in ("ensuring", "storing"):
    sqlite3.connect = sqlite3.dbapi2.connect = traced
reach("loading")

suite = define_eval(
    name="struck",
    target={"flow": "hosted"} if os.environ.get("HOSTED") else answer,
    graders=[check(looked_at)],
    cases=[
        Case(name, variables={"name": name}, tags=[os.environ.get("EDITION", "first")])
        for name in [*"abcd", *map(str, range(int(os.environ.get("MORE_CASES", "0"))))]
    ],
    concurrency=1,
)
