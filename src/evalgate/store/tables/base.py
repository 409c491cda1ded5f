"""Declares tables, all on one `MetaData`."""

from sqlalchemy import Column, ForeignKey, MetaData, Table, Text
from sqlalchemy.schema import SchemaItem

metadata = MetaData()


def table(name: str, *parts: SchemaItem) -> Table:
    return Table(name, metadata, *parts)


def owner(name: str, key: str, *, primary_key: bool = False, nullable: bool = False) -> Column[str]:
    """Refer to the row that this one is deleted with."""
    reference = ForeignKey(key, ondelete="CASCADE")
    return Column(name, Text, reference, primary_key=primary_key, nullable=nullable)
