"""Case files in other tools' shapes are read as their authors meant, or refused by name."""

import json

import pytest

from evalgate import Expected, contains, latency, matches_expected
from evalgate.schema.errors import DefinitionError
from evalgate.schema.run import Run

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a metal."}]
CHECK = [{"kind": "contains", "value": "x"}]


def passes(case, output):
    run = Run(case.name, case.variables, case.messages, case.expected)
    run.output = run.text = output
    assert case.expect
    return all(grader.grade(run).passed for grader in case.expect)


def wires(graders):
    return [grader.wire for grader in graders]


def asserting(kind, value=None, **more):
    return {"vars": {"q": "x"}, "assert": [{"type": kind, "value": value, **more}]}


@pytest.mark.parametrize(
    ("cell", "good", "bad"),
    [
        ("Oslo", "Oslo", "oslo"),
        ("note: Oslo", "note: Oslo", "Oslo"),
        ("equals: Oslo", "Oslo", "In Oslo"),
        ("not-equals:Oslo", "In Oslo", "Oslo"),
        ("contains:Oslo", "In Oslo", "in oslo"),
        ("contains:{{country}}", "In Norway", "In {{country}}"),
        ("icontains:Oslo", "in oslo", "Bergen"),
        ("not-contains:Oslo", "oslo", "Oslo"),
        ("not-icontains:Oslo", "Bergen", "oslo"),
        ("contains-all:a, b", "b a", "a"),
        ("contains-any:a.,b", "b", "ax B"),
        ("icontains-any:a,b", "B", "c"),
        ("not-contains-any:a,b", "c", "b"),
        ("not-contains-all:a,b", "b", "b\na"),
        ("starts-with:Os", "Oslo", "In Oslo"),
        ("not-starts-with:Os", "In Oslo", "Oslo"),
        (r"regex:\d{4}", "in 1814", "in 18"),
        (r"not-regex:\d{4}", "in 18", "in\n1814"),
        ("is-json", "{}", "{"),
    ],
)
def test_a_promptfoo_cell_checks_what_it_says(load, cell, good, bad):
    (case,) = load("csv", f'country,__expected\nNorway,"{cell}"\n')
    assert case.variables == {"country": "Norway"}
    assert (passes(case, good), passes(case, bad)) == (True, False)


def test_promptfoo_columns(load):
    header = "q,__expected1,__expected2,__description,__metadata:topic[],__metric,__threshold\n"
    first, second = load("csv", header + 'a,contains:x,latency(50),Same,"b,c",m,\nd,y,,Same,,,\n')
    assert wires(first.expect) == wires([contains("x", case_sensitive=True), latency(50)])
    assert (first.name, first.variables, first.tags) == ("Same", {"q": "a"}, ("topic:b", "topic:c"))
    assert (second.name, second.expected) == ("Same-2", Expected(text="y"))


def test_a_promptfoo_test(load):
    text = """
- description: Greets by name
  vars: {name: Ada, reply: Hello}
  metadata: {area: tone}
  assert: [{type: equals, value: Hello Ada, metric: exact}]
"""
    (case,) = load("yaml", text)
    assert (case.name, case.tags) == ("Greets by name", ("area:tone",))
    assert case.variables == {"name": "Ada", "reply": "Hello"}
    assert (passes(case, "Hello Ada"), passes(case, "Hello")) == (True, False)
    (case,) = load("yaml", text, variables={"message": "name"}, expected="reply")
    assert (case.variables, case.expected) == ({"message": "Ada"}, Expected(text="Hello"))
    assert (passes(case, "Hello Ada"), passes(case, "Hello")) == (True, False)


@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_a_pydantic_evals_dataset(load, suffix):
    own = [{"Contains": {"value": "n", "case_sensitive": False}}, {"MaxDuration": 2}]
    rows = [
        {"name": "a", "inputs": {"q": "x"}, "expected_output": "Tin", "metadata": {"level": 1}},
        {"name": None, "inputs": "y", "expected_output": None, "evaluators": own},
    ]
    dataset = {"name": None, "cases": rows, "evaluators": ["EqualsExpected"]}
    first, second = load(suffix, json.dumps(dataset))
    assert (first.variables, first.expected) == ({"q": "x"}, Expected(text="Tin"))
    assert wires(first.expect) == wires([matches_expected(case_sensitive=True)])
    assert second.variables == {"inputs": "y"}
    assert wires(second.expect) == wires([contains("n"), latency(2000)])


@pytest.mark.parametrize("column", ["ideal", "target"])
@pytest.mark.parametrize(
    "options", [{}, {"messages": "input"}, {"variables": {"messages": "input"}}]
)
def test_an_input_of_messages_is_the_conversation(load, column, options):
    rows = [
        {"id": 1, "input": CHAT, column: ["tin", "iron"]},
        {"id": 2, "input": "Name a gas.", column: "neon"},
    ]
    first, second = load("json", json.dumps(rows), **options)
    assert (first.name, first.variables, first.messages) == ("1", {}, CHAT)
    assert first.expected == Expected(any_of=["tin", "iron"])
    assert second.messages == [{"role": "user", "content": "Name a gas."}]
    assert second.expected == Expected(text="neon")


def test_a_table_holds_a_conversation_as_json(load):
    cell = json.dumps(CHAT).replace('"', '""')
    (case,) = load("csv", f'name,Chat\na,"{cell}"\n', messages="chat")
    assert (case.variables, case.messages) == ({}, CHAT)


def test_only_a_table_has_blank_cells(load):
    assert load("jsonl", '{"q": "x", "expected": ""}')[0].expected == Expected(text="")
    assert load("csv", "q,expected\nx,\n")[0].expected is None


@pytest.mark.parametrize(
    ("row", "named"),
    [
        (asserting("javascript", "true"), "'javascript'.*never code"),
        (asserting("llm-rubric", "Is kind"), "'llm-rubric'.*kind: ai"),
        (asserting("similar", "x", threshold=0.8), "'similar'"),
        (asserting("contains", "x", transform="output.a"), "'transform'"),
        (asserting("contains", "x", weight=0), "'weight'"),
        (asserting("contains", "{{ q | upper }}"), "template"),
        (asserting("equals", "file://a.txt"), "no other file"),
        (asserting("contains", "x") | {"threshold": 0.5}, "'threshold'"),
        (asserting("contains", "x") | {"options": {"transform": "a"}}, "'options'"),
        ({"vars": {"q": ["a", "b"]}}, "a test for each"),
        ({"vars": "file://a.yaml"}, "'vars'"),
        ({"vars": {"assert": [{"type": "is-json"}]}}, "'assert' is inside 'vars'"),
        ({"q": "x", "__expected": "similar(0.8):x"}, "'__expected'.*'similar'"),
        ({"q": "x", "__expected": "python: 1"}, "never code"),
        ({"q": "x", "__expected": "contains-any:a\nb"}, "on one line"),
        ({"q": "x", "__prefix": "Hi"}, "'__prefix'"),
        ({"q": "x", "_expected": "y"}, "'_expected'"),
        ({"q": "x", "assert": "contains x"}, "'assert'.*'expect'"),
        ({"q": "x", "evaluators": ["EqualsExpected"]}, "'evaluators'"),
        ({"inputs": "x", "evaluators": [{"LLMJudge": "Is kind"}]}, "'LLMJudge'"),
        ({"inputs": "x", "evaluators": [{"Contains": {"value": [1]}}]}, "'Contains'"),
        ({"inputs": {"q": "x", "expect": CHECK}}, "'expect' is inside 'inputs'"),
        ({"input": {"variables": {"expect": CHECK}}}, "'expect' is inside 'variables'"),
        ({"input": "x", "target": "y", "sandbox": "docker"}, "'sandbox'"),
    ],
)
def test_what_has_no_equivalent_is_refused_by_name(load, row, named):
    with pytest.raises(DefinitionError, match=f":1: .*{named}"):
        load("jsonl", json.dumps(row))


@pytest.mark.parametrize(
    ("whole", "named"),
    [
        ({"prompts": ["a"], "tests": [{"vars": {}}]}, "promptfoo configuration"),
        ({"cases": [{"q": "x"}], "assert": CHECK}, "assert"),
        ({"cases": [{"q": "x"}], "report_evaluators": ["A"]}, "report_evaluators"),
        ({"cases": [{"inputs": "x"}], "evaluators": [{"IsInstance": "str"}]}, "IsInstance"),
    ],
)
def test_checks_beside_the_cases_are_not_dropped(load, whole, named):
    with pytest.raises(DefinitionError, match=named):
        load("yaml", json.dumps(whole))


def test_ordinary_rows_keep_their_variables(load):
    row = {"inputs": "a", "description": "b", "threshold": 1, "options": ["c"], "target": "fr"}
    assert load("jsonl", json.dumps(row))[0].variables == row
    row = {"assert": [{"type": "a"}]}
    assert load("jsonl", json.dumps(row), variables={"assert": "assert"})[0].variables == row
