"""A damaged suite or promptfoo configuration is read, or refused with its file's name."""

import itertools
import shutil
import sys
import tomllib
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from support.mutations import broken_json, changed, damaged, fuzz
from support.promptfoo import CONFIGS, ORACLE

from evalgate import load_suites
from evalgate.importers.promptfoo.conversion import import_config
from evalgate.pipeline.settings import load_settings
from evalgate.schema.errors import ConfigError

pytestmark = pytest.mark.slow

CODE = """
import contextlib

def reply(message, style=""): return message
def words(run): return len(run.text.split())
def look_up(order: str): return "found"

@contextlib.contextmanager
def fresh(*_): yield
"""
SUITES = {
    "function": """
name: triage
target: {python: "fuzzed_desk:reply"}
around_case: fuzzed_desk:fresh
repeats: 2
min_passes: 1
min_score: 0.5
timeout: 5
variants: {short: {variables: {style: short}}, other: {model: "openai:gpt-5.4-mini"}}
graders:
  - no_error
  - {judge: Is polite., soft: true}
  - {metric: {name: words, fn: "fuzzed_desk:words"}, at_most: 50}
  - {weighted: {graders: [{contains: a}, {negate: {regex: b}}], weights: [1, 2], at_least: 0.5}}
thresholds:
  - {pass_rate: {tag: billing}, at_least: 1}
  - {percentile: {name: words, p: 95}, at_most: 20, soft: true}
cases:
  - load_cases: {path: rows.csv, name: ID, variables: {message: Text}}
  - {name: flat, message: Hi, tags: [billing], known_failure: late, expect: [{equals: {a: 1}}]}
  - name: ranked
    variables: {message: Hi}
    expected: {json: {d1: 2}}
    expect: [{ndcg_at_k: 3, at_least: 0.5}, {json_schema: {type: object}}]
""",
    "agent": """
target:
  agent: {model: gpt-5.4-mini, tools: ["fuzzed_desk:look_up"], params: {seed: 1}, max_turns: 3}
recorded_tool_unmatched_policy: call
cases:
  - name: talks
    turns:
      - Hi
      - {message: Go on, expected: "7", expect: [numeric, {contains_any: [a, b]}]}
    user: {goal: Get a refund., persona: curt, max_turns: 4}
    tool_mocks: [{toolName: look_up, output: lost, input: {order: {$oneOf: [a, b]}}}]
    expect: [{called_tool: {name: look_up, args: {order: {$oneOf: [a]}}, times: 1}}]
""",
    "flow": """
target: {flow: {steps: [{type: template, template: "{{q}}"}]}}
graders: [label]
thresholds: [{recall: a, at_least: 0.5}, kappa: {at_least: 0}]
cases: [{q: a, expected: a}, {q: b, expected: b}]
""",
    "http": """
target:
  http:
    url: ${FUZZED_URL:-http://127.0.0.1:1}/chat
    headers: {X-Team: a}
    body: {question: "{{message}}"}
    output: data[0].answer
    usage: usage
    otel: true
cases: [{name: a, message: Hi, expected: {anyOf: [a, b]}, expect: [matches_expected]}]
""",
    "command": """
target: {command: {name: agent, argv: [node, agent.js], otel: true}}
graders: {max_tokens: 5}
cases: "*.csv"
""",
    "promptfoo": """
target:
  promptfoo:
    prompts: {plain: "Hello, {{ name | upper }}.", filed: {file: prompt.txt}}
    providers: {small: {model: "openai:gpt-5.4-mini", params: {seed: 1}}}
    env: {TEAM: a}
variants: {plain: {}, filed: {}}
cases: [{name: a, variables: {name: Ada}, expect: [{not_imported: JavaScript}]}]
""",
    "calibration": """
name: polite
grader: {judge: Is polite.}
thresholds: [{accuracy: {at_least: 0.5}}]
cases: [{output: Thanks., expected: pass, context: [a]}, {output: No., expected: fail}]
""",
}
SETTINGS = b"""
[tool.evalgate]
model = ["corp:small", "gpt-5.4-mini"]
allow_hosts = ["*.example.invalid:80"]
otlp_wait = 2.5
prices = { "corp:small" = { input = 1, output = 2 } }

[tool.evalgate.providers.corp]
kind = "azure"
base_url = "https://example.invalid"
api_key_env = "CORP_KEY"
rpm = 60
headers = { X-Team = "a ${TEAM}" }
models = { small = "gpt-5.4-mini" }
"""


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("APP_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("TEAM", "search")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "path_hooks", [*sys.path_hooks])
    yield
    for name, module in [*sys.modules.items()]:
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(project.root)):
            del sys.modules[name]


def broken_yaml(text):
    restructured = changed(yaml.safe_load(text)).map(lambda value: yaml.dump(value).encode())
    return restructured | damaged(text)


@pytest.mark.parametrize("kind", SUITES)
def test_yaml_suites(project, kind):
    project.write("fuzzed_desk.py", CODE)
    project.write("rows.csv", "ID,Text\none,Hello\n")
    project.write("prompt.txt", "Greet {{name}}.")
    path = project.write("fuzzed.eval.yaml", SUITES[kind])
    assert len(load_suites(path)) == 1

    @settings(fuzz, max_examples=200)
    @given(broken_yaml(path.read_bytes()))
    def load(content):
        path.write_bytes(content)
        try:
            suites = load_suites(path)
        except ConfigError as error:
            message = str(error)
        else:
            assert all(suite.cases and suite.content_hash for suite in suites)
            return
        assert path.name in message or "rows.csv" in message, message

    load()


@pytest.mark.parametrize("sample", CONFIGS, ids=lambda path: path.stem)
def test_promptfoo_configurations(project, sample):
    shutil.copytree(ORACLE / "parts", project.root / "parts")
    config = project.root / "promptfooconfig.yaml"
    folders = (project.root / f"out{number}" for number in itertools.count())

    def convert(content):
        config.write_bytes(content)
        out = next(folders)
        try:
            files = import_config(config, out).files
        except ConfigError:
            assert not out.exists()
            return []
        # Whatever is written must load.
        return [suite for file in files if file.suffix == ".yaml" for suite in load_suites(file)]

    assert convert(sample.read_bytes())

    @settings(fuzz, max_examples=40)
    @given(broken_yaml(sample.read_bytes()))
    def imported(content):
        assert all(suite.cases for suite in convert(content))

    imported()


def test_settings(project, monkeypatch):
    path = project.root / "pyproject.toml"
    path.write_bytes(SETTINGS)
    assert "corp" in load_settings(project.root).providers

    @settings(fuzz, max_examples=400)
    @given(damaged(SETTINGS))
    def in_the_file(content):
        path.write_bytes(content)
        with suppress(ConfigError):
            assert load_settings(project.root).otlp_wait > 0

    @settings(fuzz, max_examples=400)
    @given(broken_json(tomllib.loads(SETTINGS.decode())["tool"]["evalgate"]["providers"]))
    def in_a_variable(content):
        monkeypatch.setenv("EVALGATE_PROVIDERS", content.replace(b"\0", b"").decode("latin-1"))
        with suppress(ConfigError):
            assert all(each.kind for each in (load_settings(project.root).providers or {}).values())

    in_the_file()
    path.write_bytes(b"")
    in_a_variable()
