"""No answer in a case file reaches a model unless it was asked for."""

import json

import pytest

from evalgate import Case, define_agent, define_eval, http_target, load_cases, no_error
from evalgate.client.cases import read_items
from evalgate.schema.errors import DefinitionError

BOT = define_agent(name="bot", model="openai:echo")
READER = define_agent(name="reader", model="openai:echo", system_prompt="Answer {{question}}")
SERVICE = http_target("service", "http://127.0.0.1:9/chat")
CHAT = [{"role": "user", "content": "Hi"}]


def suite(target, cases):
    return define_eval(name="s", target=target, graders=[no_error()], cases=cases)


@pytest.mark.parametrize("target", [BOT, READER, SERVICE], ids=lambda target: target.name)
@pytest.mark.parametrize("column", ["answer", "expected_output", "Correct Answers", "groundTruth"])
def test_a_leftover_answer_is_refused(load, target, column):
    text = f"question,{column}\nWhich metal?,tin\n"
    with pytest.raises(
        DefinitionError, match=f"csv:2: '{column}' looks like the answer.*variables="
    ):
        suite(target, load("csv", text))
    for options in ({"expected": column}, {"variables": {"question": "question"}}):
        (entry,) = suite(target, load("csv", text, **options)).entries
        assert entry.case.variables == {"question": "Which metal?"}


@pytest.mark.parametrize(
    ("row", "remedy"),
    [
        ({"country": "Peru", "capital": "Lima"}, "variables="),
        ({"vars": {"country": "Peru", "capital": "Lima"}}, "variables="),
        ({"input": {"variables": {"q": "x", "answer": "y"}}}, "'expected'"),
        ({"input": CHAT, "expected": "y"}, "messages="),
        ({"input": "Which?", "choices": ["tin", "oak"], "target": "A"}, "'choices'"),
    ],
)
def test_an_agents_turn_is_not_guessed(load, row, remedy):
    with pytest.raises(DefinitionError, match=remedy):
        suite(BOT, load("jsonl", json.dumps(row)))


def test_what_is_named_is_asked_for(load):
    text = "question,answer\nWhich metal?,tin\n"
    marker = define_agent(
        name="marker", model="openai:echo", system_prompt="{{question}}: {{answer}}?"
    )
    both = {"question": "question", "answer": "answer"}
    for target, cases in [
        (marker, load("csv", text)),
        (lambda question, answer: answer, load("csv", text)),
        (BOT, load("csv", text, variables=both)),
        (BOT, load("csv", "message,answer\nWhich metal?,tin\n")),
        (BOT, [Case("a", variables=both)]),
        (SERVICE, load("csv", "question,locale\nWhich metal?,en\n")),
    ]:
        assert len(suite(target, cases).entries[0].case.variables) == 2


@pytest.mark.slow
def test_an_agent_given_by_name_is_checked_before_any_call(project, provider):
    project.write("evals/cases.csv", "question,answer\nWhich metal?,tin\n")
    project.suite(
        """
        bot = define_agent(name="bot", model="openai:echo")
        step = {"type": "execute-agent", "name": "ask", "config": {"agentId": "bot"}}
        flow = define_flow(name="relay", steps=[step])
        suite = define_eval(target=flow, graders=[no_error()], cases=load_cases("cases.csv"))
        """,
        "evals/a_eval.py",
    )
    result = project.gate(env=provider.env("openai"))
    assert result.code == 2
    assert "'answer' looks like the answer" in result.output
    assert not provider.calls


def test_a_dataset_takes_the_answer_and_refuses_other_assertions(project):
    (item,) = read_items(project.write("a.csv", "question,__expected\nWhich metal?,tin\n"))
    assert (item["input"], item["expected"]) == ({"question": "Which metal?"}, "tin")
    with pytest.raises(DefinitionError, match=r"csv:2: .*hold no assertions"):
        read_items(project.write("b.csv", "question,__expected\nWhich metal?,contains:tin\n"))


@pytest.mark.slow
def test_an_answer_is_not_imported_into_an_agents_saved_suite(project):
    project.write("more.csv", "question,answer\nWhich metal?,tin\n")
    project.suite(
        """
        bot = define_agent(name="bot", model="openai:echo")
        cases = [Case("a", variables={"message": "Hi"})]
        suite = define_eval(name="s", target=bot, graders=[no_error()], cases=cases)
        """
    )
    assert project.cli("ensure").code == 0
    result = project.cli("suites", "add-cases", "s", "more.csv")
    assert result.code == 2
    assert "'answer' looks like the answer" in result.output


def test_an_answer_in_leftover_metadata_is_not_sent_to_a_service(tmp_path):
    file = tmp_path / "samples.jsonl"
    file.write_text(json.dumps({"input": "Which metal?", "metadata": {"solution": "tin"}}))
    with pytest.raises(DefinitionError, match=r"'solution' in 'metadata'.*variables="):
        suite(SERVICE, load_cases(file))
    suite(SERVICE, load_cases(file, variables={"input": "input"}))

    file.write_text(json.dumps({"input": "Which metal?", "metadata": {"locale": "en"}}))
    suite(SERVICE, load_cases(file))
