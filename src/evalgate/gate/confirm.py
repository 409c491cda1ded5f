"""Says which cases to run again, to tell a broken one from a flaky one."""

from evalgate.gate.policy import Policy
from evalgate.gate.verdict import decide
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import Results


def cases_to_rerun(results: Results, policy: Policy) -> list[tuple[int, int, int]]:
    """List the index of the suite, the index of the case, and how many more runs it is due.

    Add those runs to the case's `reruns` and ask again, until the list is empty. A case gets one
    run at a time, since any pass settles it.
    """
    if not (policy.confirm and policy.baseline and policy.regression == "significant"):
        return []
    if results.interrupted is not None:
        return []
    whole = results
    if results.split is not None:
        from evalgate.gate.shard import at_best

        whole = at_best(results, policy)
    verdict = decide(whole, policy)
    if verdict.exit_code == ExitCode.MISCONFIGURED:
        return []
    due = []
    # Those of a shard come first.
    for index, suite in enumerate(verdict.suites[: len(results.suites)]):
        suspects = suite.comparison.suspects if suite.comparison else []
        names = {
            s.pair.after.result.name for s in suspects if s.state == "open" and not s.in_a_drop
        }
        due += [(index, at, 1) for at, case in enumerate(suite.result.cases) if case.name in names]
    return due
