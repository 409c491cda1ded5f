"""Templates give what Nunjucks gave for them, or are refused."""

import json
from pathlib import Path

import pytest

from evalgate.definitions.promptfoo.javascript import NotCarried
from evalgate.definitions.promptfoo.nunjucks import render

RECORDED = json.loads(Path(__file__).with_name("nunjucks.json").read_bytes())
VARIABLES = RECORDED["variables"] | {"whole": 2.0}


@pytest.mark.parametrize(("template", "rendered"), RECORDED["rendered"].items())
def test_a_template_gives_what_nunjucks_gives(template, rendered):
    assert render(template, VARIABLES, {"REGION": "eu"}) == rendered


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ name | shout }}", 'the filter "shout"'),
        ("{{ n | upper }}", 'the filter "upper" on this value'),
        ("{{ name.toUpperCase() }}", "the expression on line 1"),
        ("{{ not n == 3 }}", "the expression"),
        ("{{ first-name }}", "gives no number"),
        ("\n{% include 'other.txt' %}", "the tag on line 2"),
        ("{% for w in words %}{% set n = 1 %}{% endfor %}", "the tag"),
        ("{% if n === 3 %}{% endif %}", "the syntax"),
        ("{{ _conversation }}", "_conversation"),
        ("{% set a = name ~ name %}" + "{% set a = a ~ a %}" * 30, "past the limit"),
    ],
)
def test_what_would_differ_is_refused(template, cause):
    with pytest.raises(NotCarried, match=cause):
        render(template, VARIABLES, {})


def test_a_template_reaches_no_python_attribute():
    assert render("{{ name.__class__ }}{{ user.keys }}{{ env.get }}", VARIABLES, {}) == ""
