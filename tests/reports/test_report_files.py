import json
import os
import stat
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import xmlschema
from hypothesis import example, given
from hypothesis import strategies as st
from support.project import shared_file
from support.results import any_results, saying, suite

from evalgate.gate.verdict import Policy
from evalgate.reports.files import ReportFiles
from evalgate.schema.errors import ConfigError
from evalgate.schema.results import Results
from evalgate.schema.secrets import learn_secrets


@pytest.fixture(scope="module")
def schema():
    return xmlschema.XMLSchema(shared_file("data/junit-10.xsd"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


def both(folder):
    return ReportFiles({"junit": folder / "r.xml", "json": folder / "r.json"})


def read(folder):
    return ElementTree.parse(folder / "r.xml").getroot(), json.loads(
        (folder / "r.json").read_bytes()
    )


def write(folder, results):
    return both(folder).write(results, Policy()), *read(folder)


def test_a_green_report_is_replaced_by_an_incomplete_one(tmp_path, schema):
    folder = tmp_path / "new" / "folder"
    write(folder, Results([suite("P")]))
    both(folder).mark_incomplete()
    junit, report = read(folder)
    schema.validate(junit)
    assert "incomplete" in junit.find(".//error").get("message")
    assert (report["exitCode"], report["incomplete"], report["suites"]) == (3, True, [])
    assert sorted(os.listdir(folder)) == ["r.json", "r.xml"]


@pytest.mark.slow
@given(any_results)
def test_reports_are_red_exactly_when_the_exit_code_is(folder, schema, results):
    verdict, junit, report = write(folder, results)
    schema.validate(junit)
    failures, errors = junit.findall(".//failure"), junit.findall(".//error")
    assert bool(failures or errors) == (verdict.exit_code != 0)
    assert (junit.get("failures"), junit.get("errors")) == (str(len(failures)), str(len(errors)))
    assert report["exitCode"] == verdict.exit_code
    names = [(case.get("classname"), case.get("name")) for case in junit.iter("testcase")]
    assert len(set(names)) == len(names) == int(junit.get("tests"))


def test_each_status_has_its_form(folder):
    _, junit, report = write(folder, Results([suite("PWFEUN"), suite("PF", 0.5, "lenient")]))
    cases = list(junit.iter("testcase"))
    assert [" ".join(child.tag for child in case) for case in cases] == [
        *["", "system-out", "failure", "error", "error", "error"],
        *["", "skipped"],
    ]
    assert cases[5].get("time") == "0"
    for element in (cases[2][0], cases[7][0]):
        assert "it is not in the output" in element.get("message")
        assert "it is not in the output" in element.text
    first = report["suites"][0]
    assert (first["status"], first["passedCases"], first["totalCases"]) == ("failed", 2, 6)
    assert [case["error"] for case in first["cases"][2:5]] == [
        None,
        "KeyError: 'id'",
        "the index is down",
    ]


@given(st.text(st.characters(exclude_categories=())))
@example("\x1b[31mred\x1b[0m \0 \ud800 \\\udfff \uffff ]]> 日本語")
def test_any_text_gives_valid_files(folder, schema, text):
    _, junit, report = write(folder, saying(text))
    schema.validate(junit)
    assert b"[31m" not in (folder / "r.xml").read_bytes()
    assert json.dumps(report, ensure_ascii=False).encode()


def test_secrets_are_masked_in_every_field(folder, monkeypatch):
    monkeypatch.setenv("REPORT_TEST_KEY", "sk-report-files-0123")
    learn_secrets()
    write(folder, saying("x" * 190 + "sk-report-files-0123"))
    for name in ("r.xml", "r.json"):
        assert b"sk-report" not in (folder / name).read_bytes()


@pytest.mark.slow
def test_ten_thousand_wordy_failures_fit_in_gitlab(tmp_path):
    wordy = suite("F" * 10_000)
    for case in wordy.cases:
        case.attempts[0].output_excerpt = case.attempts[0].outcomes[0].reasoning = '語&"' * 400
    ReportFiles({"junit": tmp_path / "r.xml"}).write(Results([wordy]), Policy())
    assert (tmp_path / "r.xml").stat().st_size < 30_000_000
    assert len(ElementTree.parse(tmp_path / "r.xml").findall(".//failure")) == 10_000


def test_one_bad_path_does_not_spare_the_other_file(tmp_path):
    (tmp_path / "r.xml").mkdir()
    (tmp_path / "r.json").write_text('{"exitCode": 0}')
    with pytest.raises(ConfigError, match=r"--junit: cannot write .*r\.xml: Is a directory"):
        both(tmp_path).mark_incomplete()
    assert json.loads((tmp_path / "r.json").read_text())["incomplete"]


def test_a_report_that_cannot_be_written_turns_the_other_red(tmp_path):
    files = both(tmp_path)
    files.mark_incomplete()
    (tmp_path / "r.json").unlink()
    (tmp_path / "r.json").mkdir()
    assert files.write(Results([suite("P")]), Policy()).exit_code == 2
    assert "--json" in ElementTree.parse(tmp_path / "r.xml").find(".//error").text
    assert sorted(os.listdir(tmp_path)) == ["r.json", "r.xml"]


def test_two_reports_cannot_share_a_file(tmp_path):
    (tmp_path / "r.json").symlink_to("r.xml")
    with pytest.raises(ConfigError, match="--junit and --json both name"):
        both(tmp_path).mark_incomplete()


def test_links_and_pipes_stay_what_they_are(tmp_path):
    (tmp_path / "r.xml").symlink_to("real.xml")
    os.mkfifo(tmp_path / "r.json")
    with open(os.open(tmp_path / "r.json", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        files = both(tmp_path)
        files.mark_incomplete()
        files.write(Results([suite("P")]), Policy())
        assert json.load(pipe)["exitCode"] == 0
    assert stat.S_ISFIFO((tmp_path / "r.json").stat().st_mode)
    assert (tmp_path / "r.xml").is_symlink()
    (tmp_path / "ordinary").touch()
    assert (tmp_path / "real.xml").stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_marking_imports_no_renderer(tmp_path):
    code = (
        "import sys, pathlib; from evalgate.reports.files import ReportFiles;"
        "ReportFiles({'junit': pathlib.Path('r.xml')}).mark_incomplete(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"xml.etree.ElementTree", "rich", "evalgate.gate.verdict"} & set(loaded)


def test_the_json_of_many_cases_holds_each_in_order(tmp_path):
    letters = {"none": "", "even": "PF" * 200, "odd": "PPE" * 67}
    suites = [suite(each, name=name) for name, each in letters.items()]

    ReportFiles({"json": tmp_path / "r.json"}).write(Results(suites), Policy())

    written = json.loads((tmp_path / "r.json").read_bytes())["suites"]
    found = {s["name"]: "".join(c["status"][0].upper() for c in s["cases"]) for s in written}
    assert found == letters
    assert [case["line"] for case in written[1]["cases"]] == [*range(1, 401)]
