import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.stored import Blocking, definition

from evalgate import Case, Unavailable, contains, define_eval, no_error
from evalgate.schema.refusals import Invalid


def case_ids(backend, suite_id):
    return {case["name"]: case["id"] for case in backend.get_suite(id=suite_id)["cases"]}


def test_a_suite_is_created_then_unchanged_then_updated(backend):
    replies = [backend.ensure(definition(name)) for name in "aab"]
    assert [reply["result"] for reply in replies] == ["created", "unchanged", "updated"]
    assert len({reply["suiteId"] for reply in replies}) == 1
    stale = backend.ensure_suite(name="flow:bot", contentHash=replies[0]["contentHash"])
    assert stale == {"result": "definitionRequired"}


def test_the_claimed_hash_and_name_are_not_believed(backend):
    suite = define_eval(
        target={"flow": "bot"}, graders=[no_error()], cases=[Case("a", expect=[contains("x")])]
    )
    spelled_out = suite.definition | {"recordedToolMode": "next_step", "virtual": False}
    assert backend.ensure(spelled_out, contentHash="wrong")["contentHash"] == suite.content_hash
    assert backend.ensure(suite.definition)["result"] == "unchanged"
    assert backend.pull_suite(name="flow:bot")["definition"] == suite.definition
    with pytest.raises(Invalid, match="is named"):
        backend.ensure_suite(name="another", definition=suite.definition)


def test_unchanged_writes_nothing(tmp_path, db_file):
    def files():
        return {p.name: (p.read_bytes(), p.stat().st_mtime_ns) for p in db_file.parent.iterdir()}

    with Blocking(tmp_path) as first:
        digest = first.ensure(definition("a"), external=True)["contentHash"]
    before = files()
    with Blocking(tmp_path) as second:
        probe = second.ensure_suite(name="flow:bot", contentHash=digest, external=True)
        assert probe["result"] == "unchanged"
        assert second.ensure(definition("a"))["result"] == "unchanged"
    assert files() == before
    assert before[".gitignore"][0] == b"*\n"


def test_external_is_kept_outside_the_hash(backend):
    created = backend.ensure(definition("a", target={"flow": "bot", "external": True}))
    assert backend.get_suite(id=created["suiteId"])["external"]
    assert backend.ensure(definition("a"), external=False) == created | {"result": "unchanged"}
    assert not backend.get_suite(id=created["suiteId"])["external"]


def test_reads_and_dry_runs_create_nothing(backend, tmp_path):
    assert backend.ensure_suite(name="a", contentHash="x") == {"result": "definitionRequired"}
    preview = backend.ensure(definition("a"), dryRun=True)
    assert (preview["result"], preview["changes"]["added"]) == ("created", ["a"])
    assert backend.list_suites()["suites"] == []
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_names_the_changes_and_a_converge_keeps_case_ids(backend):
    suite_id = backend.ensure(definition("kept", "edited", "removed"))["suiteId"]
    before = case_ids(backend, suite_id)
    wanted = definition("added", "edited", "kept", minScore=0.5)
    wanted["cases"][1]["tags"] = ["new"]

    assert backend.ensure(wanted, dryRun=True)["changes"] == {
        "added": ["added"],
        "edited": ["edited"],
        "removed": ["removed"],
        "settings": ["minScore", "caseOrder"],
    }
    assert case_ids(backend, suite_id) == before

    backend.ensure(wanted)
    after = case_ids(backend, suite_id)
    assert list(after) == ["added", "edited", "kept"]
    assert (after["kept"], after["edited"]) == (before["kept"], before["edited"])
    assert not any(backend.ensure(wanted, dryRun=True)["changes"].values())


def test_a_converge_that_fails_midway_leaves_the_suite_as_it_was(backend, db_file):
    backend.ensure(definition("a"))
    before = backend.pull_suite(name="flow:bot")
    with closing(sqlite3.connect(db_file)) as db:
        db.execute("CREATE TRIGGER t BEFORE INSERT ON cases BEGIN SELECT RAISE(FAIL, 'full'); END")
    with pytest.raises(Unavailable, match="cannot be used: full"):
        backend.ensure(definition("b", minScore=0.5))
    assert backend.pull_suite(name="flow:bot") == before


@pytest.mark.slow
def test_twenty_concurrent_ensures_create_a_suite_once(tmp_path, database_url):
    ready = threading.Barrier(20, timeout=60)

    def ensure(_):
        with Blocking(tmp_path, database_url) as own:
            ready.wait()
            return own.ensure(definition("a", "b"))

    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(ensure, range(20)))
    assert sorted(reply["result"] for reply in replies) == ["created", *["unchanged"] * 19]
    with Blocking(tmp_path, database_url) as backend:
        (suite,) = backend.list_suites()["suites"]
    assert suite["caseCount"] == 2
    assert {reply["suiteId"] for reply in replies} == {suite["id"]}
