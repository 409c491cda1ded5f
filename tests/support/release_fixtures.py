"""Writes this version's folder of tests/release/fixtures, from the `project` that is in it.

Run `PYTHONPATH=tests python -m support.release_fixtures` before a release, and never after it.
"""

import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing
from operator import attrgetter
from pathlib import Path

from evalgate import Client, __version__
from support.production import refund_trace, request
from support.project import REPO, Project
from support.provider import Provider, Say, Vectors, user_says, verdict
from support.stored import Blocking

FIXTURES = REPO / "tests" / "release" / "fixtures"
_PROVENANCE = {"GIT_COMMIT": "0123456789abcdef" * 2 + "01234567", "GIT_BRANCH": "main"}


def reply(call):
    if "embed" in call.model:
        return Vectors([[len(text), 10] for text in call.inputs])
    if call.is_simulator:
        return user_says("Where is order 7?", done=True)
    if call.is_judge:
        return verdict("pass", evidence=[("tool_call", 0)])
    if '"claims"' in call.text:
        return json.dumps({"claims": [{"claim": "30 days.", "verdict": "supported"}]})
    if call.tool_results:
        return "It has shipped."
    return Say(None, [("look_up", {"order_id": 7})]) if "order 7" in call.text else "Hello."


def _use(project):
    """Leaves the reports, the recordings, and a store that holds one of each thing."""

    def do(code, *words):
        done = project.cli(*words)
        assert done.code == code, done.output

    project.write("traces.json", json.dumps(request(*refund_trace(1))))
    do(1, "run", "--record", "recordings", "--json", "report.json", "--label", "release")
    do(0, "audit", "sources", "agent:desk", "--json", "audit.json")
    do(1, "regrade")
    do(0, "import", "traces", "traces.json")
    with Client(apps=["shop"]) as client:
        talking = json.loads(Path("report.json").read_bytes())["suites"][1]
        [case] = client.evals.get_run_scores(talking["runId"]).cases
        client.evals.review_score(case.outcomes[1].score_id, "disagree")
        client.runs.score(case.execution_id, "tone", 0.5)
        captured = client.evals.suites.capture(talking["suiteId"], case.execution_id, name="kept")
        # Enabled, it would join the gate, and the recordings hold nothing for it.
        client.evals.suites.update_case(talking["suiteId"], captured.case.id, enabled=False)
        client.datasets.create("tickets")
        client.datasets.add_item("tickets", {"message": "Card stolen"}, expected="fraud")
        client.datasets.run_eval("tickets", "route", wait=True)


def _reads(root):
    """What the store answers, through `Client` and, for the rest, by operation."""
    with Client() as client, Blocking(root) as store:
        reads = []

        def call(name, *args):
            reads.append({"call": name, "args": args, "reply": attrgetter(name)(client)(*args)})
            return reads[-1]["reply"]

        def ask(name, **fields):
            reads.append({"operation": name, "request": fields, "reply": store.call(name, fields)})
            return reads[-1]["reply"]

        for suite in call("evals.suites.list").suites:
            call("evals.suites.get", suite.id)
            call("evals.pull", suite.name)
            ask("get_trend", id=suite.id)
        for listed in ask("history")["runs"]:
            ask("list_run_cases", runId=listed["runId"])
            if not listed.get("regradeOf"):
                call("evals.get_run_scores", listed["runId"])
        for dataset in call("datasets.list"):
            call("datasets.items", dataset.id)
            call("datasets.eval_runs", dataset.id)
        # The first run of each target, and of each kind.
        for run in {(r.workflow_name, r.kind): r for r in call("runs.list").runs}.values():
            call("runs.get", run.id)
            call("runs.scores", run.id)
            ask("get_journal", id=run.id)
    return reads


def write(folder, root):
    shutil.copytree(folder / "project", root, dirs_exist_ok=True)
    project = Project(root)
    with closing(Provider()) as provider, chdir(root):
        provider.script(reply)
        project.env |= provider.env() | _PROVENANCE
        project.env["XDG_STATE_HOME"] = str(root / ".state")
        os.environ.clear()
        os.environ.update(project.env)
        _use(project)
        reads = _reads(root)
    with closing(sqlite3.connect(root / ".evalgate" / "evalgate.db")) as database:
        files = {"store.sql": database.iterdump(), "store_replies.jsonl": map(json.dumps, reads)}
        for name, lines in files.items():
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    for name in ("report.json", "audit.json"):
        shutil.copy(root / name, folder)
    shutil.rmtree(folder / "recordings", ignore_errors=True)
    shutil.copytree(root / "recordings", folder / "recordings")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(FIXTURES / f"v{__version__.rpartition('.')[0]}", Path(scratch).resolve())
