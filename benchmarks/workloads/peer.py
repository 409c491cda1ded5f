"""The cases and checks of checks.py, on pydantic-evals."""

import os
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, EqualsExpected, MaxDuration
from pydantic_evals.reporting import EvaluationReportAdapter


def answer(question: str) -> str:
    return f"answer {question}"


dataset = Dataset(
    name="answer",
    cases=[
        Case(name=f"case-{n}", inputs=f"q{n}", expected_output=f"answer q{n}")
        for n in range(int(os.environ["CASES"]))
    ],
    evaluators=[Contains("answer"), EqualsExpected(), MaxDuration(60)],
)
report = dataset.evaluate_sync(answer, max_concurrency=8, progress=False)
Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
assert report.averages().assertions == 1
