"""A conversation that did not pass names its turn and shows its dialogue, in every report."""

import html
import json
import re

import pytest
from support.project import Project

SECRET = "sk-dialogue-0123456789abcdef"
MARKUP = "<img src=x onerror=alert(1)>\n::add-mask::x \x1b[2J``` @everyone"
SUITE = f"""
import os

@tool
def pay(order): return "paid"

def desk(message):
    if message == "boom": raise ValueError("boom")
    if message == "down": raise Unavailable("no line")
    if message == "pay": pay(7)
    if message == "leak": return "x" * 235 + os.environ["SHOP_API_KEY"] + "y" * 5000
    return "heard " + message

calm = [not_called_tool("pay")]
long = [f"say {{n}} " + "word " * 300 for n in range(1, 61)]
long[39] = Turn("pay", expect=calm)
suite = define_eval(name="talk", target=desk, graders=[no_error()], cases=[
    Case("sound", turns=["one", Turn("two", expect=[contains("two")])]),
    Case("hasty", turns=["one", Turn("pay", expect=calm), "three"]),
    Case("whole", turns=["one", "two"], expect=[contains("one")]),
    Case("broke", turns=["one", "boom", Turn("never", expect=calm)]),
    Case("outage", turns=["one", "down"]),
    Case("soft", turns=[Turn("one", expect=[contains("two").soft()])]),
    Case("markup", turns=[{MARKUP!r}, "leak", Turn("pay", expect=calm)]),
    Case("long", turns=long),
    Case("slip", turns=["a", "b", "due tomorrow", *["c"] * 12], expect=[not_contains("tomorrow")]),
])
"""
HASTY = """\
  turn 2: not_called_tool("pay")
    expected no call to pay, but it was called once
  dialogue:
    1 user:      one
      assistant: heard one
  > 2 user:      pay
      called:    pay(order=7)
      assistant: heard pay
    … 1 later turn
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("talk"))
    project.suite(SUITE)
    project.env["SHOP_API_KEY"] = SECRET
    return project


@pytest.fixture(scope="module")
def done(project):
    files = ["--markdown", "summary.md", "--html", "page.html"]
    done = project.gate(*files, stored=True, env={"GITHUB_ACTIONS": "true"})
    assert done.code == 1, done.output
    return done


def block(text, name):
    return re.search(rf"^\w+ .* › {name}\n((?:  .*\n)*)", text, re.M)[1]


@pytest.mark.slow
def test_every_text_report_shows_the_turn_and_what_led_to_it(project, done):
    failure = done.junit.find(".//testcase[@name='hasty']/failure")
    assert failure.get("message").startswith('turn 2: not_called_tool("pay"): expected no call')
    annotations = "".join(re.findall(r"^::error .*", done.stdout, re.M)).replace("%0A", "\n")
    markdown = (project.root / "summary.md").read_text()
    for text in (done.stdout, failure.text, markdown, annotations):
        assert HASTY in text


@pytest.mark.slow
def test_the_store_pytest_and_a_report_read_back_show_the_same(project, done):
    assert HASTY in project.cli("show", "last").stdout
    assert HASTY in project.cli("--evalgate", "-k", "hasty", program="pytest").stdout
    compared = project.cli("compare", "report.json", "report.json", "-v")
    assert compared.code == 3, compared.output
    assert HASTY.partition("  dialogue:\n")[2] in compared.stdout


def test_an_error_or_an_outage_names_its_turn(done):
    assert block(done.stdout, "broke").startswith("  turn 2: ValueError: boom\n")
    assert "  > 2 user:      boom\n      assistant: (no reply)\n" in block(done.stdout, "broke")
    assert block(done.stdout, "outage").startswith("  turn 2: unavailable: no line\n")


def test_a_miss_of_the_case_shows_every_turn_and_blames_none(done):
    text = block(done.stdout, "whole")
    assert "    2 user:      two\n      assistant: heard two\n" in text
    assert ">" not in text


def test_a_long_conversation_keeps_its_opening_and_the_turns_before_the_miss(done):
    text = block(done.stdout, "long")
    assert re.findall(r"(\d+) user:", text) == ["1", *map(str, range(34, 41))]
    assert "… 32 turns left out" in text
    assert "… 20 later turns" in text
    assert len(text) < 2500


def test_json_has_each_outcomes_turn_and_the_dialogue_of_what_did_not_pass(done):
    cases = done.cases
    assert [outcome.get("turn") for outcome in cases["hasty"]["outcomes"]] == [None, 2]
    assert "dialogue" not in cases["sound"]
    assert [each["reply"] for each in cases["broke"]["dialogue"]] == ["heard one", None]
    assert cases["broke"]["error"] == "ValueError: boom"
    assert cases["soft"]["dialogue"][0]["message"] == "one"
    assert len(json.dumps(cases["long"]["dialogue"])) < 25_000


def test_text_stays_text_and_secrets_are_masked(project, done):
    page = (project.root / "page.html").read_text()
    assert "<img src=x" not in page
    assert html.escape("<img src=x onerror=alert(1)>") in page
    assert "\x1b" not in done.stdout
    assert not re.search(r"^\s*::add-mask", done.stdout, re.M)
    files = [project.root / name for name in ("summary.md", "junit.xml", "report.json")]
    for text in (page, done.output, *(file.read_text() for file in files)):
        assert SECRET[:12] not in text


def test_the_page_has_every_turn_with_the_miss_marked(project, done):
    page = (project.root / "page.html").read_text()
    assert len(re.findall(r'-turn-60" class=""', page)) == 1
    assert len(re.findall(r'-turn-40" class="bad"', page)) == 1
    assert '-turn-40">turn 40</a>' in page
    for anchor in re.findall(r'href="#([^"]*tool_call-\d+)"', page):
        assert f'id="{anchor}"' in page


@pytest.mark.slow
def test_show_puts_each_call_in_its_turn(project, done):
    said = project.cli("show", "last", "-k", "hasty", "--messages").stdout
    assert '  turn 2\n    user: pay\n    tool call: pay {"order": 7}\n' in said
    assert "    assistant: heard pay\n  turn 3\n" in said
    detail = project.cli("show", "last", "-k", "hasty").stdout
    assert "  turn 2\n    message: pay\n    tool call pay\n" in detail
    assert '  missed: turn 2: not_called_tool("pay")' in detail


def test_a_banned_word_is_shown_though_its_turn_is_left_out(done):
    text = block(done.stdout, "slip")
    assert "turns left out" in text
    assert 'that of turn 3 does: "heard due tomorrow"' in text
