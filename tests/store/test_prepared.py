"""A prepared statement does what SQLAlchemy does with it."""

from contextlib import closing

import pytest
from sqlalchemy import Boolean, Column, MetaData, Table, Text, bindparam, select

from evalgate.schema.errors import Unavailable
from evalgate.store.columns import ExactText, JsonText
from evalgate.store.database import Store
from evalgate.store.prepared import Prepared

notes = Table(
    "notes",
    MetaData(),
    Column("id", Text, primary_key=True),
    Column("title", ExactText),
    Column("is_open", Boolean),
    Column("body", JsonText),
)
ROWS = [("a", "back\\slash \0 \ud800", True, {"n": [1, None]}), ("b", None, False, None)]
INSERT = Prepared(notes.insert())


@pytest.fixture
def store(tmp_path, database_url):
    with closing(Store(tmp_path, database_url)) as opened:
        with opened.write("notes") as connection:
            notes.create(connection)
            for row in ROWS:
                INSERT.run(connection, dict(zip(notes.c.keys(), row, strict=True)))
        yield opened


@pytest.mark.parametrize(
    ("condition", "values", "expected"),
    [
        (notes.c.title == bindparam("title"), {"title": ROWS[0][1]}, ROWS[:1]),
        (notes.c.id == "b", {}, ROWS[1:]),
        (notes.c.id.in_(bindparam("ids")), {"ids": ["b", "a", "c"]}, ROWS),
        (notes.c.id.in_(bindparam("ids")), {"ids": []}, []),
    ],
)
def test_rows_are_read_as_they_were_written(store, condition, values, expected):
    query = select(notes).where(condition).order_by(notes.c.id)
    with store.read() as connection:
        assert repr([*map(tuple, Prepared(query).run(connection, values))]) == repr(expected)
        assert connection.execute(query, values).all() == expected


def test_an_update_sets_only_the_columns_that_it_is_given(store):
    update = Prepared(notes.update().where(notes.c.id == bindparam("note")))
    with store.write("notes") as connection:
        update.run(connection, {"note": "b", "body": [1]})
        update.run(connection, {"is_open": True, "note": "b"})
        rows = connection.execute(select(notes).order_by(notes.c.id)).all()
    assert rows == [ROWS[0], ("b", None, True, [1])]


def test_a_failure_is_explained_and_undoes_its_transaction(store):
    def write_twice():
        with store.write("notes") as connection:
            for _ in range(2):
                INSERT.run(connection, {"id": "c"})

    with pytest.raises(Unavailable, match="cannot be used"):
        write_twice()
    with store.read() as connection:
        assert sorted(connection.scalars(select(notes.c.id))) == ["a", "b"]
