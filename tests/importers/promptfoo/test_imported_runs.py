"""Imported suites send what promptfoo sends, through the real commands."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.provider import Say

pytestmark = pytest.mark.slow


def imported(project, config, code=0):
    project.write("promptfooconfig.yaml", config)
    done = project.cli("import", "promptfoo", "promptfooconfig.yaml", "--out", "evals")
    assert done.code == code, done.output
    return done


def verdicts(done):
    return {s.get("variant"): [c["status"] for c in s["cases"]] for s in done.report["suites"]}


def test_prompts_by_providers_are_variants_and_an_edited_prompt_is_gated(project, provider):
    provider.script(lambda call: Say(call.text, stop="length" if call.model == "gpt-4o" else None))
    project.write("chat.json", '[{"role": "user", "content": "Say {{q}}"}]')
    imported(
        project,
        f"""
        prompts: [file://chat.json, {{label: loud, raw: "{{{{q | upper}}}}"}}]
        providers:
          - {{id: "openai:gpt-4o", label: gpt, config: {{apiBaseUrl: "{provider.url}/v1"}}}}
          - {{id: "anthropic:messages:claude-haiku-4-5", label: claude}}
        tests: [{{vars: {{q: 'a "b"'}}, assert: [{{type: contains, value: 'Say a "b"'}}]}}]
        """,
    )
    assert verdicts(project.gate(env=provider.env())) == {
        "chat on gpt": ["passed"],
        "loud on gpt": ["failed"],
        "chat on claude": ["passed"],
        "loud on claude": ["failed"],
    }
    assert {(c.body["temperature"], c.body["max_tokens"]) for c in provider.calls} == {(0, 1024)}
    project.write("chat.json", '[{"role": "user", "content": "Do not say it"}]')
    assert project.gate("--variant", "chat on gpt", env=provider.env()).code == 1


def test_python_providers_and_prompts_are_called_only_by_a_run(project):
    project.write("words.py", "GREETING = 'Hi'")
    project.write(
        "app.py",
        """
        from words import GREETING
        open("loaded", "w").close()

        def build(context):
            return GREETING + " {{q}}"

        async def call_api(prompt, options, context):
            if context["vars"]["q"] == "bad":
                return {"error": "no luck"}
            return {"output": prompt + options["config"]["end"], "cost": 0.5}
        """,
    )
    imported(
        project,
        """
        prompts: ["file://app.py:build"]
        providers: [{id: "file://app.py", config: {end: "!"}}]
        tests:
          - {vars: {q: Ada}, assert: [{type: equals, value: Hi Ada!}, {type: cost, threshold: 1}]}
          - {vars: {q: Bo}, assert: [{type: cost, threshold: 0.1}]}
          - {vars: {q: bad}}
          - {vars: {q: bad}, providerOutput: given, assert: [{type: equals, value: given}]}
        """,
    )
    assert not (project.root / "loaded").exists()
    assert verdicts(project.gate()) == {None: ["passed", "failed", "errored", "passed"]}


class _Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.seen.append((self.command, self.path, self.headers["authorization"], body))
        reply = json.dumps({"said": [{"text": "fine"}]}).encode()
        self.send_response(503 if "down" in self.path + body else 200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_PUT = do_GET

    def log_message(self, *_):
        pass


def test_an_http_provider_gets_its_request_and_its_outage_is_undecided(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mirror) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        config = """
            prompts: ["{{q}}"]
            providers:
              - id: URL/put
                label: app
                config:
                  method: PUT
                  headers: {Authorization: Bearer made-up-token-123}
                  body: {ask: "{{prompt}}", ids: "{{ids | dump}}"}
                  transformResponse: json.said[0].text
              - id: URL/get
                config:
                  queryParams: {q: "{{prompt}}"}
                  transformResponse: (r) => r.said?.[0].text
            defaultTest: {vars: {ids: [1]}, assert: [{type: equals, value: fine}]}
            tests: [{vars: {q: 'a "b"'}}, {vars: {q: down}}]
            """
        done = imported(project, config.replace("URL", f"http://127.0.0.1:{server.server_port}"))
        assert "Set APP_AUTHORIZATION" in done.stdout
        unset = project.gate()
        done = project.gate(env={"APP_AUTHORIZATION": "made-up-token-123"})
        server.shutdown()
    assert (unset.code, "needs APP_AUTHORIZATION" in unset.output) == (2, True)
    assert verdicts(done) == {name: ["passed", "undecided"] for name in ("app", "http")}
    put = ("PUT", "/put", "Bearer made-up-token-123", r'{"ask":"a \"b\"","ids":[1]}')
    assert {put, ("GET", "/get?q=a+%22b%22", None, "")} <= set(server.seen)


def test_what_is_not_carried_over_fails_the_import_and_the_gate(project):
    config = "{providers: [echo], tests: [{vars: {prompt: a}}, {vars: {prompt: b}, asert: []}]}"
    assert '"asert"' in imported(project, config, code=1).stdout
    done = project.gate()
    assert (done.code, verdicts(done)) == (1, {None: ["passed", "failed"]})
    assert "overwrites nothing" in imported(project, config, code=2).stderr
