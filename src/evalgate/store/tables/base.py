"""What every table is declared on."""

from sqlalchemy import MetaData

metadata = MetaData()
