import re
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

import evalgate as g
from evalgate.graders.base import Grader
from evalgate.graders.builders import builders
from evalgate.graders.parse import as_graders, read_grader
from evalgate.schema.errors import DefinitionError

PAGE = Path(__file__).parents[2] / "docs/reference/graders.md"
DOCUMENTED = re.findall(
    r"(?m)^\| `(.+)` \| `(.+)` \|$", PAGE.read_text().partition("## As data")[2]
)


def cites(run):
    return True


def count(run):
    return 1


class Ticket(BaseModel):
    team: str


CODE = {"cites": cites, "count": count, "intent": cites, "embed": count, "Ticket": Ticket}


def load(reference):
    return CODE[reference.removeprefix("checks:")]


@pytest.mark.parametrize(
    ("data", "source"),
    [
        *DOCUMENTED,
        ("{no_error: }", "no_error()"),
        ("{no_error: true, soft: true}", "no_error().soft()"),
        ("{numeric: 0}", "numeric(0)"),
        ("{contains: 1002}", 'contains("1002")'),
        ("{contains_all: [7, a]}", 'contains_all(["7", "a"])'),
        ("{contains: {value: a, caseSensitive: true}}", 'contains("a", case_sensitive=True)'),
        ("{soft: false, contains: a}", 'contains("a")'),
        ("{latency: {max_ms: 5, severity: soft}}", "latency(5).soft()"),
        ("{equals: true}", "equals(True)"),
        ("{equals: {value: 3, unit: kg}}", 'equals({"value": 3, "unit": "kg"})'),
        ("{equals: {value: {value: 3}}}", 'equals({"value": 3})'),
        ("{equals: null, json_field: a}", 'json_field("a", equals=None)'),
        (
            "{json_schema: {schema: {type: array}, extract: true}}",
            'json_schema({"type": "array"}, extract=True)',
        ),
        (
            "{called_tool: a, args: {kind: b}, times: 1}",
            'called_tool("a", args={"kind": "b"}, times=1)',
        ),
        ("{judge: a, at_least: 5}", 'judge("a").at_least(5)'),
        ("{scored: a, at_least: 0.5}", 'scored("a", at_least=0.5)'),
        ("judges.grounded", "judges.grounded()"),
        ("{judges.faithfulness: {at_least: 1}}", "judges.faithfulness().at_least(1)"),
        ("label", "label()"),
        ("{kind: contains, value: a, soft: true}", 'contains("a").soft()'),
        ("{kind: check, fn: 'checks:cites', name: b}", 'check(cites, name="b")'),
        (
            "{metric: {name: n, fn: 'checks:count'}, atMost: 2, soft: true}",
            'metric("n", count).at_most(2).soft()',
        ),
    ],
)
def test_data_gives_the_grader_that_python_does(data, source):
    built = eval(source, {name: getattr(g, name) for name in g.__all__} | CODE)
    read = read_grader(yaml.safe_load(data), load)
    assert (read.wire, read.code) == (built.wire, built.code)


def test_every_exported_grader_has_a_short_form():
    exported = (getattr(g, name) for name in g.__all__)
    names = {e.__name__ for e in exported if isinstance(e, type) and issubclass(e, Grader)}
    names |= {f"judges.{name}" for name in vars(g.judges) if not name.startswith("_")}
    assert names <= builders().keys()
    assert len(DOCUMENTED) > 10


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("no_eror", "Did you mean 'no_error'"),
        ("contains", "needs its value"),
        ("contains:ticket", "a space after the colon"),
        ("{'contains:ticket': }", "a space after the colon"),
        ("{contians: a}", "Did you mean 'contains'"),
        ("{contains: }", "starts with #"),
        ("{contains: 1.10}", "in quotes"),
        ("{contains: [a, b]}", "contains_all or contains_any"),
        ("{contains: a, not_contains: b}", "two graders in one item"),
        ("{contains: a, sotf: true}", "Did you mean 'soft'"),
        ("{contains: a, soft: 'no'}", "True or False"),
        ("{contains: a, soft: true, severity: gate}", "drop one"),
        ("{contains: a, value: b}", "twice"),
        ("{judge: Is polite, and brief.}", "put that text in quotes"),
        ("{equals: {value: a, case_sensitve: true}}", "Did you mean 'case_sensitive'"),
        ("{no_error: false}", "delete it"),
        ("{length: 280}", "max_chars"),
        ("{type: contains, value: a}", "import promptfoo"),
        ("{metric: words}", "needs its fn"),
        ("{check: 'os:getcwd'}", "only a suite may"),
        ("{label: 'os:getcwd'}", "only a suite may"),
        ("{json_schema: 'os:getcwd'}", "only a suite may"),
    ],
)
def test_a_slip_is_named(data, message):
    with pytest.raises(DefinitionError, match=re.escape(message)):
        as_graders([yaml.safe_load(data)], "expect")
