"""What a recording keeps of a request's query, and which requests it then matches."""

import json

import pytest

from evalgate.llm.recordings import files
from evalgate.llm.recordings.case import CaseRecording
from evalgate.llm.recordings.entries import Entry, RecordedRequest

REPLY = {"status": 200, "contentType": "application/json", "body": {"ok": True}}


def request(query, body="{}"):
    return RecordedRequest.of("POST", f"http://127.0.0.1/v1?{query}", body.encode())


@pytest.mark.parametrize(
    ("recorded", "asked", "matches"),
    [
        ("code=Fn7Key2Old9&tenant=acme", "tenant=acme&code=Fn3Key8New1", True),
        ("tenant=acme", "tenant=other", False),
        ("code=en-GB", "code=fr-FR", False),
        ("code=en-GB", "code=en-GB", True),
        ("author=acme", "author=other", False),
        ("Bare7Token2", "Bare7Token2", True),
        ("api-version=2024-10-21", "api-version=2025-01-01", False),
    ],
)
def test_a_query_is_matched_without_being_readable(tmp_path, recorded, asked, matches):
    recording = CaseRecording(tmp_path, "suite", "case")
    recording.add(Entry(0, request(recorded), REPLY, 1), None)
    recording.save()

    stored = recording.path.read_text()
    for pair in recorded.split("&"):
        assert (pair.rpartition("=")[2] in stored) == pair.startswith("api-version")
    assert bool(CaseRecording(tmp_path, "suite", "case").take(0, request(asked))) == matches


def test_a_recording_with_readable_values_still_matches(tmp_path, monkeypatch):
    monkeypatch.setenv("FIND_URL", "https://find.example/?api_key=r5Ec8Or1Ded4")
    url, body = "http://127.0.0.1/v1?code=Fn7Key2Old9&tenant=a+b", {"text": "r5Ec8Or1Ded4"}
    asked = {"method": "POST", "url": url, "body": body}
    call = {"repeat": 0, "request": asked, "response": REPLY, "latencyMs": 1}
    path = files.path_of(tmp_path, "suite", "case")
    path.parent.mkdir()
    path.write_text(
        json.dumps({"evalgateRecording": 1, "suite": "suite", "case": "case", "calls": [call]})
    )
    recording = CaseRecording(tmp_path, "suite", "case")

    assert not recording.take(0, request("tenant=c&code=Fn7Key2Old9", json.dumps(body)))
    assert recording.take(0, request("tenant=a%20b&code=Fn3Key8New1&author=me", json.dumps(body)))
