"""Plain SQL reads and writes what SQLAlchemy does."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import Boolean, Column, MetaData, Table, Text, select

from evalgate.schema.errors import Unavailable
from evalgate.store import plain_tables
from evalgate.store.columns import ExactText, JsonText
from evalgate.store.database import Store
from evalgate.store.sql import PlainTable, one_of
from evalgate.store.tables import metadata

defined = Table(
    "notes",
    MetaData(),
    Column("id", Text, primary_key=True),
    Column("title", ExactText),
    Column("is_open", Boolean, nullable=False),
    Column("commit", JsonText),
)
notes = PlainTable("notes", text="title", json="commit", flags="is_open")
COLUMNS = tuple(defined.c.keys())
ROWS = [["a", "back\\slash \0 \ud800 ? %s", True, {"n": [1, None]}], ["b", None, False, None]]


def as_row(values):
    return dict(zip(COLUMNS, values, strict=True))


@pytest.fixture
def store(tmp_path, database_url):
    with closing(Store(tmp_path, database_url)) as opened:
        with opened.write("notes") as connection:
            defined.create(connection)
            connection.execute(defined.insert(), as_row(ROWS[0]))
        with opened.write_plain("notes") as connection:
            notes.insert(connection, [as_row(ROWS[1])])
        yield opened


def stored(store):
    with store.read() as connection:
        return [*map(list, connection.execute(select(defined).order_by(defined.c.id)))]


@pytest.mark.parametrize(
    "table",
    [each for each in vars(plain_tables).values() if isinstance(each, PlainTable)],
    ids=lambda table: table.name,
)
def test_each_table_converts_the_columns_that_its_definition_does(table):
    columns = metadata.tables[table.name].c

    def named(kind):
        return " ".join(each.name for each in columns if isinstance(each.type, kind))

    wanted = PlainTable("", text=named(ExactText), json=named(JsonText), flags=named(Boolean))
    assert (table.dumpers, table.loaders) == (wanted.dumpers, wanted.loaders)
    # A null would be read as False.
    assert not any(columns[name].nullable for name in named(Boolean).split())


@pytest.mark.parametrize(
    ("ids", "expected"), [(["b", "a", "c"], ROWS), (["b"], ROWS[1:]), ([], [])]
)
def test_rows_are_read_as_they_were_written(store, ids, expected):
    where = f"id IN {one_of(ids)} ORDER BY id"
    for transaction in (store.read, store.read_plain):
        with transaction() as connection:
            assert repr(notes.select(connection, COLUMNS, where, *ids)) == repr(expected)


def test_more_rows_than_one_statement_takes_are_all_inserted(store):
    more = [[f"n{n:04}", *ROWS[n % 2][1:]] for n in range(2049 + 7)]
    with store.write_plain("notes") as connection:
        notes.insert(connection, [*map(as_row, more)])
    assert stored(store) == ROWS + more


def test_an_update_sets_only_the_columns_that_it_is_given(store):
    with store.write_plain("notes") as connection:
        notes.update(connection, {"commit": [1]}, "id = ?", "b")
        notes.update_by_id(connection, [{"title": "\\\0", "id": "b"}])
    assert stored(store) == [ROWS[0], ["b", "\\\0", False, [1]]]


@pytest.mark.parametrize("kind", ["write", "write_plain"])
def test_a_failure_is_explained_and_undoes_its_transaction(store, kind):
    def write_twice():
        with getattr(store, kind)("notes") as connection:
            for _ in range(2):
                notes.insert(connection, [{"id": "c", "is_open": True}])

    with pytest.raises(Unavailable, match="cannot be used"):
        write_twice()
    assert stored(store) == ROWS


def test_a_plain_read_sees_one_moment(store):
    with store.read_plain() as reading:
        assert notes.count(reading, "id <> ''") == 2
        with store.write_plain("notes") as writing:
            notes.delete(writing, "id = ?", "a")
        assert notes.count(reading, "id <> ''") == 2
    assert stored(store) == ROWS[1:]


def test_a_plain_write_keeps_to_the_timeout_of_its_url(tmp_path):
    with closing(Store(tmp_path, "sqlite:///my.db?timeout=0.05")) as store:
        with store.write_plain("test") as connection:
            assert connection.execute("PRAGMA busy_timeout").fetchone() == (50,)
        with closing(sqlite3.connect(tmp_path / "my.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable, match=r"locked.*Close"), store.write_plain("test"):
                pass
