"""Reads and writes the file of a case's recording."""

import json
import os
import re
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import Any

from evalgate.llm.recordings.entries import Entry, RecordedRequest
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import Aborted
from evalgate.schema.jsonvalue import Json, JsonObject, content_hash
from evalgate.schema.secrets import mask

FORMAT = 1

_MARK = "evalgateRecording"
_HASH_LENGTH = 12
_OUR_NAME = re.compile(rf"[a-z0-9-]*[0-9a-f]{{{_HASH_LENGTH}}}")
_FIXTURE_FILE = "around_suite.json"


@dataclass
class Recording:
    """A case's recorded calls. `case` is None for those of `around_suite`."""

    suite: str
    case: str | None
    entries: list[Entry] = field(default_factory=list)
    # What default judges were chosen from, which a replay cannot tell from its keys.
    providers: list[str] | None = None


def suite_folder(root: Path, suite: str) -> Path:
    return root / _safe_name(suite)


def path_of(root: Path, suite: str, case: str | None) -> Path:
    name = _FIXTURE_FILE if case is None else f"{_safe_name(case)}.json"
    return suite_folder(root, suite) / name


def _safe_name(name: str) -> str:
    """Turn a name into a file name.

    The hash tells apart names that differ only in case, or in what a disk cannot spell.
    """
    words = re.sub(r"[^a-z0-9]+", "-", mask(name).lower())[:48].strip("-")
    return f"{words}-{content_hash(name)[:_HASH_LENGTH]}".lstrip("-")


def has_our_name(path: Path) -> bool:
    is_named = path.name == _FIXTURE_FILE or _OUR_NAME.fullmatch(path.stem)
    return bool(is_named and _OUR_NAME.fullmatch(path.parent.name))


def read(path: Path) -> Recording | None:
    """Read a recording, or None if there is no file. Raises Aborted if it cannot be used."""
    try:
        document = json.loads(path.read_bytes())
        version = _typed(document, _MARK, int)
        if version > FORMAT:
            raise Aborted(
                f"the recording {path} has format {version}, and this evalgate reads format "
                f"{FORMAT}. Upgrade evalgate, or delete the file and record it again."
            )
        providers = _texts(document, "providers") if "providers" in document else None
        entries = [_entry(call) for call in _typed(document, "calls", list)]
        suite, case = _typed(document, "suite", str), _typed(document, "case", str, type(None))
        return Recording(suite, case, entries, providers)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise Aborted(
            f"the recording {path} cannot be read: {error}. Restore it, or delete it and "
            "record it again with --record."
        ) from None


def write(path: Path, recording: Recording) -> None:
    """Replaces the file in one step. Raises Aborted if it cannot."""
    # Whatever order the calls ended in. A conversation grows, so shortest first reads in order.
    entries = sorted(recording.entries, key=lambda e: (e.repeat, len(e.asked.key), e.asked.key))
    document = {
        _MARK: FORMAT,
        "suite": mask(recording.suite),
        "case": recording.case and mask(recording.case),
        **({} if recording.providers is None else {"providers": recording.providers}),
        "calls": [_call(entry) for entry in entries],
    }
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    staged = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(text.encode(errors="backslashreplace"))
        staged.replace(path)
    except OSError as error:
        with suppress(OSError):
            staged.unlink()
        raise Aborted(f"the recording {path} cannot be written: {error}") from None


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise Aborted(f"the recording {path} cannot be removed: {error}") from None
    with suppress(OSError):  # It holds other files.
        path.parent.rmdir()


def _call(entry: Entry) -> JsonObject:
    return {
        "repeat": entry.repeat,
        "request": entry.asked.to_json(),
        "response": entry.response,
        "latencyMs": entry.latency_ms,
        **({"overlapMs": entry.overlap_ms} if entry.overlap_ms else {}),
    }


def _entry(call: Json) -> Entry:
    request, response = _typed(call, "request", dict), _typed(call, "response", dict)
    asked = RecordedRequest.restored(
        _typed(request, "method", str), _typed(request, "url", str), request.get("body")
    )
    _typed(response, "contentType", str)
    if not 200 <= _typed(response, "status", int) < 500:
        raise ValueError("'status' is not that of an answer or a refusal")
    headers = _typed(response, "headers", dict) if "headers" in response else {}
    for name in headers:
        _typed(headers, name, str)
    if "chunks" in response:
        _texts(response, "chunks")
    elif not response.keys() & {"body", "masked"}:
        raise ValueError("a response has no 'body'")
    latency = _typed(call, "latencyMs", int, float)
    overlap = _typed(call, "overlapMs", int, float) if "overlapMs" in call else 0
    if not 0 <= overlap <= latency < 1e12:
        raise ValueError("'latencyMs' or 'overlapMs' is out of range")
    return Entry(_typed(call, "repeat", int), asked, response, latency, overlap)


def _typed(holder: Json, key: str, *kinds: type) -> Any:
    if not isinstance(holder, dict) or key not in holder or type(holder[key]) not in kinds:
        raise ValueError(f"{key!r} is missing or has the wrong type")
    return holder[key]


def _texts(holder: Json, key: str) -> list[str]:
    items: list[str] = _typed(holder, key, list)
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{key!r} is not a list of strings")
    return items
