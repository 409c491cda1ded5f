"""A store that the release left in the middle of its work opens whole, and the work is finished.

In `queued_store.sql` a worker was killed during a batch of three chunks and a triggered run, with a
webhook refused once. A dataset run was queued after that. It also holds a closed suite run that
today's rules would decide otherwise.
"""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine
from support.server import Daemon, wait_until
from support.stored import Blocking

import evalgate.store
from evalgate.store import tables
from evalgate.store.engines import store_url

RELEASED = Path(__file__).parent / "fixtures" / "v0.1"


def restore(path, hook=""):
    script = (RELEASED / "queued_store.sql").read_text(encoding="utf-8")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(re.sub(r"http://127\.0\.0\.1:\d+/hook", hook, script))
    return f"sqlite:///{path}"


@pytest.fixture
def old_store(tmp_path, database_url):
    """The store's rows in the released tables, on either database."""
    source = create_engine(restore(tmp_path / "source.db"))
    target, old = create_engine(store_url(tmp_path, database_url)), MetaData()
    with source.connect() as reading, target.begin() as writing:
        config = Config(attributes={"connection": writing})
        config.set_main_option("script_location", f"{evalgate.store.__path__[0]}/migrations")
        command.upgrade(config, "0001")
        old.reflect(reading)
        for table in old.sorted_tables:
            if table.name in tables.metadata.tables:
                for row in reading.execute(table.select()):
                    writing.execute(table.insert(), row._asdict())
    source.dispose()
    target.dispose()
    return database_url


@pytest.mark.slow
def test_a_closed_suite_run_shows_what_it_was_decided_as(project, old_store):
    with Blocking(project.root, old_store) as backend:
        [listed] = backend.history(suite="judged")["runs"]
        run_id = listed["runId"]
        page = backend.list_run_cases(runId=run_id)
        case = backend.get_run_case(runId=run_id, name="a")
        scores = backend.get_scores(runId=run_id)
    assert (listed["status"], scores["status"], scores["passedCases"]) == ("passed", "passed", 3)
    assert [each["status"] for each in (*scores["cases"], *case["results"])] == ["passed"] * 4
    assert (page["counts"]["passed"], page["counts"]["warning"]) == (3, 3)
    assert case["warnings"] == [{"label": "polite", "reasoning": "cannot tell"}]
    # One of its calls had no price.
    assert page["costUsd"] is None
    shown = project.cli("show", run_id, "--db", old_store)
    assert shown.code == 0, shown.output
    assert re.findall(r"^[abc] +(\w+)", shown.output, re.M) == ["passed"] * 3
    assert "PASSED 3 passed, 3 warnings" in shown.output


@pytest.mark.slow
def test_a_worker_finishes_the_queued_work(project, receiver):
    shutil.copy(RELEASED / "queued_app.py", project.root)
    url = restore(project.root / "old.db", receiver.url)
    worker = Daemon(project.root, {})
    with Blocking(project.root, url) as backend:

        def outputs():
            listed = backend.list_runs(workflow="double")["runs"]
            return sorted(run["result"] for run in listed if run["status"] == "succeeded")

        def batch():
            return backend.history(suite="doubling")["runs"][0]

        assert outputs() == [0, 2, 4]
        try:
            worker.launch(["worker", "--db", url, "--app", "queued_app"], "Working")
            wait_until(lambda: batch()["finishedAt"] and len(outputs()) >= 9 and receiver.received)
        finally:
            worker.kill()
        assert outputs() == [0, 2, 4, 6, 8, 10, 20, 40, 60]
        cases = backend.get_run(runId=batch()["runId"])["cases"]
        assert [case["status"] for case in cases] == ["passed", "failed", "passed"] * 2
        assert (batch()["status"], batch()["passedCases"]) == ("failed", 4)
    assert [body for _, body in receiver.received] == [{"sent": "late"}]
