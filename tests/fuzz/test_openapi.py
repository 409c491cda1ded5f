"""Schemathesis sends what the OpenAPI document allows and forbids. Nothing may get a 5xx."""

import re
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from support.mutations import changed, encoded
from support.project import missing_program
from support.stored import result

pytestmark = pytest.mark.slow

# A request changes the server, so a failing one could not be replayed to shrink it.
bounded = settings(phases=[Phase.generate], suppress_health_check=list(HealthCheck))

STEP = {"type": "template", "name": "say", "config": {"template": "hi {{who}}"}}
GRADERS = [{"kind": "contains", "value": "hi"}]
INPUT = {"variables": {"who": "you"}}
SUITE = {
    "name": "greets",
    "target": {"flow": "bot"},
    "cases": [{"name": "a", "input": INPUT, "expect": GRADERS, "tags": ["t"]}],
}


class Stocked:
    """A server with one of each thing in it, so that requests get past "not found"."""

    def __init__(self, http):
        self.http = http
        self.accepted = []
        flow = {"name": "bot", "definition": {"name": "bot", "steps": [STEP]}}
        flow_id = self.post("/v1/flows/ensure", flow)["flowId"]
        agent = {"name": "helper", "definition": {"name": "helper", "config": {"model": "gpt-4o"}}}
        self.post("/v1/agents/ensure", agent)
        suite = self.post("/v1/eval/ensure", {"name": "greets", "definition": SUITE})["suiteId"]
        case = {"name": "b", "input": INPUT, "graders": GRADERS, "expected": {"text": "hi"}}
        [case] = self.post(f"/v1/eval/suites/{suite}/cases", {"cases": [case]})["cases"]
        self.post("/v1/eval/run", {"definition": SUITE, "virtual": True})
        run = self.post(f"/v1/eval/suites/{suite}/run", {"repeats": 1})["runId"]
        start = {"suiteId": suite, "cases": [{"name": "a", "tags": ["t"]}], "minScore": 1}
        open_run = self.post("/v1/eval/runs", start)["runId"]
        self.post(f"/v1/eval/runs/{open_run}/results", {"results": [result("a", output="hi")]})
        dataset = self.post("/v1/datasets", {"name": "people"})["id"]
        self.post(f"/v1/datasets/{dataset}/items/bulk", {"items": [{"input": {"who": "me"}}]})
        self.post(f"/v1/datasets/{dataset}/eval", {"workflow": "bot", "label": "first"})
        [eval_set] = http.get(f"/v1/datasets/{dataset}/eval-runs").json()
        execution = http.get("/v1/runs").json()[-1]["id"]
        self.post(f"/v1/runs/{execution}/scores", {"name": "tone", "value": 0.5})
        self._by_collection = {
            "suites": suite,
            "datasets": dataset,
            "eval-sets": eval_set["id"],
            "runs": execution,
            "eval": run,
        }
        self._by_name = {
            **dict.fromkeys(("suiteId", "evalSuiteId"), suite),
            **dict.fromkeys(("executionId", "with"), execution),
            "runId": run,
            "caseId": case["id"],
            "flowId": flow_id,
            "case": "a",
            "workflow": "bot",
            "step": "say",
        }

    def post(self, path, body):
        reply = self.http.post(path, json=body)
        assert reply.is_success, reply.text
        self.accepted.append((path, body))
        return reply.json()

    def use_real_ids(self, case):
        for fields in (case.path_parameters, case.query, case.body):
            if isinstance(fields, dict):
                fields.update({key: self._by_name[key] for key in fields.keys() & self._by_name})
        if found := re.search(r"([\w-]+)/\{id\}", case.path):
            case.path_parameters["id"] = self._by_collection[found[1]]


def test_no_request_fails_the_server(serve, database_url):
    try:
        import requests
        import schemathesis
    except ImportError:
        missing_program("schemathesis is not installed: pip install -e '.[frameworks]'")
    # It has no provider key and no app, so no request can make it call out.
    server = serve(db=database_url)
    failures, reached = [], set()

    def note(label, reply, request):
        if reply.status_code >= 500:
            failures.append(f"{label} {ascii(request)[:600]}: {reply.text}")
        elif reply.status_code < 300:
            reached.add(label)

    with server.http() as http, requests.Session() as session:
        session.trust_env = False
        stocked = Stocked(http)
        schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
        operations = [found.ok() for found in schema.get_all_operations()]
        # What deletes goes last, and a suite after its case.
        operations.sort(key=lambda o: (o.method.upper() == "DELETE", -len(o.path)))

        @settings(bounded, max_examples=30)
        @given(data=st.data())
        def send_nearly_valid(path, body, data):
            # The document says only "object" of definitions, so these start from real ones.
            content = encoded(data.draw(changed(body)))
            note(path, http.post(path, content=content), content)

        for number, (path, body) in enumerate(stocked.accepted):
            seed(number)(send_nearly_valid)(path, body)
        reached.clear()

        @settings(bounded, max_examples=6)
        @given(data=st.data())
        def send(operation, mode, data):
            case = data.draw(operation.as_strategy(generation_mode=mode))
            if data.draw(st.integers(0, 3)) < 3:
                stocked.use_real_ids(case)
            headers = {"Authorization": f"Bearer {server.key}"}
            reply = case.call(server.url, session=session, headers=headers, timeout=60)
            note(operation.label, reply, (case.path_parameters, case.query, case.body))

        for number, operation in enumerate(operations):
            seed(number)(send)(operation, schemathesis.GenerationMode.POSITIVE)
            with suppress(Unsatisfiable):  # It takes nothing that could be wrong.
                seed(number)(send)(operation, schemathesis.GenerationMode.NEGATIVE)

    assert not failures, "\n".join([*failures, server.output])
    assert "Traceback" not in server.output, server.output
    assert len(reached) > len(operations) * 2 / 3, {o.label for o in operations} - reached
