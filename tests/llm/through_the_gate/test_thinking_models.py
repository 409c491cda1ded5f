"""Agents and judges on models that think, against a server that refuses what their makers do."""

import json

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


def test_they_work_and_replay(project, provider):
    project.suite(SUITE)
    provider.script(as_their_makers)
    for mode in ("--record", "--replay"):
        done = project.gate(mode, "recordings", env=provider.env())
        assert (done.code, set(done.statuses.values())) == (0, {"passed"}), done.output
        assert {case["outcomes"][1]["reasoning"] for case in done.cases.values()} == {"As scripted."}
        provider.script([])
    asked = [call.model for call in provider.calls]
    for model in ("claude-fable-5", "claude-opus-5-5", "gemini-3-pro-preview"):
        assert asked.count(model) == 1
    _, *turns = (call.body for call in provider.calls if call.model == "gpt-5.6-terra")
    assert [(t["reasoning"], t["store"]) for t in turns] == [({"effort": "low"}, False)] * 2


def test_recordings_of_the_unfitted_requests_still_match(project, provider):
    """Models with no quirks are sent what every model once was, so theirs are renamed."""
    names = {"plain-a": "claude-opus-5-5", "plain-b": "claude-fable-5", "plain-c": "gemini-3.5-flash"}
    suite = project.suite("""
        judges = [judge("Polite.", model=m) for m in ("anthropic:plain-b", "google:plain-c")]
        agent = define_agent(name="desk", model="anthropic:plain-a")
        suite = define_eval(target=agent, cases=[Case("hi", variables={"q": "?"}, expect=judges)])
    """)
    provider.script(lambda call: verdict() if call.is_judge else "Hello")
    assert project.gate("--record", "recordings", env=provider.env()).code == 0
    [recording] = project.root.rglob("hi-*.json")
    for path in (suite, recording):
        text = path.read_text(encoding="utf-8")
        for plain, name in names.items():
            text = text.replace(plain, name)
        path.write_text(text, encoding="utf-8")
    done = project.gate("--replay", "recordings", env=provider.env())
    assert (done.code, len(provider.calls)) == (0, 3), done.output
