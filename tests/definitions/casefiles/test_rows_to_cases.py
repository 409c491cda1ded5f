import json
import re
import runpy

import pytest

from evalgate import Expected, contains, load_cases, no_error
from evalgate.schema.errors import DefinitionError
from evalgate.schema.secrets import learn_secrets

HI = [{"role": "user", "content": "Hi there"}]
CONTAINS = [{"kind": "contains", "value": "x"}]


def test_a_relative_path_starts_at_the_calling_file(project):
    data = project.write("evals/data/cases.csv", "name,q\na,1\n")
    script = project.suite('cases = load_cases("data/cases.csv")', "evals/a_eval.py")
    (case,) = runpy.run_path(str(script))["cases"]
    assert case.source == (str(data.resolve()), 2)


def test_a_missing_file_suggests_its_neighbour(project):
    data = project.write("cases.csv", "name,q\na,1\n")
    with pytest.raises(DefinitionError, match=r"no such file\. Did you mean 'cases\.csv'"):
        load_cases(data.with_name("case.csv"))


def test_columns_can_be_chosen(load):
    (case,) = load(
        "csv",
        'ID,Ticket Text,Answer,Owner,Tags\n7,Help,Yes,ops,"a, b,"\n',
        name="id",
        expected="answer",
        variables={"message": "Ticket Text"},
    )
    assert (case.name, case.variables) == ("7", {"message": "Help"})
    assert (case.expected, case.tags) == (Expected(text="Yes"), ("a", "b"))


def test_ordinary_columns_are_variables(load):
    keys = ["input", "context", "expected_tool", "message", "messages", "expert", "unexpected"]
    row = dict.fromkeys(keys, "x")
    assert load("jsonl", json.dumps(row))[0].variables == row


def test_the_name_column_can_be_a_variable(load):
    cases = load("csv", "name\nAda\nAda\n", name=None)
    assert [case.variables for case in cases] == [{"name": "Ada"}] * 2


def test_flat_and_wire_rows_carry_graders_and_messages(load):
    shared = {"expect": CONTAINS, "tags": ["t"]}
    rows = [
        {"name": 1, "q": 2, "messages": HI, "expected": 0, **shared},
        {"name": 2, "input": {"variables": {"q": 2}, "messages": HI}, "expected": {"json": 0}}
        | shared,
    ]
    cases = load("json", json.dumps(rows), expect=[no_error()])
    assert [case.name for case in cases] == ["1", "2"]
    for case in cases:
        assert (case.variables, case.messages, case.tags) == ({"q": 2}, HI, ("t",))
        assert case.expected == Expected(json=0)
        assert repr(list(case.expect)) == repr([no_error(), contains("x")])


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"expects": CONTAINS}, {}, ":1: .*Did you mean 'expect'"),
        ({"q": 1, "expects": CONTAINS}, {"variables": {"q": "q"}}, "Did you mean 'expect'"),
        ({"input": {}, "expects": CONTAINS}, {}, ":1: .*Did you mean 'expect'"),
        ({"graders": CONTAINS}, {}, "Did you mean 'expect'"),
        ({"expcted": "x"}, {}, "Did you mean 'expected'"),
        ({"expect": "x"}, {}, "Did you mean 'expected'"),
        ({"mesages": HI}, {}, "Did you mean 'messages'"),
        ({"variables": {"q": 1}}, {}, "belongs inside"),
        ({"expect": [{"kind": "contain", "value": "x"}]}, {}, ":1: .*contains"),
        ({"answer": 1}, {"expected": "anwser"}, "expected= .*Did you mean 'answer'"),
        ({"title": 1}, {"name": "titel"}, "name= .*Did you mean 'title'"),
        ({"Text": 1}, {"variables": {"q": "Txt"}}, "variables= .*Did you mean 'Text'"),
        ({"q": 1}, {"variables": ["q"]}, "must map variables to columns"),
        ({"q": 1}, {"expects": []}, "Did you mean 'expect'"),
        ({"name": ["a"]}, {}, "a name must be text"),
    ],
)
def test_a_slip_is_refused_with_its_remedy(load, row, options, message):
    with pytest.raises(DefinitionError, match=message):
        load("jsonl", json.dumps(row), **options)


def test_a_repeated_name_gives_both_lines(load):
    with pytest.raises(DefinitionError, match=r'csv:3: .*"a".*line 2'):
        load("csv", "name,q\na,1\na,2\n")


def test_names_come_from_content(load):
    before = [case.name for case in load("csv", "q,n\nWhere's my order?,1\n???,2\n")]
    after = load("csv", "n,q\n0,New\n2,???\n1,Where's my order?\n2,???\n")
    assert re.fullmatch(r"wheres-my-order-[0-9a-f]{8}", before[0])
    assert [case.name for case in after[1:]] == [before[1], before[0], f"{before[1]}-2"]


def test_a_name_holds_no_secret(load, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "Swordfishery")
    learn_secrets()
    (case,) = load("csv", "q\nUse Swordfishery or sk-abc123 today\n")
    assert case.name.startswith("use-or-today-")
