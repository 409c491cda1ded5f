"""The graders against real model output, labelled by the data sets' authors."""

import json

import pytest
from support.project import shared_file

GSM8K_CORRECT = {
    "6b_finetuning": 146,
    "6b_verification": 266,
    "175b_finetuning": 225,
    "175b_verification": 371,
}
# Cases passed of 50, in trial 0 and trial 1, in the order of the suite's graders.
TAU_PASSED = [[30, 41, 27, 5, 10, 22], [29, 37, 27, 6, 12, 19]]


@pytest.mark.slow
def test_numeric_agrees_with_every_gsm8k_label(project):
    data = shared_file("data/gsm8k-solutions.jsonl")
    project.suite(f"""
        import json

        rows = [json.loads(line) for line in open({str(data)!r}, encoding="utf-8")]
        suites = [
            define_eval(
                name=model,
                target=lambda solution: solution,
                graders=[numeric()],
                cases=[
                    Case(str(n), variables={{"solution": row[model]["solution"]}},
                         expected=row["ground_truth"])
                    for n, row in enumerate(rows)
                ],
            )
            for model in {list(GSM8K_CORRECT)}
        ]
    """)

    done = project.gate()

    assert done.code == 1
    rows = [json.loads(line) for line in data.read_bytes().splitlines()]
    assert {s["name"]: s["passedCases"] for s in done.report["suites"]} == GSM8K_CORRECT
    for suite in done.report["suites"]:
        labels = ["passed" if row[suite["name"]]["is_correct"] else "failed" for row in rows]
        assert [case["status"] for case in suite["cases"]] == labels


def test_trace_graders_give_the_tau_bench_counts(project):
    data = shared_file("data/tau-airline.jsonl")
    project.suite(f"""
        import json

        rows = [json.loads(line) for line in open({str(data)!r}, encoding="utf-8")]

        def replay(conversation):
            record_messages(conversation)
            return "done"

        suites = [
            define_eval(
                name=f"trial {{trial}}",
                target=replay,
                graders=[
                    called_tool("get_user_details"),
                    not_called_tool("transfer_to_human_agents"),
                    max_tool_calls(5),
                    used_no_tools(),
                    tool_order(["get_reservation_details", "cancel_reservation"]),
                ],
                cases=[
                    Case(str(row["task"]), variables={{"conversation": row["messages"]}},
                         expect=[tool_calls(row["actions"], allow_extra=True)])
                    for row in rows if row["trial"] == trial
                ],
            )
            for trial in (0, 1)
        ]
    """)

    done = project.gate()

    assert done.code == 1
    passed = [
        [sum(case["outcomes"][n]["passed"] for case in suite["cases"]) for n in range(6)]
        for suite in done.report["suites"]
    ]
    assert passed == TAU_PASSED
