import datetime
import socket

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalgate as g
from evalgate.schema.errors import DefinitionError, GraderError
from evalgate.schema.jsonpath import format_path, parse_path
from evalgate.schema.run import Run


class Line(pydantic.BaseModel):
    due: datetime.date


class Invoice(pydantic.BaseModel):
    lines: list[Line]


@pytest.mark.parametrize(
    ("grader", "text", "reason"),
    [
        (g.valid_json(), " null ", ""),
        (g.valid_json(), "[" * 100 + "]" * 100, ""),
        (g.valid_json(), "[" * 101 + "]" * 101, "100 levels"),
        (g.valid_json(), "[" * 50_000 + "]" * 50_000, "100 levels"),
        (g.valid_json(), "[NaN]", "NaN is not"),
        (g.valid_json(), "1" * 5000, "too long"),
        (g.valid_json(), "", "empty"),
        (g.valid_json(), "```json\n{}\n```", "code fence"),
        (g.valid_json(), "{} and more", "line 1, column 4"),
        (g.json_field("a.b[0].c", equals=1), '{"a": {"b": [{"c": 1.0}]}}', ""),
        (g.json_field("$.a.0"), '{"a": [null]}', ""),
        (g.json_field("[-1]['a.b']", equals=None), '[{"a.b": null}]', ""),
        (g.json_field("a", equals=None), '{"a": 0}', "a to be null, but it is 0"),
        (g.json_field("a", equals=None), '{"b": 0}', 'only the keys ["b"]'),
        (g.json_field("a", equals=True), '{"a": 1}', "a to be true"),
        (g.json_field("a[0]"), '{"a": "text"}', 'a is "text"'),
        (g.json_field("a[1]"), '{"a": [1]}', "a list of 1 item"),
        (g.json_field("a", exists=False), "{}", ""),
        (g.json_field("a", exists=False), "prose", "expected JSON"),
        (g.json_field("a", exists=False), '{"a": null}', "expected no a"),
        (g.json_schema(Invoice), '{"lines": [{"due": "2026-01-31"}]}', ""),
        (g.json_schema(Invoice), '{"lines": [{"due": "soon"}]}', "at lines[0].due"),
        (g.json_schema(Invoice), "{}", "'lines' is a required"),
        (g.json_schema({"pattern": r"^\p{L}+$"}), '"né"', ""),
        (g.json_schema({"pattern": "^a"}), '"b"', "does not match"),
        (g.json_schema({"const": {"$ref": "data"}}), '{"$ref": "data"}', ""),
        (
            g.json_schema(
                {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "null"}]}
            ),
            "[1]",
            "at [0]",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_json_graders(grader, text, reason):
    finding = grader.grade(Run(output=text, text=text))
    assert finding.passed == (not reason)
    assert reason in finding.reasoning


def test_a_remote_reference_is_refused_without_connecting():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.json"
        with pytest.raises(DefinitionError, match="nothing is fetched"):
            g.json_schema({"properties": {"a": {"$ref": url}}})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"name": "string", "age": "integer"}, "any JSON would fit"),
        ({"name": "order", "schema": {"type": "object"}}, "any JSON would fit"),
        ({"type": "object", "require": ["a"]}, 'Did you mean "required"'),
        ({"properties": {"a": {"items": {"min_length": 2}}}}, 'Did you mean "minLength"'),
    ],
)
def test_a_schema_that_would_check_less_than_it_says_is_refused(schema, message):
    with pytest.raises(DefinitionError, match=message):
        g.json_schema(schema)


def test_a_schema_may_carry_notes_and_fields_named_like_keywords():
    field = {"type": "array", "minContains": 0, "example": [], "nullable": True, "x-type": "a"}
    schema = {"title": "Order", "properties": {"require": field, "item": {"const": {"typo": 1}}}}
    assert g.json_schema(schema).grade(Run(text='{"require": []}')).passed
    assert not g.json_schema(schema).grade(Run(text='{"require": 1}')).passed


def test_a_schema_that_is_only_a_loop_is_a_grader_error():
    with pytest.raises(GraderError, match="too deep"):
        g.json_schema({"$ref": "#"}).grade(Run(text="1"))


@given(st.lists(st.text() | st.integers(-(10**9), 10**9)).map(tuple))
def test_a_formatted_path_parses_back(path):
    assert parse_path(format_path(path)) == path


@given(st.text("a.[]'\"\\0-$*u", max_size=10))
def test_any_text_is_a_path_or_is_refused(text):
    try:
        path = parse_path(text)
    except DefinitionError as error:
        refusal = str(error)
    else:
        assert parse_path(format_path(path)) == path
        return
    assert "invalid path" in refusal
