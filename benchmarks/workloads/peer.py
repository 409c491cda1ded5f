"""The cases and checks of checks.py, on pydantic-evals."""

import os
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, EqualsExpected, MaxDuration
from pydantic_evals.reporting import EvaluationReportAdapter


def answer(question: str) -> str:
    return f"answer {question}"


async def answer_async(question: str) -> str:
    return answer(question)


dataset = Dataset(
    name="answer",
    cases=[
        Case(name=f"case-{n}", inputs=f"q{n}", expected_output=f"answer q{n}")
        for n in range(int(os.environ["CASES"]))
    ],
    evaluators=[Contains("answer"), EqualsExpected(), MaxDuration(60)],
)
target, concurrency = (answer_async, 64) if int(os.environ.get("ASYNC", 0)) else (answer, 8)
report = dataset.evaluate_sync(target, max_concurrency=concurrency, progress=False)
Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
assert report.averages().assertions == 1
