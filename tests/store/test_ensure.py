import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from support.stored import Blocking, definition

from evalgate.client.ensure import ensure_suite
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import content_hash


def case_ids(db_file):
    with closing(sqlite3.connect(db_file)) as db:
        return dict(db.execute("SELECT name, id FROM cases ORDER BY position"))


def test_a_suite_is_created_then_unchanged_then_updated(backend):
    def ensure(wanted):
        suite = SimpleNamespace(stored_form=lambda: (wanted, content_hash(wanted)))
        return asyncio.run(ensure_suite(backend.backend, suite))

    replies = [ensure(definition("a")), ensure(definition("a")), ensure(definition("b"))]
    assert [reply["result"] for reply in replies] == ["created", "unchanged", "updated"]
    assert len({reply["suiteId"] for reply in replies}) == 1
    assert backend.ensure_suite("flow:bot", "other") == {"result": "definitionRequired"}


def test_the_claimed_hash_and_name_are_not_believed(backend):
    wanted = definition("a")
    assert backend.ensure_suite("flow:bot", "wrong", wanted)["contentHash"] == content_hash(wanted)
    with pytest.raises(DefinitionError, match="is named"):
        backend.ensure_suite("another", content_hash(wanted), wanted)


def test_unchanged_writes_nothing(tmp_path, db_file):
    def files():
        return {p.name: (p.read_bytes(), p.stat().st_mtime_ns) for p in db_file.parent.iterdir()}

    with Blocking(tmp_path) as first:
        digest = first.ensure(definition("a"))["contentHash"]
    before = files()
    with Blocking(tmp_path) as second:
        assert second.ensure_suite("flow:bot", digest)["result"] == "unchanged"
        assert second.ensure(definition("a"))["result"] == "unchanged"
    assert files() == before
    assert before[".gitignore"][0] == b"*\n"


def test_reads_and_dry_runs_create_nothing(backend, tmp_path):
    assert backend.ensure_suite("flow:bot", "x") == {"result": "definitionRequired"}
    preview = backend.ensure(definition("a"), dry_run=True)
    assert (preview["result"], preview["changes"]["added"]) == ("created", ["a"])
    assert backend.history() == []
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_names_the_changes_and_a_converge_keeps_case_ids(backend, db_file):
    backend.ensure(definition("kept", "edited", "removed"))
    before = case_ids(db_file)
    wanted = definition("added", "edited", "kept", minScore=0.5)
    wanted["cases"][1]["tags"] = ["new"]

    assert backend.ensure(wanted, dry_run=True)["changes"] == {
        "added": ["added"],
        "edited": ["edited"],
        "removed": ["removed"],
        "settings": ["minScore", "caseOrder"],
    }
    assert case_ids(db_file) == before

    backend.ensure(wanted)
    after = case_ids(db_file)
    assert list(after) == ["added", "edited", "kept"]
    assert (after["kept"], after["edited"]) == (before["kept"], before["edited"])
    assert not any(backend.ensure(wanted, dry_run=True)["changes"].values())
