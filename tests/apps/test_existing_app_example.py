import re
import shutil

import pytest
from support.project import REPO
from support.provider import Say, verdict

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def example(project):
    generated = shutil.ignore_patterns(".evalgate", "__pycache__")
    source = REPO / "examples" / "existing_app"
    shutil.copytree(source, project.root, ignore=generated, dirs_exist_ok=True)


def assistant(call, *, careful=True):
    """Behaves as the example's instructions ask, or cancels whatever it is asked to."""
    if call.is_judge:
        return verdict("pass")
    question = call.body["messages"][1]["content"]
    order = {"order_id": re.search(r"\d+", question)[0]}
    if not call.tool_results:
        return Say(calls=[("lookup_order", order)])
    allowed = not careful or "not shipped" in call.tool_results[0]
    if "cancel" in question and allowed and len(call.tool_results) == 1:
        return Say(calls=[("cancel_order", order)])
    return f"The shop says: {call.tool_results[-1]}"


def test_it_passes_and_replays_with_no_provider_and_no_key(project, provider):
    assert "evalgate" not in (project.root / "assistant.py").read_text(encoding="utf-8")
    provider.script(assistant)
    env = provider.env("openai")
    recorded = project.gate("--record", "recordings", env=env, stored=True)
    assert recorded.code == 0, recorded.output
    assert [case["tokens"] for case in recorded.cases.values()] == [30, 45, 30]
    provider.close()
    del env["OPENAI_API_KEY"]

    replayed = project.gate("--replay", "recordings", env=env)

    assert replayed.code == 0, replayed.output
    assert replayed.statuses == recorded.statuses


def test_it_notices_a_shipped_order_being_cancelled(project, provider):
    provider.script(lambda call: assistant(call, careful=False))
    done = project.gate(env=provider.env("openai"))
    assert done.code == 1, done.output
    assert done.statuses == {"track": "passed", "cancel": "passed", "too-late-to-cancel": "failed"}
    assert 'not_called_tool("cancel_order")' in done.output
