"""`http_target`, against a service on loopback."""

import gzip
import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evalgate import DefinitionError, http_target
from evalgate.definitions.catalog import Catalog
from evalgate.targets.base import TargetName

MIB = 1024 * 1024
TOKEN = "header-value-4417"
PASSWORD = "url-password-9921"
QUERY_KEY = "query-value-7730"
CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find"}}]}


class Handler(BaseHTTPRequestHandler):
    """Does what the request's variables say."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.client_address, dict(self.headers), sent))
        asked = sent.get("variables", {})
        echo = {"sent": sent, "path": self.path, "headers": dict(self.headers)}
        echo["token"] = self.headers.get("authorization", "").partition(" ")[2]
        content = asked.get("text", json.dumps(asked.get("json", echo))).encode()
        headers = {"content-type": "text/plain" if "text" in asked else "application/json"}
        fault = asked.get("fault")
        self.close_connection = bool(fault)
        if fault == "hang-up":
            return
        if fault == "packed":
            content, headers["content-encoding"] = gzip.compress(b"a" * 11 * MIB), "gzip"
        if fault != "endless":
            headers["content-length"] = 11 * MIB if fault == "declared" else len(content)
        self.send_response(asked.get("status", 200))
        for name, value in (headers | {"location": "/elsewhere"}).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(content)
            while fault == "endless":
                self.wfile.write(b"a" * MIB)

    def log_message(self, *args):
        pass


class Service(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture
def service(project):
    with Service(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        project.env |= {"URL": f"http://127.0.0.1:{server.server_port}/chat", "no_proxy": "*"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_replies_are_read_in_the_services_own_shape(project, service):
    project.suite(f"""
        import os
        URL, CALL = os.environ["URL"], {CALL!r}
        def case(name, *expect, messages=None, **variables):
            return Case(name, variables=variables, messages=messages, expect=[no_error(), *expect])
        def reply(**changed):
            return dict(data=dict(answer="Grüße"), turns=[CALL], docs=["a", "b"]) | changed
        said = [dict(role="user", content="hi")]
        whole = define_eval(target=http_target("whole", URL), cases=[
            case("default", json_field("sent", equals=dict(variables=dict(n=1), messages=said)),
                 messages=said, n=1),
            case("text", check(lambda run: run.output == "1.50", name="kept"), text="1.50"),
            case("untraced", used_no_tools()),
        ])
        own = define_eval(
            target=http_target("own", URL, body=lambda v, m: dict(q=v["n"]), output="sent.q"),
            cases=[case(f"n{{n}}", numeric(n), n=n) for n in range(64)],
        )
        paths = define_eval(
            target=http_target("rag", URL, output="data.answer", messages="turns", context="docs"),
            cases=[
                case("traced", contains("Grüße"), called_tool("find", times=1),
                     check(lambda run: run.context == ["a", "b"], name="context"), json=reply()),
                case("no-calls", used_no_tools(), json=reply(turns=[], docs=None)),
                case("missing", json=reply(data=dict(text="hello"))),
                case("not-messages", json=reply(turns=None)),
                case("not-json", text="<html>"),
            ],
        )
    """)
    done = project.gate()
    assert {name: s for name, s in done.statuses.items() if s != "passed"} == {
        "untraced": "failed",
        "missing": "errored",
        "not-messages": "errored",
        "not-json": "errored",
    }, done.output
    assert "output='data.answer' is not in the reply" in done.cases["missing"]["error"]
    assert '"hello"' in done.cases["missing"]["error"]
    assert "<html>" in done.cases["not-json"]["error"]
    assert len({client for client, _, sent in service.seen if "q" in sent}) <= 8


@pytest.mark.slow
def test_whose_fault_a_failure_is_and_nothing_is_sent_twice(project, service):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        project.suite(f"""
            import os
            URL = os.environ["URL"]
            up = define_eval(target=http_target("up", URL), graders=[no_error()], cases=[
                *(Case(str(s), variables=dict(status=s, text="why"))
                  for s in (307, 400, 404, 500, 429, 502, 503, 504)),
                *(Case(f, variables=dict(fault=f))
                  for f in ("hang-up", "declared", "endless", "packed")),
            ])
            down = define_eval(
                target=http_target("down", "http://127.0.0.1:{closed.getsockname()[1]}"),
                cases=[Case("down", expect=[no_error()])],
            )
        """)
        done = project.gate()
    too_large = ["declared", "endless", "packed"]
    assert done.statuses == {
        **dict.fromkeys(["307", "400", "404", "500", *too_large], "errored"),
        **dict.fromkeys(["429", "502", "503", "504", "hang-up", "down"], "undecided"),
    }, done.output
    assert all("limit of 10 MiB" in done.cases[name]["error"] for name in too_large)
    assert "answered 500: why" in done.cases["500"]["error"]
    assert "redirect to /elsewhere" in done.cases["307"]["error"]
    assert len(service.seen) == 12


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_key_ends_the_invocation(project, service, status):
    project.suite(f"""
        import os
        suite = define_eval(
            target=http_target("app", os.environ["URL"]),
            cases=[Case("a", variables=dict(status={status}), expect=[no_error()])],
        )
    """)
    done = project.gate()
    assert done.code == 2
    assert f"answered {status}" in done.output
    assert "Check the headers=" in done.output


@pytest.mark.slow
def test_echoed_credentials_reach_graders_and_no_report_or_store(project, service):
    project.suite(f"""
        import os
        URL = os.environ["URL"]
        cases = [
            Case("echo", expect=[not_contains("value-")]),
            Case("error", variables=dict(status=500), expect=[no_error()]),
        ]
        bearer = http_target("bearer", URL, headers=dict(Authorization="Bearer {TOKEN}\\n"))
        basic = http_target("basic", URL.replace("//", "//me:{PASSWORD}@") + "?key={QUERY_KEY}")
        suites = [define_eval(target=target, cases=cases) for target in (bearer, basic)]
    """)
    done = project.gate(stored=True)
    assert [[c["status"] for c in s["cases"]] for s in done.report["suites"]] == [
        ["failed", "errored"]
    ] * 2, done.output
    tokens = {headers["authorization"].split()[1] for _, headers, _ in service.seen}
    assert TOKEN in tokens
    assert len(tokens) == 2
    files = [done.root / "report.json", done.root / "junit.xml", *done.root.glob(".evalgate/*.*")]
    kept = done.output.encode() + b"".join(file.read_bytes() for file in files)
    assert b"[masked:authorization]" in kept
    assert not [secret for secret in (*tokens, PASSWORD, QUERY_KEY) if secret.encode() in kept]


@pytest.mark.parametrize("mocks", [[{"toolName": "find", "output": 1}], []])
def test_mocks_are_refused_even_when_a_local_tool_has_the_name(project, service, mocks):
    project.suite(f"""
        import os
        @tool
        def find(): ...
        suite = define_eval(
            target=http_target("app", os.environ["URL"]),
            recorded_tool_mode="continue",
            cases=[Case("a", tool_mocks={mocks}, expect=[no_error()])],
        )
    """)
    done = project.gate()
    assert (done.code, service.seen) == (2, [])
    assert "whose tools run inside the service" in done.output


def test_a_server_builds_none_from_what_a_request_saved():
    def find(**definition):
        saved = {"type": "flow", "id": "1", "name": "a", "definition": {"name": "a", **definition}}
        return Catalog(saved=[saved]).for_requests().find_target(TargetName("flow", "a"))

    url = "http://127.0.0.1/chat"
    assert find(external=True, url=url) is None
    with pytest.raises(DefinitionError, match="steps is missing"):
        find(url=url)
    with pytest.raises(DefinitionError, match="http_target"):
        find(steps=[{"type": "http_target", "name": "call", "config": {"url": url}}])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": " "}, "takes a name first"),
        ({"url": None}, "url must be"),
        ({"url": "127.0.0.1:3000/chat"}, "url must be"),
        ({"url": f"http://me:{PASSWORD}@127.0.0.1:port"}, "url must be"),
        ({"headers": [TOKEN]}, "headers must be a dict"),
        ({"headers": {f"X-Key: {TOKEN}": ""}}, "one word"),
        ({"headers": {"X-Key": None}}, "check that it is set"),
        ({"headers": {"X-Key": f"{TOKEN}\r\nOther: 1"}}, "one line"),
        ({"headers": {"Content-Length": "1"}}, "follows from the body"),
        ({"body": {"q": 1}}, "function of two arguments"),
        ({"body": lambda variables: variables}, "function of two arguments"),
        ({"output": "items[*]"}, "output: invalid path"),
        ({"context": ["docs"]}, "context must be a path"),
    ],
)
def test_a_faulty_definition_is_refused_without_quoting_a_secret(arguments, message):
    with pytest.raises(DefinitionError, match=message) as refused:
        http_target(**{"name": "app", "url": "http://127.0.0.1"} | arguments)
    assert TOKEN not in str(refused.value)
    assert PASSWORD not in str(refused.value)
