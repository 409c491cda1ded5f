"""What every route shares: keys, limits, the shape of errors, and the OpenAPI document."""

import json
import re
import socket

import httpx
import pytest
from jsonschema import Draft202012Validator

from evalgate.schema.limits import MAX_REQUEST_BYTES, MIB
from evalgate.service.operations import OPERATIONS

ENSURE = "/v1/eval/ensure"
APP = """
import asyncio, os, sys
from evalgate import flow

async def leave():
    sys.exit(0)

@flow("rude")
async def rude(ctx, how):
    print("noise", os.environ["SHOP_API_KEY"])
    if how == "exit":
        sys.exit(0)
    if how == "hard":
        os._exit(0)
    if how == "task":
        await asyncio.create_task(leave())
    return "fine"
"""


@pytest.fixture(scope="module")
def server(module_serve):
    (module_serve.root / "shop.py").write_text(APP)
    return module_serve(apps=["shop"], env={"SHOP_API_KEY": "hunter2-hunter2"})


@pytest.fixture(scope="module")
def http(server):
    with server.http() as client:
        yield client


def definition(*hows):
    cases = [
        {"name": how, "input": {"variables": {"how": how}}, "expect": [{"kind": "no_error"}]}
        for how in hows
    ]
    return {"name": "rude", "target": {"flow": "rude"}, "cases": cases}


def test_health_is_open_and_every_operation_needs_a_key(server):
    assert server.url.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        assert stranger.get("/health").json()["status"] == "ok"
        for operation in OPERATIONS.values():
            path = re.sub(r"\{\w+\}", "x", operation.path)
            for given in (b"", b"Bearer", b"Bearer nope\xff", b"Basic " + server.key.encode()):
                reply = stranger.request(operation.method, path, headers={"Authorization": given})
                assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
                assert "evalgate keys create" in reply.json()["error"]


def test_unknown_routes_and_methods_are_json_errors(http):
    assert "/v1/nothing" in http.get("/v1/nothing").json()["error"]
    assert http.get("/v1/nothing").status_code == 404
    reply = http.put("/v1/eval/suites")
    assert reply.status_code == 405
    assert {"GET", "POST"} <= set(reply.headers["allow"].split(", "))
    assert "PUT" in reply.json()["error"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "not valid JSON"),
        (b'{"name": "\xff"}', "not valid JSON"),
        (b'{"name": NaN}', "finite"),
        (b'{"name": 1e999}', "finite"),
        (b'{"name": ' + b"9" * 5000 + b"}", "digits"),
        (b"[]", "JSON object"),
        (b"null", "JSON object"),
        (b'{"name": ' + b"[" * 200 + b"]" * 200 + b"}", "100 levels"),
        (b"[" * 200_000, "100 levels"),
        (b"", "name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_400(http, body, message):
    reply = http.post(ENSURE, content=body)
    assert reply.status_code == 400
    assert message in reply.json()["error"]
    assert set(reply.json()["details"][0]) == {"path", "message"}


def test_a_wrong_key_or_size_is_refused_before_the_body_is_sent(server):
    for key, size, status in (("nope", 10, b"401"), (server.key, MAX_REQUEST_BYTES + 1, b"413")):
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            connection.sendall(
                f"POST {ENSURE} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
                f"Content-Length: {size}\r\n\r\n".encode()
            )
            assert connection.recv(100).split()[1] == status


def test_a_chunked_body_past_the_limit_is_413(http):
    reply = http.post(ENSURE, content=(b" " * MIB for _ in range(65)))
    assert reply.status_code == 413
    assert "64 MiB" in reply.json()["error"]


def test_replies_are_ascii_and_keep_any_text(http):
    wanted = definition("é\0\ud800")
    reply = http.post("/v1/eval/run", content=json.dumps({"definition": wanted, "virtual": True}))
    assert reply.content.isascii()
    assert reply.json()["cases"][0]["name"] == "é\0\ud800"


@pytest.mark.slow
def test_a_target_that_exits_or_prints_harms_only_its_case(server, http):
    request = {"definition": definition("exit", "hard", "task", "stay"), "virtual": True}
    cases = http.post("/v1/eval/run", json=request).json()["cases"]
    assert [case["status"] for case in cases] == ["errored"] * 3 + ["passed"]
    assert http.get("/health").status_code == 200
    assert "hunter2" not in server.output


def test_an_idempotency_key_header_names_one_run(http):
    once = {"Idempotency-Key": "once"}
    ensured = http.post(ENSURE, json={"name": "rude", "definition": definition("a")}, headers=once)
    path = f"/v1/eval/suites/{ensured.json()['suiteId']}/run"
    first, again, other = (http.post(path, headers=h).json()["runId"] for h in (once, once, {}))
    assert first == again != other


@pytest.mark.slow
def test_the_openapi_document_describes_every_operation(http):
    reply = http.get("/openapi.json")
    document = reply.json()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text)) <= set(schemas)
    for name, operation in OPERATIONS.items():
        described = document["paths"][operation.path][operation.method.lower()]
        assert described["operationId"] == name
        in_path = [p["name"] for p in described["parameters"] if p["in"] == "path"]
        assert in_path == re.findall(r"\{(\w+)\}", operation.path)
    body = document["paths"][ENSURE]["post"]["requestBody"]["content"]["application/json"]["schema"]
    Draft202012Validator.check_schema(body)
    assert "contentHash" in body["properties"]


@pytest.mark.slow
def test_keys_are_created_listed_and_revoked(server, project):
    flags = ["--account", "acme", "--scope", "EVALS:READ", "--daily-limit", "7"]
    key = project.cli("keys", "create", "--db", server.db, *flags).stdout.removesuffix("\n")
    with server.http(key) as reader:
        assert reader.get("/v1/eval/suites").status_code == 200
        assert reader.post(ENSURE, json={"name": "a"}).status_code == 403
        listed = project.cli("keys", "list", "--db", server.db).stdout
        key_id, ending, *_, status, limit, scopes = re.search(".* acme .*", listed)[0].split()
        assert (ending, status, limit, scopes) == (key[-4:], "active", "7", "EVALS:READ")
        assert project.cli("keys", "revoke", key_id, "--db", server.db).code == 0
        assert reader.get("/v1/eval/suites").status_code == 401
    assert not any(key.encode() in file.read_bytes() for file in server.root.glob("*.db*"))


def test_a_port_in_use_is_exit_2(server, project):
    done = project.cli("serve", "--port", server.port)
    assert done.code == 2
    assert re.search(rf"port {server.port}: Address already in use.*--port", done.stderr)
