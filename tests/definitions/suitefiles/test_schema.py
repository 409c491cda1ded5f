import json
import re
import textwrap

import pytest
from jsonschema import Draft7Validator
from support.project import REPO

from evalgate import DefinitionError, load_suites
from evalgate.cli.init import init
from evalgate.definitions.suitefiles.document import SuiteParser
from evalgate.definitions.suitefiles.schema import suite_schema

SUITE = {
    "target": "{command: [cat]}",
    "graders": "[no_error]",
    "cases": "[{name: a, message: Hi, expected: Hi}]",
}


def documents(text):
    return [node.value for node in SuiteParser(text).documents()]


def written(change):
    key, _, value = change.partition(": ")
    return "".join(f"{k}: {v}\n" for k, v in (SUITE | {key: value}).items())


@pytest.mark.slow
def test_the_command_prints_a_valid_schema(project):
    printed = json.loads(project.cli("schema").stdout)
    assert printed == suite_schema()
    assert "caseSensitive" in json.dumps(printed["definitions"]["grader"])


@pytest.mark.slow
def test_it_is_a_draft_7_schema():
    Draft7Validator.check_schema(suite_schema())


def test_it_accepts_the_suites_in_the_tests_the_docs_and_the_starter(tmp_path, validator):
    init(tmp_path, yaml=True)
    files = [*REPO.glob("tests/**/*.eval.yaml"), *tmp_path.glob("evals/*")]
    texts = [file.read_text(encoding="utf-8") for file in files]
    for page in REPO.glob("docs/**/*.md"):
        blocks = re.findall(r"(?ms)^ *```yaml[^\n]*\n(.*?)^ *```", page.read_text(encoding="utf-8"))
        texts += [b for b in map(textwrap.dedent, blocks) if re.search(r"(?m)^cases:", b)]
    assert len(texts) > len(files) > 5
    for text in texts:
        for document in documents(text):
            assert validator.is_valid(document), text


@pytest.mark.parametrize(
    "change",
    [
        "$schema: evalgate.schema.json",
        "minScore: 0.5",
        "timeout: ",
        "graders: {contains: 1002}",
        "graders: [{no_error: }, {numeric: 1}, {equals: {a: 1}}, {latency: {maxMs: 5}}]",
        "graders: [{kind: ai, preset: grounded}, {kind: length, maxChars: 2, severity: soft}]",
        "graders: [{judge: {criteria: a, at_least: 5}}, {json_schema: {type: object}}]",
        "thresholds: [{percentile: [latency_ms, 95], at_most: 9}, {pass_rate: , atLeast: 1}]",
        "thresholds: {measure: pass_rate, atLeast: 1}",
        "variants: {a: , b: {variables: {style: short}}}",
        "target: {agent: {model: 'openai:gpt-5.4-mini', systemPrompt: Be brief.}}",
        "cases: [{name: 7, user: Ada, messages: two, tags: 'a, b'}]",
        "cases: [{variables: {}, user: {goal: Cancel., maxTurns: 2}, toolMocks: []}]",
        "cases: [{input: {variables: {message: Hi}}, expected: {text: Hi}}]",
    ],
)
def test_it_accepts_what_the_reader_does(tmp_path, validator, change):
    (file := tmp_path / "a.eval.yaml").write_text(written(change))
    assert load_suites(file)
    validator.validate(*documents(written(change)))


@pytest.mark.parametrize(
    "change",
    [
        "grader: no_error",
        "repeats: twice",
        "recorded_tool_mode: stop",
        "target: support:triage",
        "target: {python: support}",
        "target: {http: {output: answer}}",
        "target: {flow: a, agent: b}",
        "graders: [contains]",
        "graders: [{contians: a}]",
        "graders: [{contains: }]",
        "graders: [{contains: [a, b]}]",
        "graders: [{contains: a, sotf: true}]",
        "graders: [{contains: a, not_contains: b}]",
        "graders: [{latency: fast}]",
        "graders: [{kind: contains}]",
        "thresholds: [{pass_rate: 0.9}]",
        "thresholds: [{passrate: , at_least: 1}]",
        "variants: {a: {modle: b}}",
        "cases: []",
        "cases: [{message: Hi, expects: [no_error]}]",
        "cases: [{message: Hi, expect: [finance]}]",
        "cases: [{variables: {a: b}, tag: c}]",
        "cases: [{turns: [{message: Hi, expct: []}]}]",
    ],
)
def test_it_rejects_what_the_reader_does(tmp_path, validator, change):
    (file := tmp_path / "a.eval.yaml").write_text(written(change))
    with pytest.raises(DefinitionError):
        load_suites(file)
    assert not validator.is_valid(*documents(written(change)))
