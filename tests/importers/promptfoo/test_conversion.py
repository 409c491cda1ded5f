"""A configuration becomes suites: its tests, prompts and providers, and what is left out."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import yaml

from evalgate.definitions.promptfoo.prompts import conversation
from evalgate.definitions.suitefiles import load_suites
from evalgate.importers.promptfoo.conversion import import_config
from evalgate.schema.errors import ConfigError

ECHO = "prompts: ['{{q}}']\nproviders: [echo]\n"
SECRET = "sk-made-up-0a1b2c3d4e5f6a7b8c9d"
NESTED = [[{"$ref": f"#/d/{level}"}] * 9 for level in range(1, 10)]


@pytest.fixture
def convert(project, monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OLLAMA_HOST", "AZURE_OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def convert(config, **others):
        for name, text in others.items():
            project.write(".".join(name.rsplit("_", 1)), text)
        result = import_config(project.write("promptfooconfig.yaml", config), project.root / "out")
        paths = [path for path in result.files if path.suffix == ".yaml"]
        return result, [yaml.safe_load(path.read_bytes()) for path in paths]

    return convert


def variables_by_name(suite):
    return {case["name"]: case["variables"] for case in suite["cases"]}


def test_the_guides_example_is_what_is_written(convert):
    guide = Path(__file__).parents[3] / "docs/guides/coming-from-promptfoo.md"
    config, suite = re.findall(r"(?s)```yaml\n(.*?)```", guide.read_text("utf-8"))[:2]
    result, _ = convert(config)
    assert result.files[0].read_text("utf-8") == suite
    assert [each.name for each in load_suites(result.files[0])] == ["greeter"]


def test_tests_come_from_files_references_scenarios_and_lists(convert):
    result, (suite,) = convert(
        ECHO
        + """\
shared: {who: &who Ada}
defaultTest: {vars: {tone: dry}, metadata: {team: help}}
tests:
  - vars: {q: [a, b], n: [1, 2]}
  - {description: linked, vars: {$ref: "parts.yaml#/vars"}}
  - vars: {who: *who, q: "Hi {{who}}\\n", doc: "file://doc.txt", on: True, code: 007}
  - file://more*.csv
scenarios:
  - config: [{vars: {tone: warm}}, {vars: {q: kept}}]
    tests: [{description: staged, vars: {q: s}}]
""",
        parts_yaml="vars: {q: far}",
        doc_txt="  text\n",
        more_csv='q,__prefix,__description,__metadata:topic\n" x",Q: ,,tax\n  \n',
    )
    assert result.notes == ["With no assertion, 6 tests can fail only by an error."]
    dry = {"tone": "dry"}
    assert result.left_out == {}
    assert variables_by_name(suite) == {
        "test 1": dry | {"q": "a", "n": [1, 2]},
        "test 1 (2)": dry | {"q": "b", "n": [1, 2]},
        "linked": dry | {"q": "far"},
        "test 3": dry | {"who": "Ada", "q": "Hi Ada", "doc": "text", "on": True, "code": 7},
        "Row #1": dry | {"q": " x", "__prefix": "Q: "},
        "staged": {"tone": "warm", "q": "s"},
        "staged (2)": dry | {"q": "s"},
    }
    assert suite["cases"][4]["tags"] == ["team:help", "topic:tax"]


def test_pairs_with_other_cases_get_a_suite_of_their_own(convert):
    _, suites = convert(
        """
        prompts: [file://ask.txt, {label: odd, raw: "{{q}}?"}]
        providers: [echo, {id: "openai:chat:gpt-4o", label: gpt}]
        tests: [{vars: {q: a}}, {vars: {q: b}, prompts: [odd], providers: [gpt]}]
        """,
        ask_txt="One {{q}}\n --- \nTwo {{q}}\n",
    )
    assert [(list(s.get("variants", ())), len(s["cases"])) for s in suites] == [
        (["ask 1", "ask 2", "odd"], 1),
        (["ask 1", "ask 2"], 1),
        ([], 2),
    ]
    target = suites[0]["target"]["promptfoo"]
    assert target["prompts"]["ask 2"] == {"file": "ask.txt", "part": 2, "of": 2}


PLAIN = {"temperature": 0, "max_tokens": 1024}


@pytest.mark.parametrize(
    ("provider", "model", "params", "table"),
    [
        ("openai:gpt-4o", "openai:gpt-4o", PLAIN, ""),
        ("{'openai:gpt-5': {config: {max_tokens: 9}}}", "openai:gpt-5", None, ""),
        ("openai:responses:gpt-4o", "openai-responses:gpt-4o", PLAIN, '"openai-responses"'),
        ("anthropic:messages:claude-haiku-4-5", "anthropic:claude-haiku-4-5", PLAIN, ""),
        (
            "{id: 'google:gemini-2.5-pro', config: {generationConfig: {maxOutputTokens: 5}}}",
            "google:gemini-2.5-pro",
            {"max_tokens": 5},
            "",
        ),
        (
            "{id: 'azure:chat:bot', config: {apiHost: corp.invalid}}",
            "azure-1:bot",
            PLAIN,
            'base_url = "https://corp.invalid"\napi_key_env = "AZURE_API_KEY"',
        ),
        (
            "{id: 'bedrock:amazon.nova-lite-v1:0', config: {region: eu-west-1}}",
            "bedrock:amazon.nova-lite-v1:0",
            None,
            'region = "eu-west-1"',
        ),
        ("ollama:chat:llama3.2:3b", "ollama:llama3.2:3b", None, ""),
    ],
)
def test_a_vendors_provider_becomes_a_model(convert, provider, model, params, table):
    result, (suite,) = convert(f"prompts: [Hi]\nproviders:\n  - {provider}")
    (spec,) = suite["target"]["promptfoo"]["providers"].values()
    assert (spec["model"], spec.get("params"), result.left_out) == (model, params, {})
    settings = "".join(path.read_text() for path in result.files if path.suffix == ".toml")
    assert table in settings
    assert bool(table) == bool(settings)


@pytest.mark.parametrize(
    "provider",
    [
        "{id: 'openai:gpt-4o', config: {apiKey: SECRET}}",
        "{id: 'openai:gpt-4o', env: {OPENAI_API_KEY: SECRET}}",
        "{id: 'openai:m', config: {apiKey: SECRET, apiBaseUrl: 'https://llm.invalid'}}",
        "{id: 'openai:m', config: {headers: {Helicone-Auth: Bearer SECRET}}}",
        "{id: 'bedrock:m', config: {secretAccessKey: SECRET}}",
        "{id: 'https://app.invalid/?key=SECRET'}",
        "{id: 'https://me:SECRET@app.invalid/'}",
        "{id: http, config: {url: 'https://app.invalid', headers: {x-api-key: SECRET}}}",
        "{id: http, config: {url: 'https://app.invalid', auth: {type: bearer, token: SECRET}}}",
        """{id: http, config: {url: 'https://app.invalid', body: '{"token": "SECRET"}'}}""",
        "{id: 'file://app.py', config: {db: {password: SECRET}}}",
    ],
)
def test_a_key_is_never_copied(convert, provider):
    config = f"prompts: [Hi]\nproviders:\n  - {provider}".replace("SECRET", SECRET)
    result, _ = convert(config, app_py="")
    assert result.left_out == {}
    assert "was not copied" in result.notes[0]
    assert SECRET not in str(result) + "".join(path.read_text() for path in result.files)


@pytest.mark.parametrize(
    ("config", "listed"),
    [
        (ECHO + "tests: [{asserts: []}]", "did you mean 'assert'"),
        (ECHO + "test: []", "did you mean 'tests'"),
        (ECHO + "tests: [{vars: {assert: [{type: is-json}]}}]", "indented too far"),
        (ECHO + "tests: file://rows.csv", '"_expected"'),
        (ECHO + "tests: file://run.py:make", "which a program makes"),
        (ECHO + "tests: https://sheets.invalid/1", "not in a local file"),
        (ECHO + "tests: [{vars: {q: 'file://run.py'}}]", "the variable 'q'"),
        (ECHO + "tests: [{vars: {q: '{{env.HOME}}'}}]", "the environment variable HOME"),
        (ECHO + "tests: [{options: {transformVars: x}}]", "transformVars"),
        (ECHO + "extensions: ['file://run.py:hook']", "extensions"),
        (ECHO + "commandLineOptions: {filterPattern: a}", "filterPattern"),
        ("prompts: ['{{q | shout}}']\nproviders: [echo]", "shout"),
        ("prompts: ['file://run.py']\nproviders: [echo]", "run.py"),
        ("providers: ['exec:python run.py']", "no equivalent"),
        ("providers: [{id: echo, transform: output.trim()}]", "the transform"),
        ("providers: [{id: 'openai:m', config: {tools: []}}]", '"tools"'),
        ("providers: [{id: 'openai:m', config: {apiBaseUrl: '{{env.NO_SUCH}}'}}]", "NO_SUCH"),
        ("providers: [{id: 'https://a.invalid', config: {transformResponse: f(json)}}]", "transf"),
    ],
)
def test_what_is_not_carried_over_is_listed_and_can_never_pass(convert, project, config, listed):
    ran = project.root / "ran"
    result, _ = convert(config, run_py=f"open({str(ran)!r}, 'w')", rows_csv="q,_expected\na,b\n")
    (what,) = result.left_out
    assert listed in what
    (suite,) = load_suites(result.files[0])
    for case in suite.definition["cases"]:
        assert {"kind": "not_imported", "what": what} in case["expect"]
    assert not ran.exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "needs a list of 'providers'"),
        ("provider: [echo]", "It has 'provider'"),
        ("providers: [echo]\nprompts:\n  - {{q}}", r"yaml:3: a key must be text"),
        (ECHO + "tests: file://row.csv", "no such file. Did you mean 'rows.csv'"),
        (ECHO + "tests: file://rows.csv", r"rows.csv:2: not valid CSV: the row has 2 cells"),
        (ECHO + "tests: [{assert: {type: is-json}}]", "must be a list"),
        (ECHO + "tests: [{$ref: '#/tests/0'}]", "lead back to itself"),
        (ECHO + "tests: [{$ref: '#/nowhere'}]", "leads nowhere"),
        pytest.param(ECHO + "d: " + json.dumps([*NESTED, "x" * 10_000]), "64 MiB once", id="huge"),
        (ECHO + "tests: [{prompts: [other]}]", "nothing to run it with"),
        (
            ECHO + "tests: [{vars: {a: &n [a, b, c, d, e, f, g, h], b: *n, c: *n, d: *n, e: *n, "
            "f: *n}}]",
            "past the limit of 100,000 cases",
        ),
    ],
)
def test_a_faulty_configuration_writes_nothing(convert, project, config, message):
    with pytest.raises(ConfigError, match=message):
        convert(config, rows_csv="q\na,b\n")
    assert not (project.root / "out").exists()


def test_a_file_in_the_way_stops_every_file(convert, project):
    mine = project.write("out/pyproject.toml", "mine")
    with pytest.raises(ConfigError, match="overwrites nothing"):
        convert("providers: ['openai:responses:gpt-4o']")
    assert (list(mine.parent.iterdir()), mine.read_text()) == ([mine], "mine")


def test_a_description_cannot_lead_out_of_the_folder(convert, project):
    result, _ = convert(ECHO + "description: ../../up")
    assert result.files == [project.root / "out/up.eval.yaml"]


def test_any_text_reaches_the_suite_unchanged(convert):
    texts = ["“quoted”", "a\bb", "see #123", "no", "1.10", "1e3", "~", "a:\tb ", " a\nb", "\u2028"]
    texts += ["${HOME}", "C:\\bin", "\\b\x07", "a\r\nb", "😀", "\xa0x", "<<", "- a", "", "‘a’"]
    tests = [{"description": text, "vars": {"q": text, text or "k": 1}} for text in texts]
    result, _ = convert(json.dumps({"providers": ["echo"], "tests": tests}))
    (suite,) = load_suites(result.files[0])
    found = [case["input"]["variables"] for case in suite.definition["cases"]]
    assert found == [test["vars"] for test in tests]


def test_a_prompt_that_no_variant_runs_is_refused(convert):
    result, (suite,) = convert("prompts: [a, b]\nproviders: [echo]")
    suite["target"]["promptfoo"]["prompts"]["new"] = "c"
    result.files[0].write_text(yaml.safe_dump(suite))
    with pytest.raises(ConfigError, match=r'no variant runs \["new"\]'):
        load_suites(result.files[0])


def test_the_configurations_env_reaches_models_and_default_judges(convert):
    result, (suite,) = convert(
        "providers: [openai:gpt-4o]\n"
        "env: {OPENAI_API_BASE_URL: 'http://127.0.0.1:9/v1', OPENAI_TEMPERATURE: 0.5}"
    )
    (spec,) = suite["target"]["promptfoo"]["providers"].values()
    tables = tomllib.loads(result.files[-1].read_text())["tool"]["evalgate"]["providers"]
    assert spec["params"]["temperature"] == 0.5
    for name in ("openai", spec["model"].partition(":")[0]):
        assert tables[name]["base_url"] == "http://127.0.0.1:9/v1"


def test_a_chat_prompt_loses_no_part_unseen():
    said = conversation('[{"role": "model", "parts": [{"text": "a"}, {"text": "b"}]}]')
    assert [(each.role, each.text) for each in said] == [("assistant", "ab")]
    with pytest.raises(ConfigError, match='key "text"'):
        conversation("- role: user\n  text: Hi")


def test_one_providers_settings_never_reach_another(convert):
    result, (suite,) = convert(
        "providers: [{id: 'openai:a', config: {apiKeyEnvar: OTHER_KEY}}, 'openai:b']"
    )
    tables = tomllib.loads(result.files[-1].read_text())["tool"]["evalgate"]["providers"]
    models = [spec["model"] for spec in suite["target"]["promptfoo"]["providers"].values()]
    keys = [tables[model.partition(":")[0]]["api_key_env"] for model in models]
    assert keys == ["OTHER_KEY", "OPENAI_API_KEY"]
