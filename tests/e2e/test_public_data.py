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
# Average precision, reciprocal rank, precision@10, recall@100, and nDCG@10 without and with gains.
TREC = {
    "301": [0.0324, 0.1667, 0.2, 0.0485, 0.1518, 0.0439],
    "302": [0.4175, 1, 0.7, 0.5455, 0.7530, 0.7530],
    "303": [0.0858, 0.0526, 0, 0.9, 0, 0],
    "mean": [0.1785, 0.4064, 0.3, 0.4980, 0.3016, 0.2656],
}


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


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True], ids=["virtual", "stored"])
def test_20_newsgroups_gives_the_figures_of_scikit_learn(project, stored):
    data = shared_file("data/20news-predictions.csv")
    project.suite(f"""
        suite = define_eval(
            name="news",
            target=lambda predicted: predicted,
            cases=load_cases({str(data)!r}),
            graders=[label()],
            thresholds=[
                figure.at_least(0.9)
                for figure in (accuracy(), f1(), kappa(), recall("group-19"), precision("group-19"))
            ],
        )
    """)

    done = project.gate(stored=stored)

    assert done.code == 1, done.output
    (suite,) = done.report["suites"]
    assert [(round(each["value"], 6), each["status"]) for each in suite["thresholds"]] == [
        (0.920074, "passed"),
        (0.919097, "passed"),
        (0.915801, "passed"),
        (0.830508, "failed"),
        (0.924528, "passed"),
    ]
    assert sum(sum(row.values()) for row in suite["confusion"].values()) == 3766
    (failed,) = (test for test in done.junit.iter("testcase") if test.find("failure") is not None)
    assert 'recall("group-19")' in failed.get("name")


def test_retrieval_metrics_give_the_figures_of_trec_eval(project):
    data = shared_file("data/trec-topics.jsonl")
    project.suite(f"""
        def ranking(retrieved):
            return retrieved

        def recorded(retrieved):
            record_context([{{"id": id, "text": "A document."}} for id in retrieved])
            return "An answer."

        def topics(target, column, graders):
            return define_eval(
                name=column,
                target=target,
                cases=load_cases({str(data)!r}, expected=column),
                graders=graders,
                thresholds=[mean("ndcg@10").at_least(0.3)],
            )

        binary = [average_precision(), mrr(), precision_at_k(10), recall_at_k(100), ndcg_at_k(10)]
        suites = [topics(ranking, "relevant", binary), topics(recorded, "gains", [ndcg_at_k(10)])]
    """)

    done = project.gate()

    assert done.code == 1, done.output
    suites = done.report["suites"]
    found = {}
    for suite in suites:
        for case in suite["cases"]:
            found.setdefault(case["name"], []).extend(o["value"] for o in case["outcomes"])
        means = (suite["metrics"][o["name"]]["mean"] for o in suite["cases"][0]["outcomes"])
        found.setdefault("mean", []).extend(means)
    assert {name: [round(value, 4) for value in row] for name, row in found.items()} == TREC
    assert [suite["thresholds"][0]["status"] for suite in suites] == ["passed", "failed"]


@pytest.mark.slow
def test_tau_bench_played_turn_by_turn_gives_the_same_counts(project):
    data = shared_file("data/tau-airline.jsonl")
    project.suite(f"""
        import json

        rows = [json.loads(line) for line in open({str(data)!r}, encoding="utf-8")]

        def exchanges(row):
            found = []
            for message in row["messages"]:
                if message["role"] == "user":
                    found.append((message["content"], []))
                else:
                    found[-1][1].append(message)
            return found

        def recorded_agent(index, message, messages):
            said, added = exchanges(rows[index])[len(messages) // 2]
            assert message == said
            record_messages(added)
            replies = [m["content"] for m in added if m["role"] == "assistant" and m["content"]]
            return replies[-1] if replies else ""

        def turn(said, added):
            names = [call["function"]["name"] for m in added for call in m.get("tool_calls") or ()]
            exact = [tool_order(names), max_tool_calls(len(names))] if names else [used_no_tools()]
            return Turn(said, expect=exact)

        suites = [
            define_eval(
                name=f"trial {{trial}}",
                target=recorded_agent,
                graders=[
                    called_tool("get_user_details"),
                    not_called_tool("transfer_to_human_agents"),
                    max_tool_calls(5),
                    used_no_tools(),
                    tool_order(["get_reservation_details", "cancel_reservation"]),
                ],
                cases=[
                    Case(str(row["task"]), variables={{"index": index}},
                         turns=[turn(*each) for each in exchanges(row)],
                         expect=[tool_calls(row["actions"], allow_extra=True)])
                    for index, row in enumerate(rows) if row["trial"] == trial
                ],
            )
            for trial in (0, 1)
        ]
    """)

    done = project.gate()

    assert done.code == 1, done.output
    suites = done.report["suites"]
    passed = [
        [sum(case["outcomes"][n]["passed"] for case in suite["cases"]) for n in range(6)]
        for suite in suites
    ]
    assert passed == TAU_PASSED
    of_turns = [case["outcomes"][6:] for suite in suites for case in suite["cases"]]
    assert all(outcome["passed"] for outcomes in of_turns for outcome in outcomes)
    rows = [json.loads(line) for line in data.read_bytes().splitlines()]
    spoken = sum(message["role"] == "user" for row in rows for message in row["messages"])
    assert (len(of_turns), sum(outcomes[-1]["turn"] for outcomes in of_turns)) == (100, spoken)


@pytest.mark.slow
def test_mt_bench_loads_with_one_line_and_runs_as_two_turns(project, provider):
    data = shared_file("data/mt-bench-questions.jsonl")
    provider.script(lambda call: f"Reply {len(call.body['messages']) // 2 + 1}")
    project.suite(f"""
        cases = load_cases({str(data)!r})
        agent = define_agent(name="assistant", model="openai:small")
        suite = define_eval(target=agent, cases=cases, graders=[contains("Reply 2")])
    """)

    done = project.gate(env=provider.env("openai"))

    assert (done.code, len(done.cases)) == (0, 80), done.output
    questions = [json.loads(line)["turns"] for line in data.read_bytes().splitlines()]
    sent = [[message["content"] for message in call.body["messages"]] for call in provider.calls]
    # Nothing else is sent, such as the reference answers.
    wanted = [each for first, then in questions for each in ([first], [first, "Reply 1", then])]
    assert sorted(sent) == sorted(wanted)


def test_mt_benchs_reference_answers_are_not_sent_to_a_service():
    from evalgate import DefinitionError, define_eval, http_target, load_cases, no_error

    cases = load_cases(shared_file("data/mt-bench-questions.jsonl"))
    target = http_target("chat", "http://127.0.0.1:3000/chat")
    with pytest.raises(DefinitionError, match="'reference' looks like the answer"):
        define_eval(target=target, cases=cases, graders=[no_error()])
