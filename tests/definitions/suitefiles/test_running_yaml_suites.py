"""The command finds, selects and reports YAML suites as it does those in Python."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SUITE = """\
name: triage
target: {python: "app:triage"}
cases:
  - {name: right, message: a, expect: [{contains: a}]}
  - name: wrong
    message: b
    expect: [{contains: c}]
"""
ECHO = "def triage(message): return message"


@pytest.mark.slow
def test_failures_have_their_lines_and_each_folder_its_own_modules(project):
    project.write("a/app.py", ECHO)
    project.write("a/triage.eval.yaml", SUITE)
    project.write("b/app.py", "def triage(message): return 'abc'")
    second = SUITE.replace("name: triage", "name: other")
    project.write("b/two.eval.yml", f"{second}---\n{second.replace('other', 'third')}")
    project.write("c/unselected.eval.yaml", "name: c\ntarget: {flow: none}\ncases: rows.eval.yaml")
    project.write("c/rows.eval.yaml", "- {message: a, expect: [no_error]}")
    project.write("c/model_eval.yaml", "target: production\ncases: 3")

    done = project.gate("a/triage.eval.yaml", "b/two")

    assert done.code == 1, done.output
    statuses = {suite["name"]: suite["status"] for suite in done.report["suites"]}
    assert statuses == {"triage": "failed", "other": "passed", "third": "passed"}
    assert "FAIL a/triage.eval.yaml:5" in done.stdout
    assert "a/triage.eval.yaml --case wrong" in done.stdout.partition("rerun:")[2]


@pytest.mark.slow
def test_no_suite_is_passed_over(project):
    project.write("app.py", ECHO)
    project.write("broken.py", "import no_such_library")
    misnamed = ["a.evals.yaml", "b_eval.yaml", "c-eval.yml", "d.eval.YAML", "e.eval.yaml.txt"]
    for name in [*misnamed, "one.eval.yaml"]:
        project.write(name, SUITE)
    project.write("two.eval.yaml", SUITE.replace("message: b", "message: c"))
    project.write("three.eval.yaml", SUITE.replace("app:", "broken:"))
    project.write("rows.eval.yaml", "- {message: a}")

    done = project.gate()

    assert done.code == 2
    said = " ".join(done.output.split())
    assert said.count("never runs under this name") == len(misnamed)
    assert "one.eval.yaml:1 and two.eval.yaml:1" in said
    assert "three.eval.yaml:2" in said
    assert "broken.py:1" in said
    assert "it has no target" in said
    assert "Traceback" not in said


@pytest.mark.slow
def test_an_http_target_fills_its_body_and_keeps_its_key(project):
    received = []

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            received.append((self.headers["x-pin"], body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"answer": self.headers["x-pin"]}).encode())

    suite = """
        target:
          http:
            url: http://127.0.0.1:${PORT}/${ROUTE:-chat}
            headers: {X-Pin: "${PIN}"}
            body: {n: "{{n}}", q: "Say {{message}}", all: "{{messages}}", kept: "$${PIN}"}
            output: answer
        concurrency: 1
        graders: [{contains: nothing}]
        cases: [{name: one, n: 1, message: "${PIN} {{n}}"}, {name: talk, n: 2, turns: [a, b]}]
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.env |= {"PORT": str(server.server_port), "PIN": "made-up-7f3a9c1e"}
        project.write("api.eval.yaml", suite)
        done = project.gate()
        project.write("api.eval.yaml", suite.replace("n: 2, ", ""))
        refused = project.gate(stored=True)
        server.shutdown()

    assert done.code == 1, done.output
    assert "made-up-7f3a9c1e" not in done.output
    said = "${PIN} {{n}}"
    first = {"n": 1, "q": f"Say {said}", "all": [{"role": "user", "content": said}]}
    assert received[0] == ("made-up-7f3a9c1e", first | {"kept": "${PIN}"})
    assert [len(body["all"]) for _, body in received] == [1, 1, 3]
    assert refused.code == 2
    assert "(api.eval.yaml:10): {{n}} is used, but nothing defines 'n'" in refused.output


@pytest.mark.slow
def test_an_edited_target_is_neither_resumed_nor_merged(project):
    suite = "target: {command: [sh, -c, exit 75]}\ngraders: no_error\ncases: [{a: 1}, {a: 2}]"
    project.write("x.eval.yaml", suite)
    project.cli("run", "--shard", "1/2", "--json", "1.json")
    assert project.cli("run").code == 3
    project.write("x.eval.yaml", suite.replace("75", "0"))
    resumed = project.cli("run", "--resume")
    project.cli("run", "--shard", "2/2", "--json", "2.json")
    merged = project.cli("merge", "1.json", "2.json")

    assert (resumed.code, "x.eval.yaml" in resumed.output) == (2, True), resumed.output
    assert (merged.code, "code" in merged.output) == (2, True), merged.output


@pytest.mark.slow
def test_pytest_collects_it(project):
    project.write("app.py", ECHO)
    project.write("evals/triage.eval.yaml", SUITE)
    done = project.cli("--evalgate", "evals/triage.eval.yaml", program="pytest")
    assert "FAILED evals/triage.eval.yaml::triage::wrong" in done.stdout
    assert "1 failed, 1 passed" in done.stdout


@pytest.mark.slow
def test_an_unset_variable_stops_only_a_run_of_its_suite(project):
    cases = "cases: [{message: hi, expect: [no_error]}]\n"
    project.write("local.eval.yaml", "target: {command: cat}\n" + cases)
    project.write("remote.eval.yaml", "target:\n  http:\n    url: ${NOT_SET_ANYWHERE}\n" + cases)

    assert project.gate("local.eval.yaml").code == 0
    whole = project.gate()
    assert whole.code == 2
    assert "NOT_SET_ANYWHERE is not set (remote.eval.yaml:3)" in whole.output
