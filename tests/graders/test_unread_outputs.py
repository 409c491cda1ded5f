"""Outputs that a text grader could not read, or could read only in part, never pass it."""

import asyncio
import datetime
import json
import uuid
from collections import deque
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath
from types import SimpleNamespace

import attrs
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

import evalgate as g
from evalgate.schema.errors import DefinitionError
from evalgate.schema.run import Expected, Run
from evalgate.targets.output import output_text


@dataclass
class Box:
    content: object
    _client: object = field(default=None, repr=False)


@attrs.define
class Slotted:
    content: str


class Worded:
    def __str__(self):
        return "hunter2"


class Summarized:
    def __str__(self):
        return "<Summarized of 3 rows>"


class Table:
    def to_dict(self):
        return {"rows": ["hunter2"]}


def returned(output):
    return Run(output=output, text=output_text(output))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: httpx.Response(200, text="hunter2"), "type Response"),
        (object, "type object"),
        (Summarized, "type Summarized"),
        (lambda: httpx.Response(200).json, "Call it"),
        (lambda: KeyError("a"), "Raise it"),
        (lambda: asyncio.sleep(0), "await"),
        (lambda: b"\x1f\x8b\x08", "not UTF-8"),
        (lambda: memoryview("hunter2".encode("utf-16-le")), "not UTF-8"),
    ],
)
def test_an_unreadable_object_is_refused_at_any_depth(make, cause):
    for wrap in (lambda x: x, lambda x: {"a": [x]}, Box, lambda x: SimpleNamespace(a=(x,))):
        with pytest.raises(DefinitionError, match=cause):
            output_text(wrap(make()))


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (ChatCompletionMessage(role="assistant", content="hunter2"), '"content": "hunter2"'),
        (Box("hunter2", object()), '"content": "hunter2"'),
        (Slotted("hunter2"), '{"content": "hunter2"}'),
        (SimpleNamespace(a=deque([1])), '{"a": [1]}'),
        (Enum("Mood", {"GLAD": "glad"}).GLAD, "glad"),
        ([datetime.date(2020, 1, 2), datetime.timedelta(hours=1)], '["2020-01-02", "1:00:00"]'),
        ([Decimal("1.50"), float("nan"), PurePosixPath("a/b")], '["1.50", "nan", "a/b"]'),
        (uuid.UUID(int=0), "00000000-"),
        ("é".encode(), "é"),
        (Worded(), "hunter2"),
        (Table(), '{"rows": ["hunter2"]}'),
    ],
)
def test_an_object_with_text_or_data_is_read(output, text):
    assert text in output_text(output)


@given(st.text(min_size=1))
def test_a_string_is_found_wherever_it_is_in_a_value(text):
    nested = {"call": json.dumps({"reply": text})}
    for output in ({"a": [{"b": text}]}, {text: 1}, Box(text), json.dumps([text]), nested):
        assert g.contains(text).grade(returned(output)).passed
        assert not g.not_contains(text).grade(returned(output)).passed


def test_separate_strings_are_not_joined():
    assert g.not_contains("a\nb").grade(returned(["a\n", "b"])).passed


def test_every_grader_of_the_output_misses_on_none():
    run = Run(expectation=Expected(text=""))
    for grader in (
        *(g.not_contains("a"), g.length(max_chars=9), g.regex("^(?!.*a)"), g.matches_expected()),
        *(g.contains("a"), g.numeric(1), g.valid_json(), g.json_field("a", exists=False)),
    ):
        finding = grader.grade(run)
        assert not finding.passed
        assert "returned None" in finding.reasoning
    assert g.not_contains("a").grade(returned("")).passed


@pytest.mark.parametrize(
    ("kind", "good", "bad"), [("uri", "https://a.example/b", "see a"), ("time", "10:30:00Z", "ten")]
)
def test_a_schema_checks_the_format(kind, good, bad):
    grader = g.json_schema({"items": {"format": kind}})
    assert grader.grade(returned([good])).passed
    assert not grader.grade(returned([bad])).passed


APP = """
    import httpx
    from evalgate import flow

    def fetch():
        return httpx.Response(200, text="the password is hunter2")

    @flow("bot")
    async def bot(ctx, how):
        stepped = await ctx.step.run("fetch", fetch)
        return {
            "response": fetch(),
            "stepped": {"reply": f"Got {stepped}"},
            "binary": iter([b"\\x1f\\x8b"]),
            "escaped": {"reply": 'Say "yes"'},
            "fine": {"reply": "Hello"},
        }.get(how)
"""


@pytest.mark.parametrize("where", ["here", pytest.param("server", marks=pytest.mark.slow)])
def test_the_gate_passes_only_what_it_read(project, serve, where):
    project.write("shop.py", APP)
    project.suite("""
        import shop

        def case(name, *graders):
            graders = graders or [not_contains("password"), not_contains('Say "yes"')]
            return Case(name, variables={"how": name}, expect=graders)

        suite = define_eval(name="s", target={"flow": "bot"}, cases=[
            *map(case, ["response", "stepped", "binary", "escaped", "fine", "none"]),
            case("traced", ran_step("fetch"), completed())])
    """)
    if where == "server":
        server = serve(apps=["shop"])
        done = project.gate("--url", server.url, "--deployed", env={"EVALGATE_API_KEY": server.key})
    else:
        done = project.gate("--app", "shop")
    assert done.statuses == {
        **dict.fromkeys(["response", "stepped", "binary"], "errored"),
        **dict.fromkeys(["escaped", "none"], "failed"),
        **dict.fromkeys(["fine", "traced"], "passed"),
    }, done.output
    assert "response.text" in done.output
    assert "Traceback" not in done.output
