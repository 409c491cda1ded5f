"""Turns and simulated users in case files."""

import csv
import io
import json

import pytest

from evalgate import (
    Case,
    Expected,
    Turn,
    called_tool,
    contains,
    define_eval,
    load_cases,
    matches_expected,
)
from evalgate.client.cases import read_items
from evalgate.definitions.case import case_to_wire
from evalgate.definitions.casefiles import read_rows
from evalgate.definitions.casefiles.save import save_rows
from evalgate.schema.errors import DefinitionError

GRADERS = [{"kind": "contains", "value": "1002"}, {"kind": "called_tool", "name": "refund"}]
TURNS = [
    {"message": 'Refund "1002",\nplease', "expect": GRADERS},
    {"message": "Sí", "expected": {"anyOf": ["Done", "OK"]}},
]
USER = {"goal": "Cancel Q69.", "persona": "curt", "maxTurns": 3}
ROWS = [
    {"name": "scripted", "message": None, "turns": TURNS, "user": None},
    {"name": "both", "message": None, "turns": [{"message": "Hi"}], "user": USER},
    {"name": "simulated", "message": None, "turns": None, "user": {"goal": "Leave."}},
    {"name": "single", "message": "Hello", "turns": None, "user": None},
]
CASES = [
    Case(
        "scripted",
        turns=[
            Turn('Refund "1002",\nplease', expect=[contains("1002"), called_tool("refund")]),
            Turn("Sí", expected=Expected(any_of=["Done", "OK"])),
        ],
    ),
    Case("both", turns=["Hi"], user=USER),
    Case("simulated", user={"goal": "Leave."}),
    Case("single", variables={"message": "Hello"}),
]


def wires(cases):
    return [case_to_wire(case, case.expect) for case in cases]


def grid(rows):
    def cell(value):
        return json.dumps(value) if isinstance(value, list | dict) else value

    return [[*rows[0]], *([*map(cell, row.values())] for row in rows)]


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(grid(rows))
    return text.getvalue()


def as_xlsx(rows):
    import xlsxwriter

    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(grid(rows)):
            sheet.write_row(number, 0, row)
    return data.getvalue()


def as_parquet(rows):
    import pyarrow.parquet

    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data)
    return data.getvalue()


def as_yaml(rows):
    import yaml

    return yaml.safe_dump(rows)


def as_lines(rows):
    return "\n".join(map(json.dumps, rows))


WRITERS = {
    "json": json.dumps,
    "jsonl": as_lines,
    "yaml": as_yaml,
    "csv": as_csv,
    "tsv": lambda rows: as_csv(rows, "\t"),
    "xlsx": as_xlsx,
    "parquet": as_parquet,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_cases_that_python_does(load, suffix):
    write = WRITERS[suffix]
    renamed = {"turns": "Script", "user": "Customer"}
    other = [{renamed.get(key, key): value for key, value in row.items()} for row in ROWS]

    assert wires(load(suffix, write(ROWS))) == wires(CASES)
    assert wires(load(suffix, write(other), **renamed)) == wires(CASES)
    (plain,) = load(suffix, write([{"Turns": ["a, b", "no"]}]))
    assert [turn.message for turn in plain.turns] == ["a, b", "no"]
    assert plain.name.startswith("a-b-")
    assert plain.variables == {}


@pytest.mark.parametrize("suffix", ["json", "jsonl", "yaml"])
def test_saved_conversations_read_back_the_same(tmp_path, suffix):
    file = tmp_path / f"saved.{suffix}"
    save_rows(file, [], {}, wires(CASES))
    save_rows(file, list(read_rows(file)), {0: wires(CASES)[0]}, [])
    assert wires(load_cases(file)) == wires(CASES)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"turns": 3}, "holds the number 3. If it is a variable, pass turns=None"),
        ({"turns": "Hi | Yes"}, "takes a list of what the user says"),
        ({"turns": {"message": "Hi"}}, "takes a list of what the user says"),
        ({"turns": []}, "turns is empty"),
        ({"turns": ["Hi", 1002]}, "turn 2: a turn's message must be text"),
        ({"turns": ["Hi", " "]}, "turn 2: a turn's message must be text"),
        ({"turns": [{"mesage": "Hi"}]}, "Did you mean 'message'"),
        ({"turns": [{"message": "Hi", "expect": [{"kind": "contain"}]}]}, "turn 1: "),
        ({"turns": [{"role": "user", "content": "Hi"}]}, 'pass messages="turns"'),
        ({"turns": "['Hi', 'Yes']"}, "double quotes, not single ones"),
        ({"turns": "[“Hi”]"}, "left double quotation mark"),
        ({"turns": '[{"message": "a", "message": "b"}]'}, "given twice"),
        ({"turn": ["Hi", "Yes"]}, "Did you mean 'turns'"),
        ({"script": TURNS}, 'Pass turns="script"'),
        ({"turns": ["Hi"], "message": "Hello"}, "both the variable 'message'"),
        ({"user": {"goal": "Leave.", "maxTurns": 0}}, "maxTurns"),
        ({"user": {"persona": "curt", "max_turns": 2}}, "goal"),
        ({"turns": ["Hi"], "simulated_user": USER}, 'Pass user="simulated_user"'),
        ({"turns": ["Hi"], "Simulated User": "Leave."}, 'Pass user="Simulated User"'),
        ({"user": {"goal": "Leave."}, "max_turns": 3}, "Put it inside 'user'"),
        ({"user": "{'goal': 'Leave.'}"}, "double quotes, not single ones"),
    ],
)
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_bad_conversation_is_refused_with_its_line(load, suffix, row, said):
    rows = [{"name": "fine"} | dict.fromkeys(row), {"name": "bad"} | row]
    with pytest.raises(DefinitionError) as refused:
        load(suffix, WRITERS[suffix](rows))
    assert f"cases.{suffix}:{3 if suffix == 'csv' else 2}: " in str(refused.value)
    assert said in str(refused.value)


def test_a_misspelt_goal_does_not_make_the_user_a_variable(load):
    with pytest.raises(DefinitionError, match="goal"):
        load("jsonl", as_lines([{"turns": ["Hi"], "user": {"gaol": "Leave.", "persona": "curt"}}]))


def test_a_simulated_user_under_another_name_can_be_named_or_listed(load):
    text = as_lines([{"turns": ["Hi"], "simulator": "Leave."}])
    assert load("jsonl", text, user="simulator")[0].user.goal == "Leave."
    assert load("jsonl", text, variables={"s": "simulator"})[0].variables == {"s": "Leave."}


def test_a_turns_expected_value_is_not_left_to_the_suites_grader(load):
    def define(first, **case):
        row = {"turns": [first, {"message": "b", "expected": "b"}], **case}
        cases = load("jsonl", as_lines([row]))
        return define_eval(
            target=lambda message: message, name="echo", cases=cases, graders=[matches_expected()]
        )

    first = {"message": "a", "expected": "never said"}
    for case in ({}, {"expected": "b"}):
        with pytest.raises(DefinitionError, match="turn 1 has an expected value and no grader"):
            define(first, **case)
    assert len(define(first | {"expect": [{"kind": "matches_expected"}]}, expected="b").cases) == 1


def test_graded_turns_among_the_variables_are_refused(load):
    with pytest.raises(DefinitionError, match="'turns' is inside 'variables'"):
        load("jsonl", as_lines([{"input": {"variables": {"turns": TURNS}}}]))


def test_columns_that_only_share_the_names_stay_variables(load):
    table = "name,q,turns,user\na,Hi,3,u-17\n"
    assert load("csv", table, turns=None)[0].variables == {"q": "Hi", "turns": "3", "user": "u-17"}
    assert load("csv", table, variables={"n": "turns"})[0].variables == {"n": "3"}
    assert load("csv", table, variables={"q": "q"})[0].turns == ()
    (case,) = load("jsonl", as_lines([{"turns": ["Hi"], "user": {"id": 7, "persona": "new"}}]))
    assert (case.variables, case.user) == ({"user": {"id": 7, "persona": "new"}}, None)
    history = [{"role": "user", "content": "Hi"}]
    assert load("jsonl", as_lines([{"turns": history}]), messages="turns")[0].messages == history


def test_text_in_a_named_user_column_is_the_goal(load):
    (case,) = load("csv", "user\nCancel my booking.\n", user="user")
    assert (case.user.goal, case.variables) == ("Cancel my booking.", {})
    for argument in ("turns", "user"):
        with pytest.raises(DefinitionError, match=f"{argument}= names the column 'script'"):
            load("csv", "q\nHi\n", **{argument: "script"})


@pytest.mark.parametrize("row", [{"turns": ["Hi"]}, {"input": {"user": {"goal": "Leave."}}}])
def test_a_dataset_takes_no_conversation(tmp_path, row):
    (file := tmp_path / "items.jsonl").write_text(json.dumps(row))
    with pytest.raises(DefinitionError, match=r"items.jsonl:1: .* conversation would not be held"):
        read_items(file)
