import csv
import io
import re

import openpyxl
import pytest

from evalgate import DefinitionError
from evalgate.client.cases import read_items


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def typed(case):
    return ", ".join(map(repr, case.expect))


@pytest.mark.parametrize(
    ("header", "cell", "grader"),
    [
        ("expect:contains", " 1.10 ", 'contains("1.10")'),
        ("Expect: Not Contains 2", "no", 'not_contains("no")'),
        ("expect:equals", '{"value": 3}', 'equals("{\\"value\\": 3}")'),
        ("expect:judge", "Is polite, and brief.", 'judge("Is polite, and brief.")'),
        ("expect:judge", '{"criteria": "a", "soft": true}', 'judge("a").soft()'),
        ("expect:contains_any", "a, b c,", 'contains_any(["a", "b c"])'),
        ("expect:contains-all", "$1,250\nb", 'contains_all(["$1,250", "b"])'),
        ("expect:tool_order", '["a", "b"]', 'tool_order(["a", "b"])'),
        ("expect:latency", "3000", "latency(3000)"),
        ("expect:numeric", "0", "numeric(0)"),
        ("expect:numeric", "yes", "numeric()"),
        ("expect:valid_json", "TRUE", "valid_json()"),
        ("expect:valid_json", "no", ""),
        ("expect:contains", " ", ""),
        ("expect:judge", "N/A", ""),
        ("expect:equals", "N/A", 'equals("N/A")'),
        ("expect:judges.grounded", "x", "judges.grounded()"),
        ("expect:length", '{"max_chars": 9}', "length(max_chars=9)"),
        ("expect:json_schema", '{"type": "array"}', 'json_schema({"type": "array"})'),
        ("expect", '[{"contains": "a"}, "no_error"]', 'contains("a"), no_error()'),
        ("expect", "no_error", "no_error()"),
    ],
)
def test_a_cell_adds_its_grader_and_is_no_variable(load, header, cell, grader):
    text = table(["message", header], ["Hi", cell])
    for options in ({}, {"variables": {"message": "message"}}):
        (case,) = load("csv", text, **options)
        assert (typed(case), case.variables) == (grader, {"message": "Hi"})


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("expect:contians", "", "Did you mean 'contains'"),
        ("expected:contains", "a", "Did you mean 'expect:contains'"),
        ("expect judge", "a", "Did you mean 'expect:judge'"),
        ("expect", "finance", "rename it 'expect:contains'"),
        ("expect:latency", "3,000", "a plain number"),
        ("expect:contains_any", "$1,250, refund", "a line of its own"),
        ("expect:contains_any", "a; b", "a line of its own"),
        ("expect:judge", "yes", "it takes the criteria"),
        ("expect:no_error", "maybe", "yes, no"),
        ("expect:regex", "(", "'expect:regex': regex(): invalid pattern"),
        ("expect:check", "os:getcwd", "only a suite may"),
    ],
)
def test_a_slip_is_named_with_its_line(load, header, cell, message):
    with pytest.raises(DefinitionError, match=rf"cases.csv:2: .*{re.escape(message)}"):
        load("csv", table(["message", header], ["Hi", cell]))


def test_a_workbook_with_a_title_reads_as_the_table_does(load):
    rows = [["message", "expect:contains", "expect:no_error"], ["Hi", 1002, True], ["Hi", 7, None]]
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["Our cases"], *rows):
        book.active.append(row)
    book.save(saved)
    cases = load("xlsx", saved.getvalue())
    assert [*map(typed, cases)] == ['contains("1002"), no_error()', 'contains("7")']
    swapped = load("csv", table(*(row[::-1] for row in rows)))
    assert [case.name for case in cases] == [case.name for case in swapped]
    assert [*map(typed, cases)] == [*map(typed, swapped)]


def test_columns_that_only_resemble_graders_stay_variables(load):
    (case,) = load("csv", "expected_label,expected cost,note:length\na,b,c\n")
    assert (len(case.variables), case.expect) == (3, ())


@pytest.mark.parametrize(
    "row",
    [
        "{message: Hi, checks: [{contains: a}]}",
        "{message: Hi, expect: , contains: a}",
        "{input: {variables: {expect: [no_error]}}}",
        "{vars: {'expect:contains': a}}",
    ],
)
def test_a_short_form_that_would_never_run_is_refused(load, row):
    with pytest.raises(DefinitionError, match=r"never|would be a variable"):
        load("yaml", f"- {row}")


def test_a_dataset_refuses_the_graders_that_it_has_no_place_for(tmp_path):
    (file := tmp_path / "items.csv").write_text("message,expect:contains\nHi,Hello\n")
    with pytest.raises(DefinitionError, match="would never run"):
        read_items(file)
