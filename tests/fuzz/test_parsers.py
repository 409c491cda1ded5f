"""Whatever our parsers are given, a result or one of our own errors comes out."""

import contextvars
import csv
import gzip
import io
import json
import zipfile
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.bedrock import frame
from support.mutations import broken_json, changed, damaged, encoded, fuzz, odd_values
from support.results import suite

from evalgate import load_cases
from evalgate.gate.verdict import Policy, decide
from evalgate.graders.judging.asking import Unusable, read_ruling
from evalgate.llm.meter import Exchange
from evalgate.llm.observing import eventstream
from evalgate.llm.observing.call import ObservedCall
from evalgate.llm.observing.recognising import ModelRequest
from evalgate.llm.recordings import files
from evalgate.llm.recordings.case import CaseRecording
from evalgate.llm.recordings.entries import RecordedRequest, ending_of, stored_response
from evalgate.pipeline.baseline import baseline_from_file
from evalgate.reports.html import render_html
from evalgate.reports.json_reader import read_report
from evalgate.reports.json_report import render_json
from evalgate.reports.junit import render_junit
from evalgate.reports.markdown import render_markdown
from evalgate.schema.errors import Aborted, ConfigError, DefinitionError
from evalgate.schema.jsonpath import NoSuchField, format_path, parse_path, value_at
from evalgate.schema.results import Results
from evalgate.schema.run import Run
from evalgate.tracing.trace import Trace, enter_trace

pytestmark = pytest.mark.slow

CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id": 7}'}}
CASES = [
    {"name": "flat", "message": "hi", "expected": "hello", "tags": ["a"], "count": 1.5},
    {
        "name": "wire",
        "input": {
            "variables": {"order": {"id": 7}},
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "hi"}]},
                {"role": "assistant", "content": "", "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "c1", "content": "found"},
            ],
            "toolMocks": [{"toolName": "find", "output": "found"}],
        },
        "expected": {"text": "hello", "facts": ["one"]},
        "expect": [
            {"kind": "contains", "value": "hi", "severity": "soft"},
            {"kind": "regex", "pattern": "h.", "flags": "i"},
            {"kind": "json_field", "path": "a[0].b", "equals": 1},
            {"kind": "length", "minChars": 1, "maxChars": 9},
            {"kind": "latency", "maxMs": 100},
            {"kind": "tool_order", "names": ["find"]},
            {"kind": "ai", "criteria": "It is polite."},
        ],
    },
]
NEWER_CASES = [
    {
        "name": "talks",
        "turns": ["hi", {"message": "go on", "expected": "7", "expect": ["numeric"]}],
        "user": {"goal": "Get a refund.", "persona": "curt", "maxTurns": 3},
        "known_failure": "late",
        "expect": [{"called_tool": {"name": "find", "args": {"id": {"$oneOf": [7, "7"]}}}}],
    },
    {
        "name": "measured",
        "expected": {"anyOf": ["a", "b"]},
        "expect": [
            {"recall_at_k": 5, "at_least": 0.5, "soft": True},
            {"kind": "metric", "name": "words", "fn": "count", "atMost": 9},
            {"weighted": {"graders": [{"negate": {"equals": 1}}], "weights": [2], "at_least": 1}},
            {"regex": "(?<a>h)\\k<a>[^]", "javascript": True},
            {"contains_json": {"type": "object"}, "lenient": True},
        ],
    },
]
OTHER_TOOLS = [
    [
        {
            "description": "promptfoo's",
            "vars": {"q": "hi"},
            "metadata": {"topic": "a"},
            "assert": [{"type": "contains-any", "value": ["{{q}}"]}, {"type": "is-json"}],
        },
        {"vars": {"q": "ho"}, "assert": [{"type": "latency", "threshold": 5}]},
    ],
    {
        "cases": [
            {"name": "a", "inputs": {"q": "hi"}, "evaluators": [{"Contains": {"value": "h"}}]},
            {"name": "b", "inputs": {"q": "ho"}, "expected_output": "ho"},
        ],
        "evaluators": [{"MaxDuration": 2}],
    },
    [{"id": n, "input": [{"role": "user", "content": "hi"}], "target": ["a", "b"]} for n in (1, 2)],
]
COLUMNS = [
    ["name", "turns", "expect:contains_any", "expect:length", "expect:latency", "expect:no_error"],
    ["a", '["hi"]', "x, y", '{"max_chars": 9}', 12.5, True],
    ["b", "", '["x"]', "", 7, "no"],
]
TABLE = b'name,message,expected,tags,tool_mocks\r\na,"x, ""y""\nz",hi,"p,q",[]\r\nb,w,,,\r\n'
ANCHORS = b"- &a {name: a, on: 2024-01-02, n: 0x1f, f: 1.5, b: true}\n- <<: *a\n  name: b\n"


def as_lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


def as_yaml(rows):
    return yaml.safe_dump(rows).encode()


def as_table(rows):
    text = io.StringIO()
    csv.writer(text).writerows(row if isinstance(row, list) else [row] for row in rows)
    return text.getvalue().encode(errors="surrogatepass")


def as_archive(parts):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()


def workbook():
    """A workbook's bytes, and a strategy that damages one part inside it."""
    import xlsxwriter

    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2026, 1, 2)})
        sheet = book.add_worksheet()
        for number, row in enumerate(COLUMNS):
            sheet.write_row(number, 0, row)
        sheet.write_column("G1", ["due", 46_000], book.add_format({"num_format": "yyyy-mm-dd"}))
        sheet.write("H1", "sum")
        sheet.write_formula("H2", "=1+1", book.add_format({"num_format": "$#,##0.00"}), 2)
    with zipfile.ZipFile(data) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    inside = (
        damaged(parts[name]).map(lambda part, name=name: as_archive(parts | {name: part}))
        for name in parts
        if name.startswith("xl/") and "theme" not in name
    )
    return [as_archive(parts)], st.one_of(*inside)


def parquet():
    import pyarrow.parquet

    columns = {"name": ["a", "b"], "tags": [["x"], []], "due": [datetime(2026, 1, 2), None]}
    columns["order"] = [{"id": 7, "sum": Decimal("1.50")}, None]
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), data, compression="none")
    whole = data.getvalue()
    # Its offsets are absolute, so only bytes that are changed in place reach the values.
    places = st.tuples(st.integers(0, len(whole) - 1), st.binary(min_size=1, max_size=1))
    return [whole], places.map(lambda at: whole[: at[0]] + at[1] + whole[at[0] + 1 :])


DOCUMENTS = [CASES, NEWER_CASES, *OTHER_TOOLS]
BINARY_FILES = {"xlsx": workbook, "parquet": parquet}
CASE_FILES = {
    "csv": ([TABLE, as_table(COLUMNS)], changed(COLUMNS).map(as_table)),
    "jsonl.gz": ([gzip.compress(as_lines(CASES), mtime=0)], st.nothing()),
    "tsv": ([TABLE.replace(b",", b"\t")], st.nothing()),
    "json": ([*map(encoded, DOCUMENTS)], changed(*DOCUMENTS, {"cases": CASES}).map(encoded)),
    "jsonl": ([as_lines(CASES)], changed(CASES, NEWER_CASES).map(as_lines)),
    "yaml": ([as_yaml(CASES), ANCHORS], changed(*DOCUMENTS).map(as_yaml)),
}


@pytest.mark.parametrize("ending", [*CASE_FILES, *BINARY_FILES])
def test_case_files(ending, tmp_path):
    samples, restructured = CASE_FILES.get(ending) or BINARY_FILES[ending]()
    path = tmp_path / f"cases.{ending}"
    for sample in samples:
        path.write_bytes(sample)
        assert len(load_cases(path)) == 2

    @fuzz
    @given(damaged(*samples) | restructured | st.binary(max_size=40))
    def load(content):
        path.write_bytes(content)
        try:
            load_cases(path)
        except ConfigError as error:
            message = str(error)
        else:
            return
        assert path.name in message

    load()


@fuzz
@given(
    damaged(b"a.b[0].c", b"$[\"a.\\u00e9\"][-1]['x']").map(lambda b: b.decode(errors="replace"))
    | st.text("$.[]\"'\\*-01au\n٣", max_size=12),
    changed({"a": {"b": [{"c": 1}]}}) | odd_values,
)
def test_json_paths(text, value):
    with suppress(DefinitionError):
        path = parse_path(text)
        with suppress(NoSuchField):
            value_at(value, path)
        formatted = format_path(path)
        try:
            assert parse_path(formatted) == path
        except DefinitionError:
            pytest.fail(f"{formatted!a} does not read back")


RULING = {"reasoning": "ok", "verdict": "fail", "evidence": [{"kind": "message", "index": 0}]}


@fuzz
@given(broken_json(RULING) | damaged(b"<think>so</think>\n```json\n%b\n```" % encoded(RULING)))
def test_judge_replies(reply):
    with suppress(Unusable):
        ruling = read_ruling(reply.decode(errors="replace"))
        assert ruling.verdict == "fail"
        assert isinstance(ruling.reasoning, str)


USAGE = {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 1}
ITEM = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}"}
TOOL_USE = {"toolUseId": "c1", "name": "find"}
STREAMS = {
    "chat": [
        {"model": "gpt-4o", "choices": [{"index": 0, "delta": {"tool_calls": [CALL]}}]},
        {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": " "}}]}}]},
        {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]},
        {
            "usage": {
                "prompt_tokens": 5,
                "completion_tokens": 2,
                "prompt_tokens_details": {"cached_tokens": 1},
            }
        },
    ],
    "responses": [
        {"type": "response.output_item.added", "output_index": 0, "item": ITEM},
        {"type": "response.function_call_arguments.done", "output_index": 0, "arguments": "{}"},
        {"type": "response.completed", "response": {"output": [ITEM], "usage": USAGE}},
    ],
    "anthropic": [
        {"type": "message_start", "message": {"model": "claude-haiku-4-5", "usage": USAGE}},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "tool_use", "id": "c1", "name": "find", "input": {}},
        },
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"id": 7}'}},
        {"type": "message_delta", "usage": {"output_tokens": 3}},
        {"type": "message_stop"},
    ],
    "google": [
        {"candidates": [{"content": {"parts": [{"functionCall": {"name": "find", "args": {}}}]}}]},
        {
            "candidates": [{"finishReason": "STOP"}],
            "modelVersion": "gemini-2.5-flash",
            "usageMetadata": {"promptTokenCount": 5, "cachedContentTokenCount": 1},
        },
    ],
    "converse": [
        {"contentBlockStart": {"contentBlockIndex": 0, "start": {"toolUse": TOOL_USE}}},
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{}"}}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"text": "So."}}},
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": {"usage": {"inputTokens": 5, "outputTokens": 2}}},
    ],
    "ollama": [
        {"model": "m", "message": {"role": "assistant", "tool_calls": [CALL]}, "done": False},
        {"message": {"content": "So."}, "done": True, "done_reason": "stop", "eval_count": 2},
    ],
    "cohere": [
        {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": "So."}}}},
        {"type": "tool-call-start", "index": 0, "delta": {"message": {"tool_calls": CALL}}},
        {"type": "tool-call-delta", "index": 0, "delta": {"message": {"tool_calls": CALL}}},
        {
            "type": "message-end",
            "delta": {"finish_reason": "TOOL_CALL", "usage": {"billed_units": USAGE}},
        },
    ],
}
ERROR = {"type": "error", "error": {"type": "overloaded", "code": 429, "message": "busy"}}
FRAMES = b"".join(frame(*item) for event in STREAMS["converse"] for item in event.items())


def as_events(events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


def broken_stream(events):
    return st.one_of(
        changed(events, events, [events[0], ERROR]).map(as_events),
        damaged(as_events(events), as_lines(events)),
        changed(events).map(as_lines),
        broken_json(events, ERROR),
    )


def observe(dialect, body, chunk_size=10_000, status=200):
    """The run of an app that got this reply."""
    trace = Trace(Run(case_name="a"))
    request = ModelRequest(dialect, "openai", "gpt-4o", "http://127.0.0.1/v1", {}, True)

    def receive():
        enter_trace(trace)
        call = ObservedCall(request, None)
        call.begin(b"{}")
        call.answered(status, {})
        for start in range(0, len(body), chunk_size):
            call.feed(body[start : start + chunk_size])
        call.ended()

    contextvars.copy_context().run(receive)
    trace.close()
    return trace.run


@pytest.mark.parametrize("dialect", STREAMS)
def test_streams(dialect):
    events = STREAMS[dialect]
    assert [call.name for call in observe(dialect, as_events(events)).tool_calls] == ["find"]

    @fuzz
    @given(broken_stream(events), st.integers(1, 400), st.sampled_from([200, 200, 200, 400, 429]))
    def watch(body, chunk_size, status):
        for call in observe(dialect, body, chunk_size, status).tool_calls:
            assert isinstance(call.name, str)

    watch()


@fuzz
@given(damaged(FRAMES), st.integers(1, 400))
def test_binary_streams(data, size):
    decoder = eventstream.Decoder()
    text = b"".join(decoder.feed(data[at : at + size]) for at in range(0, len(data), size))
    events = [json.loads(line.removeprefix(b"data: ")) for line in text.split(b"\n\n")[:-1]]
    whole = [event for event in events if "error" not in event]
    assert all(event in STREAMS["converse"] for event in whole), "damage was passed on"
    assert events[: len(whole)] == whole


@fuzz
@given(broken_stream(STREAMS["chat"]), st.sampled_from([200, 400]))
def test_replies_being_recorded(body, status):
    exchange = Exchange(status, "text/event-stream", body, 0.1)
    assert ending_of(exchange) in ("answer", "refusal", "failure")
    assert stored_response(exchange)["status"] == status
    assert RecordedRequest.of("post", "http://127.0.0.1/v1", body).key


def test_recordings(tmp_path):
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    asked = RecordedRequest("POST", "http://127.0.0.1/v1", body)
    head = {"status": 200, "contentType": "application/json"}
    calls = [
        {"repeat": 0, "request": asked.to_json(), "response": head | reply, "latencyMs": 5}
        for reply in ({"body": {"id": 1}}, {"chunks": ["data: {}\n\n"]})
    ]
    sample = {"evalgateRecording": 1, "suite": "s", "case": "c", "providers": [], "calls": calls}
    path = files.path_of(tmp_path, "s", "c")
    path.parent.mkdir()
    path.write_bytes(encoded(sample))
    assert CaseRecording(tmp_path, "s", "c").take(0, asked)

    @fuzz
    @given(broken_json(sample))
    def replay(content):
        path.parent.mkdir(exist_ok=True)  # Pruning its last recording removes the folder.
        path.write_bytes(content)
        with suppress(Aborted):
            recording = CaseRecording(tmp_path, "s", "c")
            other = RecordedRequest(
                asked.method, asked.url, body | {"messages": [{"content": "ho"}]}
            )
            assert "replay miss" in recording.explain_miss(0, other, "m")
            while entry := recording.take(0, asked):
                assert entry.is_masked or entry.exchange().status < 500
            recording.prune([])

    replay()


def test_json_reports(tmp_path):
    def report(letters, repeats=1):
        result = suite(letters)
        result.repeats = repeats
        for case in result.cases:
            case.attempts *= repeats
        return json.loads(render_json(decide(Results([result]), Policy())))

    samples = [report("PF"), report("WEU"), report("F", repeats=2)]
    path = tmp_path / "report.json"
    for sample in samples:
        path.write_bytes(encoded(sample))
        valid = baseline_from_file(str(path))

    @fuzz
    @given(broken_json(*samples) | changed(*samples).map(encoded))
    def compare(content):
        path.write_bytes(content)
        with suppress(ConfigError):
            results = read_report(str(path), "head report").results
            verdict = decide(results, Policy(baseline=valid))
            assert json.loads(render_json(verdict))["exitCode"] == verdict.exit_code
            for render in (render_junit, render_markdown, render_html):
                assert render(verdict, "evalgate run")
            decide(Results([suite("PF")]), Policy(baseline=baseline_from_file(str(path))))

    compare()
