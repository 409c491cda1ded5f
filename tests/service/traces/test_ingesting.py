"""From spans to stored runs, their scores and their cases."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select
from support.production import refund_trace, request, span
from support.project import shared_file
from support.stored import Blocking

from evalgate import Case, define_eval, http_target, no_error, tool
from evalgate.client.ensure import ensure_suite
from evalgate.client.traces import import_traces, read_traces
from evalgate.schema.errors import ConfigError
from evalgate.schema.refusals import Invalid, LimitReached
from evalgate.service.traces import assembling, ingesting
from evalgate.store import traces
from evalgate.store.tables.runs import runs
from evalgate.store.tables.traces import span_batches


@pytest.fixture
def later(backend, monkeypatch):
    """Lets seconds pass, and sweeps as a server does. Gives the runs that scorers would hear of."""
    passed = []
    clock = SimpleNamespace(time=lambda: time.time() + sum(passed))
    for module in (assembling, ingesting, traces):
        monkeypatch.setattr(module, "time", clock)

    def wait(seconds):
        passed.append(seconds)
        service = backend.backend._service
        assembling.settle_due(service)
        with service.store.write("test") as connection:
            marked = runs.c.unannounced_since.is_not(None)
            taken = runs.update().where(marked).values(unannounced_since=None)
            return [*connection.scalars(taken.returning(runs.c.id))]

    return wait


def listed(backend):
    return backend.list_runs(runType="trace")["runs"]


def calls(backend, run_id):
    return [call["name"] for call in backend.get_journal(id=run_id)["toolCalls"]]


def batches(backend):
    with backend.backend._service.store.read() as connection:
        return connection.scalar(select(func.count()).select_from(span_batches))


def imported(backend, *files):
    return asyncio.run(import_traces(backend.backend, read_traces(files)))


@pytest.mark.slow
def test_the_real_traces_import_once_with_their_figures(backend):
    files = [shared_file(f"data/otel-{name}.json") for name in ("genai-tempo", "openinference-rag")]
    first, again = (imported(backend, *files)["traces"] for _ in range(2))
    assert [(t["isNew"], t["complete"]) for t in first] == [(True, True)] * 2
    assert again == [trace | {"isNew": False} for trace in first]
    agent, rag = (trace["runId"] for trace in first)
    with backend.backend._service.store.read() as connection:
        details = dict(connection.execute(select(runs.c.id, runs.c.detail)).all())

    def figures(run_id):
        usage = details[run_id]["usage"]
        return len(usage), *(sum(u[k] for u in usage) for k in ("inputTokens", "outputTokens"))

    assert len(details) == 2
    assert (figures(agent), calls(backend, agent)) == ((2, 4648, 129), ["helm_list_releases"])
    assert (figures(rag), len(details[rag]["context"])) == ((1, 629, 19), 3)


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 1, 2), (1, 0, 2)])
def test_batches_in_any_order_make_one_run_that_is_scored_once(backend, later, order):
    spans = refund_trace(1)
    for at in order:
        assert backend.export_traces(request(spans[at])) == {}
        assert later(6) == []
    [run_id] = later(6)
    assert backend.export_traces(request(*spans)) == {}
    assert later(60) == []
    [run] = listed(backend)
    assert (run["id"], run["workflowName"], run["status"]) == (run_id, "shop", "succeeded")
    assert (run["result"], run["aiTokens"]) == ("It is refunded.", 35)
    assert calls(backend, run_id) == ["refund"]


def test_an_incomplete_trace_is_undecided_and_unscored_until_the_rest_comes(backend, later):
    root, *children = refund_trace(1)
    backend.export_traces(request(*children))
    assert (later(20), listed(backend)) == ([], [])
    assert later(20) == []
    [run] = listed(backend)
    assert run["errorKind"] == "undecided"
    with pytest.raises(Invalid, match=r"span 0+1 never arrived"):
        backend.preview_capture(executionId=run["id"])
    later(7200)
    backend.export_traces(request(root))
    assert later(11) == [run["id"]]
    assert [each["status"] for each in listed(backend)] == ["succeeded"]


def test_a_late_span_is_scored_again_only_if_it_changes_what_is_graded(backend, later):
    root, chat, call = refund_trace(1)
    backend.export_traces(request(root, chat))
    [run_id] = later(11)
    backend.export_traces(request(span(1, 8, 1, "flush the cache")))
    assert later(11) == []
    backend.export_traces(request(call))
    assert later(11) == [run_id]
    assert (later(3601), batches(backend)) == ([], 0)
    assert backend.export_traces(request(root, chat, call)) == {}
    refused = backend.export_traces(request(span(1, 9, 1, "too late")))["partialSuccess"]
    assert refused["rejectedSpans"] == "1"
    assert (len(listed(backend)), calls(backend, run_id)) == (1, ["refund"])


def test_a_service_behind_a_silent_caller_is_scored_and_a_health_check_is_not(backend, later):
    _, *children = refund_trace(1)
    entry = span(1, 1, 99, "POST /chat", kind=2)
    backend.export_traces(request(entry, *children, span(2, 1, None, "GET /health")))
    [run_id] = later(31)
    assert len(listed(backend)) == 2
    assert backend.get_flow_run(id=run_id)["traceId"] == entry["traceId"]


def test_bad_spans_are_rejected_and_keep_their_trace_from_being_scored(backend, later, monkeypatch):
    monkeypatch.setattr(ingesting, "MAX_STEPS", 3)
    root, chat, call = refund_trace(1)
    cycle = [span(2, 1, 2, "a"), span(2, 2, 1, "b")]
    sent = request(root, chat, call | {"spanId": "?"}, *cycle, *refund_trace(3), *refund_trace(4))
    assert backend.export_traces(sent)["partialSuccess"]["rejectedSpans"] == "3"
    past = backend.export_traces(request(span(4, 4, 1, "one more")))["partialSuccess"]
    assert "past the limit of 3 spans" in past["errorMessage"]
    backend.export_traces(request(span(5, 1, 2, "a")))
    backend.export_traces(request(span(5, 2, 1, "b")))
    assert len(later(31)) == 1
    kinds = {int(run["traceId"], 16): run["errorKind"] for run in listed(backend)}
    assert kinds == {1: "undecided", 3: None, 4: "undecided", 5: "undecided"}


def test_waiting_spans_are_bounded(backend, later, monkeypatch):
    monkeypatch.setattr(ingesting, "MAX_WAITING_BYTES", 700)
    backend.export_traces(request(span(1, 2, 1, "waits")))
    with pytest.raises(LimitReached, match="send these again"):
        backend.export_traces(request(span(2, 2, 1, "waits")))
    assert backend.export_traces(request(*refund_trace(3))) == {}
    later(31)
    assert backend.export_traces(request(span(2, 2, 1, "waits"))) == {}


def test_secrets_reach_no_table(backend, db_file, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-shop-4f9a8b7c6d5e")
    header = {"http.request.header.authorization": "Bearer unknown-to-us"}
    spans = refund_trace(1, "My key is sk-shop-4f9a8b7c6d5e")
    backend.export_traces(request(*spans, span(2, 2, 1, "sk-shop-4f9a8b7c6d5e", header)))
    stored = b"".join(file.read_bytes() for file in db_file.parent.iterdir())
    assert b"[masked:SHOP_API_KEY]" in stored
    assert b"4f9a8b7c6d5e" not in stored
    assert b"unknown-to-us" not in stored


@pytest.mark.slow
def test_prune_clears_abandoned_spans_and_those_of_deleted_runs(project, monkeypatch):
    with Blocking(project.root) as backend:
        backend.export_traces(request(*refund_trace(1), span(2, 2, 1, "still waits")))
        monkeypatch.setattr(ingesting, "ROOTLESS_SECONDS", -100)
        backend.export_traces(request(span(3, 2, 1, "abandoned")))
        done = project.cli("prune", "--keep", "0")
        assert "Deleted 1 other run, 1 trace buffer" in done.stdout, done.output
        assert batches(backend) == 1


def test_every_form_of_file_gives_the_same_trace(tmp_path):
    parts = [request(each) for each in refund_trace(1)]
    lines = "\r\n\r\n".join(map(json.dumps, parts))
    forms = {
        "list.json": json.dumps(parts, indent=2).encode(),
        "lines.jsonl": lines.encode("utf-8-sig"),
        "redirected.json": lines.encode("utf-16"),
        "tempo.json": json.dumps({"batches": [p["resourceSpans"][0] for p in parts]}).encode(),
    }
    found = []
    for name, data in forms.items():
        (tmp_path / name).write_bytes(data)
        found.append(read_traces([tmp_path / name]).spans)
    assert [len(spans) for spans in found[0].values()] == [3]
    assert found == [found[0]] * len(forms)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no span"),
        (b'{}\n{"resourceSpans": [', "t.json:2: it is not valid JSON"),
        (b'{}\n\n{"data": []}', "t.json:3: these are not OTLP traces"),
        (b"\x0a\xff\xfe\x12", "not UTF-8"),
        (b"[" * 100_000, "nested past"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, data, message):
    (tmp_path / "t.json").write_bytes(data)
    with pytest.raises(ConfigError, match=message):
        read_traces([tmp_path / "t.json"])


def capture(backend, target, example, spans):
    suite = define_eval(target=target, graders=[no_error()], cases=[Case("a", **example)])
    suite_id = asyncio.run(ensure_suite(backend.backend, suite))["suiteId"]
    [trace] = backend.import_traces(request(*spans))["traces"]
    return backend.capture_case(id=suite_id, executionId=trace["runId"])


SERVICE = http_target("support", "http://127.0.0.1:9/chat")
ASKED = "Refund order 7"


@pytest.mark.parametrize(
    ("example", "wanted", "missing"),
    [
        ({"variables": {"q": "Hi"}}, {"variables": {"q": ASKED}}, None),
        ({"variables": {"message": "Hi", "u": "7"}}, {"variables": {"message": ASKED}}, ["u"]),
        (
            {"messages": [{"role": "user", "content": "Hi"}]},
            {"messages": [{"role": "user", "content": ASKED}]},
            None,
        ),
        ({"turns": ["Hi"]}, {"turns": [ASKED]}, None),
    ],
)
def test_a_captured_trace_has_the_shape_of_the_suites_cases(backend, example, wanted, missing):
    reply = capture(backend, SERVICE, example, refund_trace(1))
    assert reply["case"]["input"] == wanted
    assert (reply.get("missingVariables"), reply["replayable"]) == (missing, not missing)


@pytest.mark.slow
def test_a_trace_without_content_cannot_be_captured_nor_any_trace_forked(backend):
    with pytest.raises(Invalid, match="does not hold its input"):
        capture(backend, SERVICE, {"turns": ["Hi"]}, refund_trace(1, content=False))
    with pytest.raises(Invalid, match="runs elsewhere"):
        backend.fork_run(id="last", step="chat", prompt="Hi")


def test_a_python_target_gets_the_traces_tool_results_as_mocks(backend):
    @tool
    def refund(order):
        raise AssertionError("capture runs nothing")

    def answer(message):
        return refund(7)

    given = capture(backend, answer, {"variables": {"message": "Hi"}}, refund_trace(1))
    assert given["case"]["input"]["variables"] == {"message": ASKED}
    [mock] = given["case"]["input"]["toolMocks"]
    assert (mock["toolName"], mock["input"], mock["output"]) == ("refund", {"order": 7}, "done")
