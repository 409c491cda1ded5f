"""The traces that services have sent, and the spans from which their runs are made."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Text

from evalgate.store.columns import ExactText, JsonText
from evalgate.store.tables.base import owner, table

# A row lasts as long as its run, so that a trace which is sent again is known.
traces = table(
    "traces",
    # A hash of the account and the trace's id.
    Column("key", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("trace_id", Text, nullable=False),
    owner("run_id", "runs.id", nullable=True),
    Column("has_root", Boolean, nullable=False),
    # How many spans its run was made from.
    Column("spans_read", Integer, nullable=False),
    # The bytes of all its spans, and the same for as long as it has no run.
    Column("size", BigInteger, nullable=False),
    Column("waiting_size", BigInteger, nullable=False),
    # When it has been quiet for long enough to be settled. Null once it is.
    Column("due_at", Double),
    # When a settled trace's spans are deleted. Null once they are, and while it is unsettled.
    Column("expires_at", Double),
    # Hashes of what a scorer could read in its run: now, and when scorers were last started.
    Column("digest", Text),
    Column("scored_digest", Text),
    # Why some of its spans were refused.
    Column("problem", ExactText),
    Column("span_ids", JsonText, nullable=False),
    Index("traces_by_run", "run_id"),
    Index("traces_by_due", "due_at"),
    Index("traces_by_expiry", "expires_at"),
    Index("traces_waiting", "account", "waiting_size"),
)

# The masked spans that one request added to a trace.
span_batches = table(
    "span_batches",
    owner("trace_key", "traces.key", primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("spans", Text, nullable=False),
)
