"""Lists the suite runs of the newest invocation, which commands know as `last`."""

from evalgate.service.context import Caller, Service
from evalgate.service.request import Id, Request
from evalgate.service.suite_runs.history import SuiteRunHistory
from evalgate.service.suite_runs.replies import summary
from evalgate.store import suite_runs


class GetLastRuns(Request):
    before: Id | None = None


def get_last_runs(service: Service, caller: Caller, request: GetLastRuns) -> SuiteRunHistory:
    """List them oldest first. With `before`, look only before that run's target was called."""
    account, before = caller.account, None
    with service.store.read() as connection:
        later = request.before and suite_runs.suite_run_by_id(connection, account, request.before)
        if later:
            source = suite_runs.suite_run_by_id(connection, account, later.regrade_of or later.id)
            before = suite_runs.of_invocation(connection, source or later)[0].started_at
        newest = suite_runs.newest_suite_runs(connection, account, 1, before=before)
        found = suite_runs.of_invocation(connection, newest[0]) if newest else []
    return {"runs": [summary(suite_run) for suite_run in found]}
