"""Lists the suite runs of the newest invocation, which commands know as `last`."""

from evalgate.service.context import Caller, Service
from evalgate.service.request import Id, Request
from evalgate.service.suite_runs.history import SuiteRunHistory
from evalgate.service.suite_runs.replies import find_run, summary
from evalgate.store import suite_runs
from evalgate.store.records import share_a_run


class GetLastRuns(Request):
    before: Id | None = None
    of: Id | None = None


def get_last_runs(service: Service, caller: Caller, request: GetLastRuns) -> SuiteRunHistory:
    """List them oldest first. With `before`, find the newest that could be that run's baseline.

    With `of`, list that run's invocation instead.
    """
    account = caller.account
    with service.store.read() as connection:
        if request.of:
            found = suite_runs.of_invocation(connection, find_run(connection, account, request.of))
            return {"runs": [summary(suite_run) for suite_run in found]}
        judged = []
        later = request.before and suite_runs.suite_run_by_id(connection, account, request.before)
        if later:
            source = suite_runs.suite_run_by_id(connection, account, later.regrade_of or later.id)
            judged = suite_runs.of_invocation(connection, source or later)
        found, ids = judged, [each.id for each in judged]
        while True:
            before = found[0].started_at if found else None
            newest = suite_runs.newest_suite_runs(connection, account, 1, before=before)
            found = suite_runs.of_invocation(connection, newest[0]) if newest else []
            # A resumed run holds the results of the one that it carried on.
            if not share_a_run(connection, ids, [each.id for each in found]):
                return {"runs": [summary(suite_run) for suite_run in found]}
