"""API keys, their dashboard sessions, and the workers that are alive."""

from sqlalchemy import Column, Double, Index, Integer, Text

from evalgate.store.columns import ExactText, JsonText
from evalgate.store.tables.base import owner, table

api_keys = table(
    "api_keys",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("digest", Text, nullable=False),
    # The key's last characters, by which its holder can tell it from others.
    Column("ending", ExactText, nullable=False),
    Column("scopes", JsonText, nullable=False),
    Column("daily_limit", Integer),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Index("api_keys_by_digest", "digest", unique=True),
)

dashboard_sessions = table(
    "dashboard_sessions",
    # A hash of what the cookie holds.
    Column("digest", Text, primary_key=True),
    owner("key_id", "api_keys.id"),
    Column("expires_at", Double, nullable=False),
)

# A count, not a time: the clocks of two machines need not agree.
workers = table(
    "workers",
    Column("id", Text, primary_key=True),
    Column("beats", Integer, nullable=False),
)

# What each worker has loaded. A row stays until a job has waited for its worker in vain.
worker_code = table(
    "worker_code",
    Column("id", Text, primary_key=True),
    # The same for workers that can run the same jobs.
    Column("signature", Text, nullable=False),
    # A hash of the names of its apps, which stays the same when their code changes.
    Column("apps_key", Text, nullable=False),
    # Its flows that have triggers: each {"app", "name", "triggers"}.
    Column("subscribers", JsonText, nullable=False),
)
