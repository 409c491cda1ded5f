"""A stored suite run, as the verdict takes it."""

from evalgate.schema.codec import suite_from_record
from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Problem, Results


def results_of(record: JsonObject) -> Results:
    """With whatever cut the run short, so that its finished cases alone never make it green."""
    results = Results([suite_from_record(record)])
    if problem := record.get("problem"):
        results.problems.append(Problem(problem["message"], None, ExitCode(problem["exitCode"])))
    return results
