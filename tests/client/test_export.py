"""Saved cases go back into the repository."""

import json

import pytest

from evalgate import Case, Expected, contains, define_eval, load_cases, no_error
from evalgate.schema.errors import ConfigError, DefinitionError

MOCKS = [{"toolName": "look_up", "output": {"zip": "0123", "open": "no", "on": "2024-01-02"}}]
CHECKPOINT = {"forkMessageIndex": 0, "sourceExecutionId": "run_1"}


def suite_of(*cases):
    own = Case("own", variables={"q": "a"})
    return define_eval(target={"agent": "helper"}, graders=[no_error()], cases=[own, *cases])


@pytest.fixture
def grown(client):
    suite_id = client.evals.ensure(suite_of()).suite_id
    added = Case(
        "added",
        variables={"q": "1e3"},
        tool_mocks=MOCKS,
        checkpoint=CHECKPOINT,
        expect=[contains("x")],
    )
    client.evals.suites.add_cases(suite_id, [added])
    return suite_id


@pytest.mark.parametrize("name", ["cases.json", "cases.jsonl", "new/cases.yaml"])
def test_the_next_converge_takes_exported_cases_over(client, grown, tmp_path, name):
    suites, file = client.evals.suites, tmp_path / name
    alone = {"name": " alone ", "graders": [contains("y")]}
    suites.add_cases(grown, [alone, {"name": "off", "enabled": False}])
    reply = suites.export(grown, file)
    assert reply.added == ["added", " alone "]
    assert '["off"]' in reply.warnings[0]
    assert '[" alone "]' in reply.warnings[1]
    assert suites.export(grown, file).unchanged == reply.added
    suite = suite_of(*load_cases(file))
    case = suite.definition["cases"][1]
    assert case["input"] == {
        "variables": {"q": "1e3"},
        "toolMocks": MOCKS,
        "checkpoint": CHECKPOINT,
    }
    assert [grader["kind"] for grader in case["expect"]] == ["no_error", "contains"]
    assert "archived" not in client.evals.ensure(suite)
    assert suites.archived(grown).cases == []
    assert suites.get(grown).drift == [{"name": "off", "change": "disabled"}]
    assert suites.export(grown, file).added == []


def test_a_row_is_replaced_only_when_no_edit_would_be_lost(client, grown, tmp_path):
    suites, file = client.evals.suites, tmp_path / "cases.yaml"
    suites.export(grown, file)
    file.write_text("# reviewed\n" + file.read_text().replace("1e3", "by hand"))
    assert suites.export(grown, file).kept == ["added"]
    client.evals.ensure(suite_of(*load_cases(file)))
    suites.update_case(grown, suites.get(grown).cases[1].id, expected="later")
    assert suites.export(grown, file).updated == ["added"]
    file.write_text(file.read_text().replace("later", "latest"))
    assert suites.export(grown, file, overwrite=True).updated == ["added"]
    (case,) = load_cases(file)
    assert (case.variables, case.expected.text) == ({"q": "by hand"}, "later")
    assert file.read_text().startswith("# reviewed\n")


def test_archived_and_repository_cases_come_on_request(client, grown, tmp_path):
    suites, file = client.evals.suites, tmp_path / "cases.json"
    client.evals.ensure(suite_of(Case("second")), replace_all=True)
    assert suites.export(grown, file).archived_count == 1
    assert not file.exists()
    assert suites.export(grown, file, archived=True).added == ["added"]
    assert suites.export(grown, file, all=True).added == ["own", "second"]


def test_refusals_leave_the_file_alone(client, grown, tmp_path, monkeypatch):
    suites, file = client.evals.suites, tmp_path / "cases.json"
    with pytest.raises(DefinitionError, match="cannot hold graders"):
        suites.export(grown, tmp_path / "cases.csv")
    file.write_text("[{")
    with pytest.raises(DefinitionError, match="not valid JSON"):
        suites.export(grown, file)
    file.write_text("[]")
    monkeypatch.setenv("SHOP_TOKEN", "exported-s3cret")
    suites.add_cases(grown, [Case("leaky", variables={"q": "exported-s3cret"})])
    with pytest.raises(ConfigError, match=r"leaky.*--allow-masked"):
        suites.export(grown, file)
    assert file.read_text() == "[]"
    assert suites.export(grown, file, allow_masked=True).masked == ["leaky"]
    assert "s3cret" not in file.read_text()


@pytest.mark.slow
def test_the_command_says_what_it_did(project):
    project.suite("""
        suite = define_eval(name="s", target=lambda: "", graders=[no_error()], cases=[Case("a")])
    """)
    project.cli("ensure")
    assert "nothing to export" in project.cli("suites", "export", "s", "out.json").stdout
    assert "1 case added" in project.cli("suites", "export", "s", "out.json", "--all").stdout
    assert json.loads((project.root / "out.json").read_text()) == [{"name": "a", "input": {}}]


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.yaml"])
def test_several_right_answers_survive_the_store_and_an_export(client, tmp_path, name):
    suites, answers = client.evals.suites, ["35", 35, {"a": 1}]
    suite_id = client.evals.ensure(suite_of()).suite_id
    row = {"name": "row", "expected": {"anyOf": answers}, "expect": [{"kind": "matches_expected"}]}
    suites.add_cases(suite_id, [Case("case", expected=Expected(any_of=answers)), row])
    suites.export(suite_id, tmp_path / name)
    assert [case.expected for case in load_cases(tmp_path / name)] == [Expected(any_of=answers)] * 2
