"""Deletes the queue's records of jobs that have ended."""

from datetime import UTC, datetime

from dbos import DBOSClient
from dbos import error as dbos_errors
from sqlalchemy.exc import SQLAlchemyError

from evalgate.schema.errors import Unavailable
from evalgate.schema.text import shorten
from evalgate.store.database import Store
from evalgate.worker.heartbeat import WORKFLOW

_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_AT_ONCE = 500


def prune_jobs(store: Store, before: float | None, *, dry_run: bool) -> int:
    """Count the ended jobs that were queued `before`, and delete them unless it is a dry run."""
    until = None if before is None else datetime.fromtimestamp(max(before, 0), UTC).isoformat()
    url = store.url.render_as_string(hide_password=False)
    client = DBOSClient(system_database_url=url, lazy=True, retry_connection_errors=False)
    try:
        # By name, since the team's own DBOS app may keep its workflows in this database too.
        ended = client.list_workflows(
            name=WORKFLOW, status=_ENDED, end_time=until, load_input=False, load_output=False
        )
        ids = [job.workflow_id for job in ended]
        for start in range(0, 0 if dry_run else len(ids), _AT_ONCE):
            client.delete_workflows(ids[start : start + _AT_ONCE])
    except (dbos_errors.DBOSException, SQLAlchemyError) as error:
        raise Unavailable(
            f"the finished jobs in {store.label} cannot be deleted: {shorten(str(error), 400)}. "
            "Try again."
        ) from None
    finally:
        client.destroy()
    return len(ids)
