"""Records a real model through a forwarder, then replays with the forwarder gone."""

import pytest
from support.local_model import forwarding_to

SUITE = """
agent = define_agent(name="brief", model="openai:smol", system_prompt="Be brief.", max_tokens=200)
suite = define_eval(target=agent, graders=[length(min_chars=1), contains("Paris").soft()], cases=[
    Case("capital", variables={"message": "What is the capital of France?"}),
    Case("greeting", variables={"message": "Say hello."}),
])
"""


def graded(done):
    return {
        name: (case["status"], case["outputExcerpt"], case["tokens"], case["outcomes"])
        for name, case in done.cases.items()
    }


@pytest.mark.slow
def test_a_real_recording_replays_with_no_key_and_no_model(project, local_model):
    project.suite(SUITE)
    with forwarding_to(local_model.url) as origin:
        address = {"OPENAI_BASE_URL": f"{origin}/v1"}
        recorded = project.gate("--record", "tapes", env=local_model.env("openai") | address)
    assert recorded.code == 0, recorded.output
    live = graded(recorded)
    replayed = project.gate("--replay", "tapes", env=address)
    assert replayed.code == 0, replayed.output
    assert graded(replayed) == live
    assert replayed.report["suites"][0]["replayedCalls"] == 2
