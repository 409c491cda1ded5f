"""Inserts many rows with few statements."""

from collections.abc import Sequence

from sqlalchemy import Connection, Table

from evalgate.schema.jsonvalue import JsonObject

# Few enough for any SQLite, and the same statement comes up again, already compiled.
_PARAMETERS = 999


def insert_many(connection: Connection, table: Table, rows: Sequence[JsonObject]) -> None:
    """The rows have the same keys, and give every column that has a default.

    Python's sqlite3 gives up the interpreter lock for each row of an `executemany`, and waits to
    get it back from the threads that run the cases. A statement of many rows waits once. A value
    that rows share is encoded once.
    """
    if not rows:
        return
    dialect = connection.dialect
    if dialect.name != "sqlite":
        connection.execute(table.insert(), rows)
        return
    names = list(rows[0])
    values: list[object] = [None] * (len(rows) * len(names))
    for at, name in enumerate(names):
        column = [row[name] for row in rows]
        if encode := table.c[name].type.bind_processor(dialect):
            distinct = {id(value): value for value in column}
            encoded = {key: encode(value) for key, value in distinct.items()}
            column = [encoded[id(value)] for value in column]
        values[at :: len(names)] = column
    quote = dialect.identifier_preparer.quote
    start = f"INSERT INTO {quote(table.name)} ({', '.join(map(quote, names))}) VALUES "
    one_row = f"({', '.join('?' * len(names))})"
    size = _PARAMETERS // len(names) * len(names)
    for offset in range(0, len(values), size):
        part = tuple(values[offset : offset + size])
        connection.exec_driver_sql(start + ", ".join([one_row] * (len(part) // len(names))), part)
