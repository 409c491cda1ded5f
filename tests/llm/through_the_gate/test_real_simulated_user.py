"""A real model plays tau2-bench's airline customers. It is tiny, so only the protocol is tested."""

import json

import pytest
from support.local_model import forwarding_to
from support.project import shared_file

SUITE = """
import json

PERSONA = "In a hurry. You write at most ten words, and after one reply you are done."

def desk(message, messages):
    with open("heard.jsonl", "a", encoding="utf-8") as log:
        log.write(json.dumps(message) + "\\n")
    return "Done. Anything else?" if len(messages) > 1 else "What is your user id?"

with open("goals.json", encoding="utf-8") as file:
    goals = json.load(file)

suite = define_eval(
    target=desk,
    graders=[contains("Done").soft(), no_error()],
    cases=[
        Case(name, user=simulated_user(goal, persona=PERSONA, model="openai:smol", max_turns=2))
        for name, goal in goals.items()
    ],
    concurrency=1,
    timeout=120,
)
"""


def shortest_goals(count):
    goals = {}
    for task in json.loads(shared_file("data/tau2-airline-tasks.json").read_bytes()):
        told = task["user_scenario"]["instructions"]
        parts = ("reason_for_call", "known_info", "unknown_info", "task_instructions")
        goals[f"task-{task['id']}"] = "\n".join(told[part] for part in parts if told[part])
    return dict(sorted(goals.items(), key=lambda item: len(item[1]))[:count])


def played(done):
    """Each case's result, and every message that reached the target."""
    log = done.root / "heard.jsonl"
    heard = [*map(json.loads, log.read_text(encoding="utf-8").splitlines())]
    log.unlink()
    keys = ("status", "error", "outputExcerpt", "outcomes", "simulatorTokens", "tokens")
    return {name: {key: case[key] for key in keys} for name, case in done.cases.items()}, heard


@pytest.mark.slow
def test_five_tau2_tasks_replay_to_the_same_outcomes_with_no_model(project, local_model):
    project.write("goals.json", json.dumps(shortest_goals(5)))
    project.suite(SUITE)
    with forwarding_to(local_model.url) as origin:
        address = {"OPENAI_BASE_URL": f"{origin}/v1"}
        started = project.start("run", "--record", "tapes", "--json", "report.json", env=address)
        recorded = project.finish(started, timeout=900)

    # Whether so small a model ends in time is up to it, but it must be understood.
    assert recorded.code in (0, 1), recorded.output
    cases, heard = played(recorded)
    assert len(cases) == 5
    assert len(heard) >= 5
    for case in cases.values():
        assert case["status"] == "passed" or "max_turns" in case["error"], recorded.output
        assert case["simulatorTokens"] > 0
        assert case["tokens"] is None

    replayed = project.gate("--replay", "tapes", env=address)

    assert replayed.code == recorded.code, replayed.output
    assert played(replayed) == (cases, heard)
    assert replayed.report["suites"][0]["replayedCalls"] >= len(heard)
