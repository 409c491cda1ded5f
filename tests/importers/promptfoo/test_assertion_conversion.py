import json

import pytest
import yaml

from evalgate.definitions.casefiles.promptfoo import assertion_from_cell
from evalgate.importers.promptfoo.conversion import import_config


def expect_of(folder, test):
    config = {"prompts": ["Hi"], "providers": ["echo"], "tests": [yaml.safe_load(test)]}
    (folder / "promptfooconfig.yaml").write_text(json.dumps(config))
    import_config(folder / "promptfooconfig.yaml", folder / "out")
    (suite,) = (folder / "out").glob("*.eval.yaml")
    written = yaml.safe_load(suite.read_bytes())
    return [*written.get("graders", ()), *written["cases"][0].get("expect", ())]


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ("assert: [{type: javascript, value: 'true', weight: 0}]", "write it in Python"),
        ("assert: [{type: not-bleu, value: a}]", "no grader does this"),
        ("assert: [{type: contains, value: a, transform: output.trim()}]", "transform"),
        ("{options: {transform: output.trim()}, assert: [{type: is-json}]}", "options.transform"),
        ("{assertScoringFunction: 'file://s.js', assert: [{type: is-json}]}", "ScoringFunction"),
        ("assert: [{type: contains, valeu: a}]", "not text or a number"),
        ("assert: [{type: contains, value: a, normalizeUnicode: true}]", "normalizeUnicode"),
        ("assert: [{type: not-contains, value: ''}]", "not empty"),
        ("assert: [{type: contains-any, value: '\"a, b'}]", "not closed"),
        ("assert: [{type: not-regex, value: '(?i)a'}]", "JavaScript does not take"),
        ("assert: [{type: is-json, value: {format: hostname}}]", "hostname"),
        ("assert: [{type: latency}]", "not a number"),
        ("assert: [{type: llm-rubric, value: a, threshold: 0.8}]", "passes or fails"),
        ("assert: [{type: llm-rubric, value: a, rubricPrompt: b}]", "rubricPrompt"),
        ("assert: [{type: context-faithfulness}]", "'query' and 'context'"),
        ("assert: [{type: python, value: 'a b'}]", "not valid Python"),
        ("assert: [{type: python, value: \"context['logProbs']\"}]", "logProbs"),
        ("assert: [{type: python, value: 'file://absent.py'}]", "no such file"),
        ("{threshold: 0.5, assert: [{type: is-json}, {type: ruby, value: a}]}", "threshold of 0.5"),
        ("{threshold: 0.5, assert: [{type: llm-rubric, value: a}]}", "passes or fails"),
        ("{threshold: 2, assert: [{type: is-json}]}", "no score can reach"),
        ("assert: [{type: assert-set, assert: [], config: {a: 1}}]", "config"),
    ],
)
def test_what_has_no_exact_equivalent_can_never_pass(tmp_path, test, cause):
    (grader,) = expect_of(tmp_path, test)
    assert list(grader) == ["not_imported"]
    assert cause in grader["not_imported"]


def test_python_is_not_run_by_the_import(tmp_path):
    (tmp_path / "check.py").write_text("open(__file__ + '.ran', 'w')")
    (grader,) = expect_of(tmp_path, "assert: [{type: python, value: 'file://check.py'}]")
    assert list(grader) == ["check"]
    assert not (tmp_path / "check.py.ran").exists()


@pytest.mark.parametrize(
    ("cell", "assertion"),
    [
        ("grade: Is kind", {"type": "llm-rubric", "value": "Is kind"}),
        ("fn: output", {"type": "javascript", "value": "output"}),
        ("file://a.py:check", {"type": "python", "value": "file://a.py:check"}),
        ("file://a.txt", {"type": "equals", "value": "file://a.txt"}),
        ("similar:cosine(0.6): a", {"type": "similar", "value": "a", "threshold": 0.6}),
        ("not-similar:dot(2): a", {"type": "not-similar:dot"}),
        ("answer-relevance", {"type": "answer-relevance", "threshold": 0.75}),
    ],
)
def test_a_cell_is_read_with_promptfoos_defaults(cell, assertion):
    assert assertion_from_cell(cell) == assertion
