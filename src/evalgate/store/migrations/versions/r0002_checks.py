"""What results, added cases and jobs are checked against: graders, parameters, workers' code."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("selections", Column("graders", Text, nullable=False, server_default="[]"))
    op.add_column("suites", Column("parameters", Text))
    op.add_column("archived_cases", Column("taken_over", Text))
    op.create_table(
        "worker_code",
        Column("id", Text, primary_key=True),
        Column("signature", Text, nullable=False),
        Column("apps_key", Text, nullable=False),
        Column("subscribers", Text, nullable=False),
    )
