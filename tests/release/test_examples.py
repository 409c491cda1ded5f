import re
import shutil

import pytest
from support.project import REPO
from support.provider import PROTOCOLS, Say, verdict

README = (REPO / "README.md").read_text(encoding="utf-8")


@pytest.fixture
def examples(project):
    generated = shutil.ignore_patterns(".evalgate", "__pycache__", "node_modules")
    return shutil.copytree(REPO / "examples", project.root / "examples", ignore=generated)


@pytest.mark.slow
def test_the_demo_passes_and_is_then_unchanged(project, examples):
    for ensured in ("created", "unchanged"):
        done = project.gate("--cwd", "examples", stored=True)
        assert done.code == 0, done.output
        assert {suite["ensure"] for suite in done.report["suites"]} == {ensured}
        assert {"orders", "help-desk", "returns"} <= {
            suite["name"] for suite in done.report["suites"]
        }
        assert ensured in done.output
    assert (examples / ".evalgate").is_dir()


def test_the_change_in_the_readme_turns_the_gate_red_as_shown(project, examples):
    old, new, shown = re.search(
        r"```diff\n-(.+?)\n\+(.+?)\n```.*?```text\n(.+?)```", README, re.S
    ).groups()
    bot = examples / "support_bot.py"
    bot.write_text(bot.read_text().replace(old, new))

    done = project.gate("--cwd", "examples")

    assert done.code == 1
    assert [name for name, status in done.statuses.items() if status != "passed"] == ["late-refund"]
    assert shown in done.output


BREAK_RESPOND = "\n_respond = respond\ndef respond(intent, message):\n"


@pytest.mark.parametrize(
    "reply",
    [
        '""',
        '"Sorry, I cannot help with that."',
        '"We accept Visa." if "warranty" in text else "Everything has a two-year warranty."',
    ],
    ids=["empty", "refusal", "another case's"],
)
def test_every_case_notices_a_wrong_reply(project, examples, reply):
    with (examples / "support_bot.py").open("a") as bot:
        bot.write(f"{BREAK_RESPOND}    text = _respond(intent, message)\n    return {reply}\n")
    assert set(project.gate("--cwd", "examples", "evals").statuses.values()) == {"failed"}


def test_every_case_notices_dropped_tool_calls(project, examples):
    shop = examples / "shop.py"
    shop.write_text(shop.read_text().replace("@tool\n", ""))
    assert set(project.gate("--cwd", "examples", "evals").statuses.values()) == {"failed"}


def refund_agent(call):
    """Behaves as the agent example's system prompt asks."""
    if call.is_judge:
        return verdict("pass")
    order = {"order_id": re.search(r"order (\d+)", call.text)[1]}
    if not call.tool_results:
        return Say(calls=[("lookup_order", order)])
    if "desk lamp" in call.tool_results[-1]:
        return Say(calls=[("issue_refund", order | {"amount": 64})])
    return f"The shop says: {call.tool_results[-1]}"


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_agent_example_runs_on_any_provider(project, examples, provider, protocol):
    provider.script(refund_agent)
    done = project.gate("--cwd", "examples/agent", env=provider.env(protocol), stored=True)
    assert done.code == 0, done.output
    assert list(done.statuses.values()) == ["passed"] * 3
    assert sum(call.is_judge for call in provider.calls) == 6


@pytest.mark.slow
def test_the_agent_example_notices_an_agent_that_only_talks(project, examples, provider):
    provider.script(lambda call: verdict("pass") if call.is_judge else "Refund RF-1002 is sent.")
    done = project.gate("--cwd", "examples/agent", env=provider.env())
    assert list(done.statuses.values()) == ["failed"] * 3


def test_the_conversation_example_fails_in_a_turn_as_its_guide_shows(project, examples):
    guide = (REPO / "docs" / "guides" / "conversations.md").read_text(encoding="utf-8")
    desk = examples / "conversation" / "returns_desk.py"
    desk.write_text(desk.read_text().replace(r'r"yes\b"', '""'))

    done = project.gate("--cwd", "examples", "conversation")

    assert done.code == 1
    assert re.search(r"```text\n(.+?)```", guide, re.S)[1] in done.output


@pytest.mark.slow
def test_the_classifier_example_fails_on_one_class_as_its_guide_shows(project, examples):
    guide = (REPO / "docs" / "guides" / "classifiers.md").read_text(encoding="utf-8")
    labels, failure = re.findall(r"```text\n(.+?)```", guide, re.S)
    done = project.gate("--cwd", "examples", "classifier")
    assert done.code == 0, done.output
    assert labels in done.output

    router = examples / "classifier" / "ticket_router.py"
    router.write_text(router.read_text().replace("someone|phishing|hacked|", ""))
    done = project.gate("--cwd", "examples", "classifier")

    assert done.code == 1
    assert failure in done.output
    statuses = [each["status"] for each in done.report["suites"][0]["thresholds"]]
    assert statuses == ["passed", "passed", "failed", "passed"]
