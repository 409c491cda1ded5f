import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from support.stored import Blocking, definition

from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.store.database import Store
from evalgate.store.tables import VERSION_TABLE, metadata, selections

ENSURE = """
import sys
from pathlib import Path
from evalgate.service.suites import ensure_suite
from evalgate.store.database import Store

print("ready", flush=True)
sys.stdin.read()
wanted = {"name": "s", "target": {"flow": "f"}, "cases": [{"name": "a", "expect": []}]}
reply = ensure_suite(Store(Path.cwd()), "default", "s", "", wanted)
print(reply["result"], "alembic" in sys.modules)
"""


def ensure_at_once(folder, count):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", ENSURE]
    processes = [subprocess.Popen(command, cwd=folder, **pipes) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    replies = []
    for process in processes:
        with process:
            replies.append(process.stdout.read().split())
    return replies


def test_the_migrations_build_the_tables(tmp_path):
    store = Store(tmp_path)
    with store.write("test") as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    store.close()


def test_eight_processes_on_a_new_file_migrate_and_create_once(tmp_path):
    results, migrated = zip(*ensure_at_once(tmp_path, 8), strict=True)
    assert sorted(results) == ["created"] + ["unchanged"] * 7
    assert migrated.count("True") == 1


def test_a_locked_store_is_unavailable_for_writing_but_can_be_read(tmp_path):
    with Blocking(tmp_path, "sqlite:///data/my.db?timeout=0.05") as backend:
        backend.start("a")
        with closing(sqlite3.connect(tmp_path / "data/my.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable, match=r"my\.db.*locked.*Close the program"):
                backend.start("b")
            assert len(backend.history()) == 1
        assert backend.ensure(definition("b"))["result"] == "updated"
    assert not (tmp_path / "data/.gitignore").exists()


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("max_page_count = 1", "full.*Free some"), ("query_only = ON", "readonly.*can be written")],
)
def test_a_full_or_read_only_store_is_unavailable(backend, tmp_path, pragma, message):
    run_id = backend.start("a")
    store = Store(tmp_path)

    def write():
        with store.write(run_id) as connection:
            connection.exec_driver_sql(f"PRAGMA {pragma}").close()
            connection.execute(selections.update().values(cases=["x" * 100_000]))

    with pytest.raises(Unavailable, match=rf"evalgate\.db.*{message}"):
        write()
    store.close()


def test_a_corrupt_store_is_unavailable_and_left_alone(backend, db_file):
    db_file.parent.mkdir()
    db_file.write_text("not a database" * 100)
    with pytest.raises(Unavailable, match=r"evalgate\.db.*not a database.*Move it aside"):
        backend.ensure(definition("a"))
    assert db_file.read_text() == "not a database" * 100


def test_a_file_in_the_way_of_the_folder_is_unavailable(backend, db_file):
    db_file.parent.touch()
    with pytest.raises(Unavailable, match="folder can be written"):
        backend.ensure(definition("a"))


def test_a_store_from_a_newer_version_is_refused(backend, tmp_path, db_file):
    backend.ensure(definition("a"))
    with closing(sqlite3.connect(db_file)) as db, db:
        db.execute(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with Blocking(tmp_path) as later, pytest.raises(ConfigError, match="Upgrade evalgate"):
        later.history()


@pytest.mark.parametrize(
    "url",
    [
        "evals.db",
        "sqlite://",
        "sqlite:///a.db?timeout=soon",
        "sqlite+nothing:///a.db",
        "sqlite://user:hunter2@host/a.db",
        "oracle://user:hunter2@host/db",
        "postgresql://user:hunter2@host:port/db",
    ],
)
def test_a_bad_url_is_refused_without_its_password(tmp_path, url):
    with pytest.raises(ConfigError, match="EVALGATE_DB") as refusal:
        Store(tmp_path, url)
    assert "hunter2" not in str(refusal.value)
