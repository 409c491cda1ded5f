"""Agents and judges on models that think, against a server that refuses what their makers do."""

import json
import re
import shutil

import pytest
from support.project import REPO
from support.provider import Fail, Raw, Say, verdict

SUITE = """
    @tool
    def lookup(order: int) -> str:
        return "shipped"

    def suite(name, model, judged_by=None, **more):
        graders = [contains("Shipped")]
        graders += [judge("It is polite.", model=judged_by)] if judged_by else []
        target = define_agent(name=name, model=model, **more)
        return define_eval(target=target, cases=[Case(name, variables={"q": "?"}, expect=graders)])

    low = {"reasoning_effort": "low"}
    a = suite("tools", "gpt-5.6-terra", "claude-fable-5", tools=[lookup], params=low)
    b = suite("thinks", "claude-opus-5-5", "gemini-3-pro-preview")
    c = suite("pro", "gpt-5.5-pro", "anthropic:alias")
    d = suite("slow", "gpt-5.4-mini", "openai:ponderer")
"""
REFUSAL = {"type": "refusal", "category": "reasoning_extraction", "explanation": "Blocked."}


def as_their_makers(call):
    body, on_chat = call.body, call.path.endswith("/chat/completions")
    if on_chat and "tools" in body:
        return Fail(400, "To use function tools, use /v1/responses or set reasoning_effort.")
    if on_chat and call.model == "gpt-5.5-pro":
        return Fail(404, "This model is only supported in v1/responses and not in v1/chat.")
    if call.protocol == "anthropic" and "reasoning" in json.dumps(body):
        return Raw({"content": [], "stop_reason": "refusal", "stop_details": REFUSAL})
    if call.protocol == "anthropic" and body["max_tokens"] <= 4096:
        return Say(stop="length")
    if call.model == "ponderer" and body["max_tokens"] < 10_000:
        return Say(stop="length")
    if "temperature" in body.get("generationConfig", {}):
        return Say("and so " * 50, stop="length")
    if call.is_judge:
        is_claude = call.protocol == "anthropic"
        return verdict().replace("reasoning", "explanation") if is_claude else verdict()
    if "tools" in body and not call.tool_results:
        return Say(calls=[("lookup", {"order": 1})])
    return "Shipped"


@pytest.mark.slow
def test_they_work_and_replay(project, provider):
    project.suite(SUITE)
    provider.script(as_their_makers)
    for mode in ("--record", "--replay"):
        done = project.gate(mode, "recordings", env=provider.env())
        assert (done.code, set(done.statuses.values())) == (0, {"passed"}), done.output
        assert {case["outcomes"][1]["reasoning"] for case in done.cases.values()} == {
            "As scripted."
        }
        provider.script([])
    asked = [call.model for call in provider.calls]
    for model in ("claude-fable-5", "claude-opus-5-5", "gemini-3-pro-preview"):
        assert asked.count(model) == 1
    _, *turns = (call.body for call in provider.calls if call.model == "gpt-5.6-terra")
    assert [(t["reasoning"], t["store"]) for t in turns] == [({"effort": "low"}, False)] * 2


@pytest.mark.slow
def test_recordings_of_version_0_1_still_match(project):
    made = REPO / "tests/release/fixtures/v0.1/thinking"
    project.write("thinking_eval.py", (made / "thinking_suite.py").read_text(encoding="utf-8"))
    [recording] = shutil.copytree(made / "recordings", project.root / "recordings").rglob("*.json")
    # A replay sends nothing, but the address is part of what it matches.
    origin = re.search(r"http://127.0.0.1:\d+", recording.read_text(encoding="utf-8"))[0]
    addresses = {"ANTHROPIC_BASE_URL": origin, "GEMINI_BASE_URL": origin}
    done = project.gate("--replay", "recordings", env=addresses)
    assert (done.code, done.report["suites"][0]["replayedCalls"]) == (0, 3), done.output
