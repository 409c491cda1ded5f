"""Schemathesis sends what the OpenAPI document allows and forbids. Nothing may get a 5xx."""

import json
import re
from collections import ChainMap
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from support.authoring import author
from support.mutations import changed, encoded
from support.production import refund_trace, request
from support.project import missing_program
from support.provider import MODELS, user_says, verdict
from support.stored import result

pytestmark = pytest.mark.slow

# A request changes the server, so a failing one could not be replayed to shrink it.
bounded = settings(phases=[Phase.generate], suppress_health_check=list(HealthCheck))

MODEL = MODELS["openai"]
STEP = {"type": "prompt", "name": "say", "config": {"model": MODEL, "userPrompt": "{{message}}"}}
GRADERS = [{"kind": "contains", "value": "hi"}, {"kind": "ai", "criteria": "It greets."}]
INPUT = {"variables": {"message": "Hello"}}
SUITE = {
    "name": "greets",
    "target": {"flow": "bot"},
    "cases": [{"name": "a", "input": INPUT, "expect": GRADERS, "tags": ["t"]}],
}
TURNS = ["Hello", {"message": "Go on", "expect": [{"kind": "not_regex", "pattern": "no"}]}]
MEASURED = {
    "name": "measured",
    "target": {"flow": "bot"},
    "variants": {"other": {"model": MODEL}},
    "thresholds": [
        {"measure": "recall", "class": "hi", "atLeast": 0.5},
        {"measure": "percentile", "name": "tokens", "p": 95, "atMost": 99, "severity": "soft"},
    ],
    "cases": [
        {
            "name": "a",
            "input": {"turns": TURNS, "user": {"goal": "Leave.", "model": MODEL, "maxTurns": 2}},
            "expected": {"text": "hi"},
            "expect": [{"kind": "label"}],
        },
        {"name": "b", "input": INPUT, "expect": GRADERS[:1], "knownFailure": "late"},
    ],
}


def any_model():
    write_cases = author()

    def reply(call):
        if call.is_judge:
            return verdict("pass")
        if call.is_simulator:
            return user_says("Bye", done=True)
        if "subChecks" in call.text:
            return json.dumps({"subChecks": [{"criteria": "It greets."}]})
        return write_cases(call) if re.search(r"\bcase\d", call.text) else "hi"

    return reply


class Stocked:
    """A server with one of each thing in it, so that requests get past "not found"."""

    def __init__(self, http):
        self.http = http
        self.accepted = []
        flow = {"name": "bot", "definition": {"name": "bot", "steps": [STEP]}}
        flow_id = self.post("/v1/flows/ensure", flow)["flowId"]
        agent = {"name": "helper", "definition": {"name": "helper", "config": {"model": MODEL}}}
        self.post("/v1/agents/ensure", agent)
        suite = self.post("/v1/eval/ensure", {"name": "greets", "definition": SUITE})["suiteId"]
        case = {"name": "b", "input": INPUT, "graders": GRADERS, "expected": {"text": "hi"}}
        [case] = self.post(f"/v1/eval/suites/{suite}/cases", {"cases": [case]})["cases"]
        generated = self.post(f"/v1/eval/suites/{suite}/generate-cases", {"count": 2})
        to_accept, to_reject = (proposal["id"] for proposal in generated["proposals"])
        self.post("/v1/eval/run", {"definition": SUITE, "virtual": True})
        run = self.post(f"/v1/eval/suites/{suite}/run", {"repeats": 1})["runId"]
        judged = http.get(f"/v1/eval/runs/{run}/scores").json()["cases"][0]["outcomes"][1]
        selected = {"name": "a", "tags": ["t"], "graders": [{"kind": "contains"}]}
        start = {"suiteId": suite, "cases": [selected], "minScore": 1}
        open_run = self.post("/v1/eval/runs", start)["runId"]
        self.post(f"/v1/eval/runs/{open_run}/results", {"results": [result("a", output="hi")]})
        dataset = self.post("/v1/datasets", {"name": "people"})["id"]
        self.post(f"/v1/datasets/{dataset}/items/bulk", {"items": [{"input": INPUT["variables"]}]})
        self.post(f"/v1/datasets/{dataset}/eval", {"workflow": "bot", "label": "first"})
        [eval_set] = http.get(f"/v1/datasets/{dataset}/eval-runs").json()
        self.post(f"/v1/datasets/{dataset}/eval", {"workflow": "bot", "label": "second"})
        execution = http.get(f"/v1/eval/runs/{run}/case?name=a").json()["results"][0]["id"]
        self.post(f"/v1/runs/{execution}/fork", {"step": "say", "prompt": "Hi", "params": {}})
        capture = {"executionId": execution, "name": "captured", "graders": GRADERS}
        self.post(f"/v1/eval/suites/{suite}/cases/from-execution", capture)
        self.post(f"/v1/runs/{execution}/scores", {"name": "tone", "value": 0.5})
        self._measure()
        self.post(f"/v1/eval/suites/{suite}/capture-draft", capture | {"name": "drafted"})
        self.post(
            f"/v1/eval/suites/{suite}/try-case",
            {"case": {"name": "c", "input": INPUT, "graders": GRADERS}},
        )
        self.post("/v1/traces", request(*refund_trace(1)))
        self.post("/v1/traces/import", request(*refund_trace(2)))
        # By a piece of the route; later rows win.
        self._real = {
            "": {
                **dict.fromkeys(("suiteId", "evalSuiteId"), suite),
                **dict.fromkeys(("executionId", "with"), execution),
                **dict.fromkeys(("runId", "base"), run),
                "caseId": case["id"],
                "flowId": flow_id,
                "scoreId": judged["scoreId"],
                "proposalId": to_accept,
                "case": "a",
                "workflow": "bot",
                "step": "say",
            },
            "/eval/": {"id": run},
            "/suites/": {"id": suite},
            "/datasets/": {"id": dataset},
            "/eval-sets/": {"id": eval_set["id"]},
            "/v1/runs/": {"id": execution},
            "/reject": {"proposalId": to_reject},
            "{runId}/results": {"runId": open_run},
            "{runId}/finish": {"runId": open_run},
            "{runId}/case": {"name": "a"},
            "/trigger": {"app": "default", "name": "bot"},
            "/flows/pull": {"name": "bot"},
            "/agents/pull": {"name": "helper"},
            "/eval/pull": {"name": "greets"},
        }

    def _measure(self):
        """Runs a suite that has thresholds and a conversation, here and as a client would."""
        suite = self.post("/v1/eval/ensure", {"name": "measured", "definition": MEASURED})[
            "suiteId"
        ]
        asked = {
            "suiteId": suite,
            "variant": "other",
            "label": "first",
            "selection": {"names": ["a"]},
        }
        run = self.post("/v1/eval/run", asked)["runId"]
        self.post("/v1/eval/reruns", asked | {"runId": run, "reruns": [{"case": "a", "repeat": 1}]})
        records = self.http.get(f"/v1/eval/runs/{run}/records").json()["results"]
        start = {"suiteId": suite, "variant": "other", "thresholds": MEASURED["thresholds"]}
        external = self.post("/v1/eval/runs", start)["runId"]
        self.post(
            f"/v1/eval/runs/{external}/results", {"results": [records[0] | {"id": f"run_{1:025}"}]}
        )

    def post(self, path, body):
        reply = self.http.post(path, json=body)
        assert reply.is_success, reply.text
        self.accepted.append((path, body))
        return reply.json()

    def use_real_ids(self, case):
        real = ChainMap(*(ids for piece, ids in reversed(self._real.items()) if piece in case.path))
        for fields in (case.path_parameters, case.query, case.body):
            if isinstance(fields, dict):
                fields.update({key: real[key] for key in fields.keys() & real.keys()})


def test_no_request_fails_the_server(serve, database_url, provider):
    try:
        import requests
        import schemathesis
    except ImportError:
        missing_program("schemathesis is not installed: pip install -e '.[frameworks]'")
    # It has no app, and every provider is the scripted one, so no request can make it call out.
    provider.script(any_model())
    server = serve(db=database_url, env=provider.env())
    failures, reached = [], set()

    def note(label, reply, sent):
        if reply.status_code >= 500:
            failures.append(f"{label} {ascii(sent)[:600]}: {reply.text}")
        elif reply.status_code < 300:
            reached.add(label)

    with server.http() as http, requests.Session() as session:
        session.trust_env = False
        stocked = Stocked(http)
        schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
        operations = [found.ok() for found in schema.get_all_operations()]
        # Reads go before the writes that would spoil them, and a case before its suite.
        operations.sort(key=lambda o: (o.method.upper() != "GET", -len(o.path)))

        @settings(bounded, max_examples=30)
        @given(data=st.data())
        def send_nearly_valid(path, body, data):
            # The document says only "object" of definitions, so these start from real ones.
            content = encoded(data.draw(changed(body)))
            note(f"POST {path}", http.post(path, content=content), content)

        @settings(bounded, max_examples=6)
        @given(data=st.data())
        def send(operation, mode, data):
            case = data.draw(operation.as_strategy(generation_mode=mode))
            if data.draw(st.integers(0, 3)) < 3:
                stocked.use_real_ids(case)
            headers = {"Authorization": f"Bearer {server.key}"}
            reply = case.call(server.url, session=session, headers=headers, timeout=60)
            note(operation.label, reply, (case.path_parameters, case.query, case.body))

        def fuzz(chosen):
            for number, operation in enumerate(chosen):
                seed(number)(send)(operation, schemathesis.GenerationMode.POSITIVE)
                with suppress(Unsatisfiable):  # It takes nothing that could be wrong.
                    seed(number)(send)(operation, schemathesis.GenerationMode.NEGATIVE)

        fuzz(o for o in operations if o.method.upper() != "DELETE")
        # Last first, so that a dataset is run before it has grown by many items.
        for number, (path, body) in enumerate(reversed(stocked.accepted)):
            seed(number)(send_nearly_valid)(path, body)
        fuzz(o for o in operations if o.method.upper() == "DELETE")

    unreached = {operation.label for operation in operations} - reached
    assert not failures, "\n".join([*failures, server.output])
    assert "Traceback" not in server.output, server.output
    assert len(unreached) < len(operations) / 3, unreached
