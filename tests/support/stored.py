"""Definitions and results for the store's tests, and a blocking handle on a backend."""

import asyncio
import functools
from dataclasses import replace

import pytest

from evalgate.pipeline.session import make_backend
from evalgate.pipeline.settings import load_settings
from evalgate.schema.codec import encode
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Run

# Those that `result` reports.
GRADERS = [{"kind": "contains"}]


def definition(*names, name="flow:bot", **settings):
    cases = [{"name": case, "input": {}, "expect": [{"kind": "no_error"}]} for case in names]
    return {"name": name, "target": {"flow": "bot"}, "cases": cases, **settings}


def record(run, summary, repeat=0):
    """The JSON that a client sends for a run, with a summary made up by the test."""
    known = {"id": run.id, "case": run.case_name, "started_at": run.started_at}
    return encode(replace(summary, repeat=repeat, **known).with_detail(run))


def result(case, *, passed=True, severity="gate", repeat=0, **run):
    outcome = Outcome(0, "contains", 'contains("hi")', severity, passed, "" if passed else "no hi")
    return record(Run(case_name=case, **run), RunResult([outcome]), repeat)


def cases_for(results, **fields):
    """The `cases` of a run that takes these results: each with the graders that it reports."""
    graders = {}
    for each in results:
        reported = [{"kind": o["kind"], "severity": o["severity"]} for o in each["outcomes"]]
        graders[each["case"]] = reported or graders.get(each["case"], [])
    return [{"name": name, "graders": listed, **fields} for name, listed in graders.items()]


class Blocking:
    """Each operation is a method too: `get_suite(id=...)` is `call("get_suite", {"id": ...})`."""

    def __init__(self, root, db=None):
        self.backend = make_backend(load_settings(root, db=db))

    def call(self, operation, request=None, /, **fields):
        return asyncio.run(self.backend.call(operation, (request or {}) | fields))

    def __getattr__(self, operation):
        return functools.partial(self.call, operation)

    def close(self):
        asyncio.run(self.backend.close())

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def ensure(self, wanted, **fields):
        return self.ensure_suite(name=wanted["name"], definition=wanted, **fields)

    def start(self, *names, name="flow:bot", **request):
        ensured = self.ensure(definition(*names, name=name))
        defaults = {
            "suiteId": ensured["suiteId"],
            "contentHash": ensured["contentHash"],
            "strict": False,
            "minScore": 1.0,
            "cases": [{"name": case, "fingerprint": "f", "tags": []} for case in names],
        }
        request = defaults | request
        request["cases"] = [{"graders": GRADERS} | case for case in request["cases"]]
        return self.start_run(request)["runId"]


@pytest.fixture
def backend(tmp_path):
    with Blocking(tmp_path) as opened:
        yield opened


@pytest.fixture
def db_file(tmp_path):
    return tmp_path / ".evalgate" / "evalgate.db"
