"""What each released version wrote, every later one opens. A released folder is never remade.

Each holds a `project`, and what running it against a scripted model left: `store.sql`,
`report.json` and `recordings`. `store_replies.jsonl` is what that version read from its store.
From 0.2 on there is an `audit.json` too, and `support.release_fixtures` writes them all.
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from operator import attrgetter
from pathlib import Path

import pytest
from support.release_fixtures import reply
from support.stored import Blocking

from evalgate import Client, __version__

VERSIONS = sorted((Path(__file__).parent / "fixtures").glob("v*"))
AUDITED = [folder for folder in VERSIONS if (folder / "audit.json").exists()]


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def released(request, project):
    shutil.copytree(request.param / "project", project.root, dirs_exist_ok=True)
    (project.root / ".evalgate").mkdir()
    with closing(sqlite3.connect(project.root / ".evalgate" / "evalgate.db")) as database:
        database.executescript((request.param / "store.sql").read_text(encoding="utf-8"))
    return request.param


def as_much_as(old, new):
    """`new`, without the fields that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_much_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_much_as, old, new))
    return new


def test_this_version_has_its_folder():
    assert f"v{__version__.rpartition('.')[0]}" in {folder.name for folder in AUDITED}


def test_no_file_names_the_machine_that_wrote_it():
    for path in (path for folder in VERSIONS for path in folder.rglob("*.*") if path.is_file()):
        assert not re.search(rb"/(tmp|home|root|var|usr|Users)/|site-packages", path.read_bytes())


def test_the_store_reads_as_it_did(released, project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setattr("os.environ", project.env)
    lines = (released / "store_replies.jsonl").read_text(encoding="utf-8").splitlines()
    assert lines
    with Client() as client, Blocking(project.root) as store:
        for read in map(json.loads, lines):
            if name := read.get("call"):
                now = attrgetter(name)(client)(*read["args"])
            else:
                now = store.call(name := read["operation"], read["request"])
            assert as_much_as(read["reply"], now) == read["reply"], name


def test_the_report_reads_to_the_same_results(released):
    from evalgate.gate.verdict import Policy, decide
    from evalgate.reports.json_reader import read_report
    from evalgate.reports.json_report import render_json

    path = released / "report.json"
    old = json.loads(path.read_bytes())
    new = json.loads(render_json(decide(read_report(str(path), "report").results, Policy())))
    assert new["exitCode"] == old["exitCode"]
    assert as_much_as(old["suites"], new["suites"]) == old["suites"]


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["report", "stored run"])
def test_the_recording_replays_into_the_store_against_a_baseline(
    released, project, provider, baseline
):
    # Requests match on their address, so the recorded one becomes that of this test's provider.
    for path in shutil.copytree(released / "recordings", project.root / "tape").rglob("*.json"):
        text = re.sub(r"http://127\.0\.0\.1:\d+", provider.url, path.read_text(encoding="utf-8"))
        path.write_text(text, encoding="utf-8")
    report = released / "report.json"
    old = json.loads(report.read_bytes())["suites"]
    against = report if baseline == "report" else old[0]["runId"]

    done = project.gate("--replay", "tape", "--baseline", against, stored=True, env=provider.env())

    assert done.code == 0, done.output
    assert provider.calls == []
    for before, now in zip(old, done.report["suites"], strict=True):
        assert (now["suiteId"], now["ensure"]) == (before["suiteId"], "unchanged")
        for old_case, case in zip(before["cases"], now["cases"], strict=True):
            for key in old_case.keys() & {"name", "status", "fingerprint", "tokens", "graderKeys"}:
                assert case[key] == old_case[key]
        assert now.get("thresholds") == before.get("thresholds")


@pytest.mark.slow
@pytest.mark.parametrize("released", AUDITED, ids=lambda folder: folder.name, indirect=True)
def test_an_audit_writes_all_that_it_did(released, project, provider):
    old = json.loads((released / "audit.json").read_bytes())
    provider.script(reply)

    names = [suite["name"] for suite in old["suites"]]
    done = project.cli("audit", *dict.fromkeys(names), "--json", "report.json", env=provider.env())

    assert done.code == old["exitCode"], done.output
    assert as_much_as(old, done.report) == old
