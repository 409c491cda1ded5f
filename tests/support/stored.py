"""Definitions and results for the store's tests, and a blocking handle on a backend."""

import asyncio

from evalgate.client.local import LocalBackend
from evalgate.schema.jsonvalue import content_hash
from evalgate.schema.records import result_record
from evalgate.schema.results import Attempt, Outcome
from evalgate.schema.run import Run


def definition(*names, name="flow:bot", **settings):
    cases = [{"name": case, "expect": [{"kind": "no_error"}]} for case in names]
    return {"name": name, "target": {"flow": "bot"}, "cases": cases, **settings}


def result(case, *, passed=True, severity="gate", repeat=0, **run):
    outcome = Outcome(0, "contains", 'contains("hi")', severity, passed, "" if passed else "no hi")
    return result_record(Run(case_name=case, **run), Attempt([outcome]), repeat)


class Blocking:
    def __init__(self, root, db=None):
        self.backend = LocalBackend(root, db)

    def __getattr__(self, name):
        return lambda *args, **options: asyncio.run(getattr(self.backend, name)(*args, **options))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def ensure(self, wanted, **options):
        return self.ensure_suite(wanted["name"], content_hash(wanted), wanted, **options)

    def start(self, *names, name="flow:bot", **request):
        ensured = self.ensure(definition(*names, name=name))
        defaults = {
            "suiteId": ensured["suiteId"],
            "contentHash": ensured["contentHash"],
            "strict": False,
            "minScore": 1.0,
            "cases": [{"name": case, "fingerprint": "f", "tags": []} for case in names],
        }
        return self.start_run(defaults | request)["runId"]
