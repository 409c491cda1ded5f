"""Names the revision of the tables that this version reads and writes."""

REVISION = "0002"
# Not Alembic's default, which the team's own application may use in the same database.
VERSION_TABLE = "evalgate_version"
