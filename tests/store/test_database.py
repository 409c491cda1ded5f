import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.service.accounts.keys import all_keys, create_key
from evalgate.store.database import Store
from evalgate.store.lifecycle import all_beats, record_beat
from evalgate.store.revision import VERSION_TABLE
from evalgate.store.tables import metadata
from evalgate.store.tables.server import api_keys, workers

COUNT = """
import sys
from pathlib import Path
from evalgate.store.database import Store
from evalgate.store.lifecycle import all_beats, record_beat

print("ready", flush=True)
sys.stdin.read()
with Store(Path.cwd(), sys.argv[1]).write("count") as connection:
    count = all_beats(connection).get("count", 0) + 1
    record_beat(connection, "count", count)
print(count, "alembic" in sys.modules)
"""


@pytest.fixture
def store(tmp_path, database_url):
    with closing(Store(tmp_path, database_url)) as opened:
        yield opened


def count_at_once(url, count):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", COUNT, url], **pipes) for _ in range(count)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    replies = []
    for process in processes:
        with process:
            replies.append(process.stdout.read().split())
    return replies


def test_the_migrations_build_the_tables(store):
    with store.write("test") as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        if connection.dialect.name == "sqlite":
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


@pytest.mark.slow
def test_processes_on_a_new_database_migrate_once_and_write_in_turn(database_url):
    counts, migrated = zip(*count_at_once(database_url, 5), strict=True)
    assert sorted(counts) == list("12345")
    assert migrated.count("True") == 1


def test_threads_write_in_turn(store):
    def count(_):
        with store.write("count") as connection:
            record_beat(connection, "count", all_beats(connection).get("count", 0) + 1)

    with ThreadPoolExecutor(20) as threads:
        list(threads.map(count, range(40)))
    with store.read() as connection:
        assert all_beats(connection) == {"count": 40}


def test_any_text_reads_back_as_written(store):
    text = "\0 \ud800 \uffff \\u0000 é"
    create_key(store)
    with store.write("keys") as connection:
        connection.execute(api_keys.update().values(ending=text, scopes=[text]))
    assert [(key.ending, key.scopes) for key in all_keys(store)] == [(text, [text])]


def test_a_read_sees_one_moment(store):
    create_key(store)
    with store.read() as connection:
        before = connection.execute(select(api_keys)).all()
        create_key(store)
        assert connection.execute(select(api_keys)).all() == before


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_dropped_connection_is_replaced(tmp_path, database_url, store):
    create_key(store)
    alias = database_url.replace("postgresql://", "postgres://")
    with closing(Store(tmp_path, alias)) as other, other.read() as connection:
        connection.exec_driver_sql(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    assert len(all_keys(store)) == 1


def test_an_unreachable_database_is_unavailable_without_its_password(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = Store(tmp_path, f"postgres://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/db")
        with pytest.raises(Unavailable, match="refused") as refusal:
            all_keys(store)
    assert "hunter2" not in str(refusal.value)


def test_a_locked_store_is_unavailable_for_writing_but_can_be_read(tmp_path):
    with closing(Store(tmp_path, "sqlite:///data/my.db?timeout=0.05")) as store:
        create_key(store)
        with closing(sqlite3.connect(tmp_path / "data/my.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable, match=r"my\.db.*locked.*Close the program"):
                create_key(store)
            assert len(all_keys(store)) == 1
        create_key(store)
    assert not (tmp_path / "data/.gitignore").exists()


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("max_page_count = 1", "full.*Free some"), ("query_only = ON", "readonly.*can be written")],
)
def test_a_full_or_read_only_store_is_unavailable(tmp_path, pragma, message):
    store = Store(tmp_path)

    def write():
        with store.write("workers") as connection:
            connection.exec_driver_sql(f"PRAGMA {pragma}").close()
            connection.execute(workers.insert().values(id="x" * 100_000, beats=1))

    with pytest.raises(Unavailable, match=rf"evalgate\.db.*{message}"):
        write()
    store.close()


def test_a_corrupt_store_is_unavailable_and_left_alone(tmp_path):
    file = tmp_path / "evals.db"
    file.write_text("not a database" * 100)
    with pytest.raises(Unavailable, match=r"evals\.db.*not a database.*Move it aside"):
        create_key(Store(tmp_path, "sqlite:///evals.db"))
    assert file.read_text() == "not a database" * 100


def test_a_file_in_the_way_of_the_folder_is_unavailable(tmp_path):
    (tmp_path / ".evalgate").touch()
    with pytest.raises(Unavailable, match="folder can be written"):
        create_key(Store(tmp_path))


def test_a_store_from_a_newer_version_is_refused(store, tmp_path, database_url):
    with store.write("migration") as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    later = Store(tmp_path, database_url)
    with closing(later), pytest.raises(ConfigError, match="Upgrade evalgate"):
        all_keys(later)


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
