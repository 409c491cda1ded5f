import functools
import json
import re

import pytest

import evalgate as g
from evalgate.graders.parse import as_graders, grader_from_wire
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import canonical
from evalgate.schema.secrets import learn_secrets

TYPED = [
    'contains("é", case_sensitive=True)',
    'not_contains("a")',
    'equals({"a": 1}, case_sensitive=True)',
    'starts_with("a")',
    'contains_any(["a", "b"])',
    'contains_all(["a"], case_sensitive=True)',
    'not_regex("a+", "i")',
    "matches_expected()",
    'regex("a+", "im")',
    "numeric(0, tolerance=0.5)",
    "valid_json()",
    'json_field("a", equals=None)',
    'json_field("a", exists=False)',
    'json_schema({"type": "object"})',
    "length(min_chars=1, max_chars=2)",
    "latency(3000)",
    "no_error()",
    'called_tool("a", args={"b": [True]}, times=0)',
    'not_called_tool("a")',
    "used_no_tools()",
    "max_tool_calls(0)",
    'tool_order(["a", "b"])',
    'tool_calls([{"name": "a", "args": {}}], ordered=True, allow_extra=True)',
    'ran_step("a")',
    'step_order(["a"])',
    "completed()",
    "max_tokens(9)",
    "check(bool)",
    'contains("a", exact=True)',
    'regex("a+", javascript=True)',
    'contains_json({"type": "object"}, lenient=True)',
    "negate(check(bool))",
    'weighted([contains("a"), negate(latency(5))], at_least=0.5, weights=[2, 1])',
]


def build(source):
    return eval(source, {name: getattr(g, name) for name in g.__all__})


@pytest.mark.parametrize("source", TYPED)
def test_a_grader_survives_the_wire_and_reads_as_typed(source):
    grader = build(source)
    assert "severity" not in grader.wire
    soft = grader_from_wire(json.loads(canonical(grader.soft().wire)))
    assert soft.wire == grader.wire | {"severity": "soft"}
    assert soft.gate().wire == grader.wire
    assert (grader.label, grader.severity, repr(soft)) == (source, "gate", f"{source}.soft()")


def test_wire_keys_are_camel_case():
    assert g.length(max_chars=2).wire == {"kind": "length", "maxChars": 2}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (g.contains("a"), g.contains("a", case_sensitive=False)),
        (g.numeric(), g.numeric(None, tolerance=0.0)),
        (g.latency(5), g.latency(5.0)),
        (g.regex("a", "im"), g.regex("a", "mi")),
        (g.json_field("a"), g.json_field("a", exists=True)),
        (g.tool_order(["a"]), g.tool_order(("a",))),
        (g.check(bool), g.check(functools.partial(bool))),
    ],
)
def test_spelling_does_not_change_the_wire(one, other):
    assert canonical(one.wire) == canonical(other.wire)


def test_a_label_is_masked_before_it_is_cut(monkeypatch):
    monkeypatch.setenv("LABEL_API_KEY", "sk-label-0123456789")
    learn_secrets()
    assert "sk-" not in g.contains("a" * 188 + "sk-label-0123456789").label


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('contains("")', "not empty"),
        ("contains(42)", "must be text"),
        ('contains("a", casesensitive=True)', "Did you mean 'case_sensitive'"),
        ('contains("a", case_sensitive="no")', "True or False"),
        ('contains_any("ab")', "must be a list"),
        ("contains_all([])", "nothing is looked for"),
        ('contains_any(["a", ""])', "values[1] must be text"),
        ("equals(None)", "than null"),
        ('not_regex("(")', "invalid pattern"),
        ('regex("(")', "invalid pattern"),
        ('regex("((a{999}){999}){999}")', "limit of 100,000"),
        ('regex("a", 2)', '"imsx"'),
        ('numeric(float("nan"))', "finite"),
        ("numeric(tolerance=-1)", "0 or more"),
        ("length()", "any output would pass"),
        ("length(min_chars=0)", "any output would pass"),
        ("length(min_chars=2, max_chars=1)", "no output could pass"),
        ("max_tool_calls(True)", "an int"),
        ("max_tool_calls(1.5)", "whole number"),
        ("tool_order([])", "any run would pass"),
        ('tool_order("ab")', "must be a list"),
        ('tool_calls(["a"])', "calls[0]: a call is a dict"),
        ('tool_calls([{"name": "a", "arg": {}}])', "Did you mean 'args'"),
        ('called_tool("a", args={"b": {1}})', "not JSON"),
        ('json_field("a..b")', "invalid path"),
        ('json_field("a[*]", exists=False)', "no wildcard"),
        ('json_field("a", equals=1, exists=False)', "drop one"),
        ('json_schema({"type": "text"})', "invalid schema: at type"),
        ('json_schema({"pattern": "("})', "invalid schema"),
        ('json_schema({"$ref": "#/$defs/absent"})', "not in this schema"),
        ("json_schema(dict)", "pydantic model"),
        ("check(None)", "must be a function"),
        ("check(lambda output, expected: True)", "one argument"),
    ],
)
def test_senseless_graders_are_refused(source, message):
    with pytest.raises(DefinitionError, match=re.escape(message)):
        build(source)


@pytest.mark.parametrize(
    ("items", "message", "path"),
    [
        ([g.no_error], "write no_error()", "expect[0]"),
        ([g.no_error().soft], "write no_error().soft()", "expect[0]"),
        ([g.no_error(), len], "write check(len)", "expect[1]"),
        ("refund", "must be a list", "expect"),
        ([g.no_error()] * 201, "limit of 200", "expect"),
        ([{}], "needs a kind", "expect[0].kind"),
        ([{"kind": "contain"}], "Did you mean 'contains'", "expect[0].kind"),
        ([{"kind": "contains"}], "needs the key 'value'", "expect[0].value"),
        ([{"kind": "latency", "max_mss": 1}], "Did you mean 'maxMs'", "expect[0].max_mss"),
        ([{"kind": "latency", "maxMs": "1"}], "an int", "expect[0].maxMs"),
        ([{"kind": "no_error", "severity": "warn"}], '"soft"', "expect[0].severity"),
        ([{"kind": "code", "name": "a", "fn": "b"}], "unknown key", "expect[0].fn"),
    ],
)
def test_a_faulty_list_is_refused_with_its_path(items, message, path):
    with pytest.raises(DefinitionError, match=re.escape(message)) as caught:
        as_graders(items, "expect")
    assert caught.value.path == path


def test_one_grader_stands_for_a_list_of_one():
    grader = g.no_error()
    assert as_graders(grader, "expect") == (grader,)
