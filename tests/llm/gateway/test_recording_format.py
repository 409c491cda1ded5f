import json

from hypothesis import given
from hypothesis import strategies as st

from evalgate.llm.meter import Exchange
from evalgate.llm.recordings import files
from evalgate.llm.recordings.entries import Entry, RecordedRequest, ending_of, stored_response
from evalgate.schema.secrets import learn_secrets

TEXT = st.text(st.characters() | st.just("\ud800"), max_size=20)
OBJECTS = st.dictionaries(TEXT, TEXT | st.integers() | st.lists(TEXT, max_size=3), max_size=4)


def stream(*events):
    body = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events) + "data: [DONE]\n\n"
    return Exchange(200, "text/event-stream", body.encode(), 0.1)


@given(
    name=TEXT, bodies=st.lists(OBJECTS, min_size=1, max_size=3, unique_by=lambda b: str(sorted(b)))
)
def test_a_file_reads_back_and_ignores_the_order_of_calls(tmp_path_factory, name, bodies):
    root = tmp_path_factory.getbasetemp() / "tapes"
    path = files.path_of(root, name, name)
    assert path.resolve().parent.parent == root.resolve()
    assert files.has_our_name(path)
    asked = [
        RecordedRequest.of("POST", "http://host/v1", json.dumps(body).encode()) for body in bodies
    ]
    streams = {each.key: stream(each.body) for each in asked}
    entries = [Entry(0, each, stored_response(streams[each.key]), 100) for each in asked]
    files.write(path, files.Recording(name, name, entries))
    written = path.read_bytes()
    assert {e.asked.key: e.exchange() for e in files.read(path).entries} == streams
    files.write(path, files.Recording(name, name, entries[::-1]))
    assert path.read_bytes() == written


def test_credentials_and_spelling_are_no_part_of_a_request():
    plain = RecordedRequest.of("POST", "http://host/v1?alt=sse", b'{"a":1,"b":2}')
    keyed = RecordedRequest.of("post", "http://me:pw@host/v1?key=abc&alt=sse", b'{"b": 2, "a": 1}')
    assert (keyed.url, keyed.key) == (plain.url, plain.key)


def test_a_secret_cut_in_two_by_a_stream_is_masked(monkeypatch):
    monkeypatch.setenv("SPLIT_TOKEN", "left-half-right-half")
    learn_secrets()
    stored = stored_response(stream({"id": "1", "text": "left-half-"}, {"text": "right-half"}))
    assert stored["masked"] == ["[masked:SPLIT_TOKEN]"]
    assert "half" not in json.dumps(stored)


def test_a_stream_that_ends_in_an_error_is_a_failure():
    assert ending_of(stream({"text": "a"})) == "answer"
    assert ending_of(stream({"text": "a"}, {"type": "error"})) == "failure"
