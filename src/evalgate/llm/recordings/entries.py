"""Defines a recorded call: its request as it is matched, and its reply as it is stored."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias
from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

from evalgate.llm.failures import classify
from evalgate.llm.meter import Exchange
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.secrets import mask, mask_json

Ending: TypeAlias = Literal["answer", "filtered", "refusal", "failure"]

_CREDENTIAL = re.compile(r"(key|token|secret|password|sig|signature|credential|auth\w*)$", re.I)
_AFTER_EVENT = re.compile(r"(?<=\n\n)|(?<=\r\n\r\n)")
_DATA = re.compile(r"^data:(.*)$", re.M)
# Clients try these again unchanged.
_PASSING_STATUSES = (409, 425)


@dataclass(frozen=True)
class RecordedRequest:
    """A request, masked. No header is part of it."""

    method: str
    url: str
    body: Json

    @classmethod
    def of(cls, method: str, url: str, body: bytes) -> "RecordedRequest":
        text = body.decode(errors="surrogateescape")
        try:
            content = mask_json(json.loads(text))
        except (ValueError, RecursionError):
            content = mask(text)
        if isinstance(content, dict):
            # It cannot change the answer, and the Agents SDK makes one up for every run.
            content.pop("prompt_cache_key", None)
        return cls(method.upper(), mask(_without_credentials(url)), content)

    @cached_property
    def key(self) -> str:
        return json.dumps([self.method, self.url, self.body], sort_keys=True)

    def to_json(self) -> JsonObject:
        return {"method": self.method, "url": self.url, "body": self.body}


@dataclass(eq=False)
class Entry:
    """One recorded call.

    `overlap_ms` is the part of the latency in which the case was waiting on another call.
    """

    repeat: int
    asked: RecordedRequest
    response: JsonObject
    latency_ms: float
    overlap_ms: float = 0

    @property
    def is_masked(self) -> bool:
        return "masked" in self.response

    def exchange(self) -> Exchange:
        response = self.response
        text = "".join(response["chunks"]) if "chunks" in response else json.dumps(response["body"])
        body = text.encode(errors="replace")
        return Exchange(response["status"], response["contentType"], body, self.latency_ms / 1000)


def ending_of(exchange: Exchange) -> Ending:
    """Classify how a call ended.

    A refusal is one that the same request would always get. A failure may not recur.
    """
    text = exchange.body.decode(errors="replace")
    if 200 <= exchange.status < 300:
        documents = _documents(text)
        return "answer" if documents and not any(map(_is_error, documents)) else "failure"
    if exchange.status in _PASSING_STATUSES:
        return "failure"
    kind = classify(exchange.status, {}, text).kind
    if kind == "filtered":
        return "filtered"
    return "refusal" if kind in ("request", "too_long") else "failure"


def stored_response(exchange: Exchange) -> JsonObject:
    text = exchange.body.decode(errors="replace")
    head = {"status": exchange.status, "contentType": mask(exchange.content_type)}
    # A stream may cut a secret in two, so each field's pieces are looked at together.
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for name, piece in _strings(_documents(text), ""):
        pieces[name].append(piece)
    fields = ["".join(parts) for parts in pieces.values()]
    hidden = [masked for field in fields if (masked := mask(field)) != field]
    if hidden or mask(text) != text:
        return head | {"masked": hidden or [mask(text)]}
    try:
        return head | {"body": json.loads(text)}
    except (ValueError, RecursionError):
        return head | {"chunks": list(filter(None, _AFTER_EVENT.split(text)))}


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    pairs = parse_qsl(parts.query, keep_blank_values=True)
    query = urlencode(sorted(pair for pair in pairs if not _CREDENTIAL.search(pair[0])))
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, query, ""))


def _documents(text: str) -> list[JsonObject]:
    """List the objects of a reply, whether it is one, an array of them or an event stream."""
    found: list[Json] = []
    for source in _DATA.findall(text) or [text]:
        with suppress(ValueError, RecursionError):
            value = json.loads(source)
            found += value if isinstance(value, list) else [value]
    return [value for value in found if isinstance(value, dict) and value]


def _is_error(document: JsonObject) -> bool:
    return bool(document.get("error")) or document.get("type") in ("error", "response.failed")


def _strings(value: Json, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, name)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, key)
