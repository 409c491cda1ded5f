"""Defines a recorded call: its request as it is matched, and its reply as it is stored."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Literal, TypeAlias
from urllib.parse import parse_qsl, urlencode

from evalgate.llm.failures import classify
from evalgate.llm.meter import Exchange
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import Json, JsonObject, sha256
from evalgate.schema.secret_shapes import is_stand_in, whole_secret
from evalgate.schema.secrets import MARKER, mask, mask_json, plain_words
from evalgate.schema.session_ids import with_session_id

Ending: TypeAlias = Literal["answer", "filtered", "refusal", "failure"]

_CREDENTIAL = re.compile(
    r"(key|token|secret|password|passwd|pwd|jwt|sig|signature|credential|auth\w*)$", re.I
)
# These only look like credentials. Some recordings were written without them.
_LOOKALIKE = re.compile(
    r"author(?!i[sz])\w*|(sort|partition|row|cache|routing|page|next)[_-]?(key|token)", re.I
)
# `code` is a key to Azure Functions, but a short one is a language or a country.
_MIN_CODE_LENGTH = 8
_HARMLESS = frozenset({"api-version", "api_version", "alt", "beta", "stream"})
_DIGEST = re.compile(r"sha256-[0-9a-f]{16}")
_AFTER_EVENT = re.compile(r"(?<=\n\n)|(?<=\r\n\r\n)")
_DATA = re.compile(r"^data:(.*)$", re.M)
# These give the model more than the request holds: stored turns, prompts, files or remote tools.
_OTHER_SOURCES = re.compile(
    r'"(previous_\w+_id|conversation|cachedContent|agent|mcp|mcp_servers|data_sources|container'
    r'|file_id|file_search|fileSearch|fileData)"|"prompt": \{'
)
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
        text = with_session_id(body).decode(errors="surrogateescape")
        try:
            content = mask_json(json.loads(text))
        except (ValueError, RecursionError):
            content = mask(text)
        if isinstance(content, dict):
            # It cannot change the answer, and the Agents SDK makes one up for every run.
            content.pop("prompt_cache_key", None)
        url = with_session_id(url.encode(errors="backslashreplace")).decode()
        return cls(method.upper(), _stored_url(url), content)

    @classmethod
    def restored(cls, method: str, url: str, body: Json) -> "RecordedRequest":
        """Read a stored request, hiding what was not hidden when it was written."""
        return cls(method, _stored_url(url), mask_json(_with_stand_ins(body)))

    @cached_property
    def key(self) -> str:
        return json.dumps([self.method, self.url, self.body], sort_keys=True)

    @property
    def key_without_lookalikes(self) -> str:
        address, _, query = self.url.partition("?")
        kept = "&".join(p for p in query.split("&") if not _LOOKALIKE.fullmatch(p.split("=")[0]))
        return RecordedRequest(self.method, f"{address}?{kept}" if kept else address, self.body).key

    @property
    def may_tell_a_secret(self) -> bool:
        return MARKER in self.key or bool(_OTHER_SOURCES.search(self.key))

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
        seconds, headers = self.latency_ms / 1000, response.get("headers", {})
        return Exchange(response["status"], response["contentType"], body, seconds, headers)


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
    failure = classify(exchange.status, exchange.headers, text)
    if failure.kind == "filtered":
        return "filtered"
    return "refusal" if failure.kind in ("request", "too_long") or failure.feature else "failure"


def stored_response(exchange: Exchange, asked: RecordedRequest | None = None) -> JsonObject:
    text = exchange.body.decode(errors="replace")
    head: JsonObject = {"status": exchange.status, "contentType": mask(exchange.content_type)}
    if exchange.headers:
        head["headers"] = {name: mask(value) for name, value in exchange.headers.items()}
    # A stream may cut a secret in two, so each field's pieces are looked at together.
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for name, piece in _strings(_documents(text), ""):
        pieces[name].append(piece)
    fields = ["".join(parts) for parts in pieces.values()]
    # A plain word that the model was never told is its own, though a password may equal it.
    own = plain_words() if asked and not asked.may_tell_a_secret else ()
    hidden = [mask(field) for field in fields if mask(field, own) != field]
    if hidden or mask(text, own) != text:
        return head | {"masked": hidden or [mask(text)]}
    try:
        return head | {"body": json.loads(text)}
    except (ValueError, RecursionError):
        return head | {"chunks": list(filter(None, _AFTER_EVENT.split(text)))}


def _with_stand_ins(body: Json) -> Json:
    """Put back the words such as "password", which earlier recordings masked."""

    def word(marker: re.Match[str]) -> str:
        value = whole_secret(marker[1], os.environ.get(marker[1], ""))
        return value if is_stand_in(value) else marker[0]

    return json.loads(re.sub(r"\[masked:(\w+)\]", word, json.dumps(body)))


def _stored_url(url: str) -> str:
    """Drop a URL's credentials, which may be rotated, and hash the other values of its query."""
    # Not `urlsplit`, which takes the brackets of a masked host for an IPv6 address.
    address, _, query = url.partition("#")[0].partition("?")
    address = re.sub(r"^(\w+://)[^/]*@", r"\1", address)
    pairs = parse_qsl(query, keep_blank_values=True)
    query = urlencode(sorted(_hidden(*pair) for pair in pairs if not _is_credential(*pair)))
    return mask(f"{address}?{query}" if query else address)


def _is_credential(name: str, value: str) -> bool:
    if name.lower() == "code":
        return len(value) >= _MIN_CODE_LENGTH and not _DIGEST.fullmatch(value)
    return bool(_CREDENTIAL.search(name)) and not _LOOKALIKE.fullmatch(name)


def _hidden(name: str, value: str) -> tuple[str, str]:
    if name.lower() in _HARMLESS:
        return name, mask(value)
    # With no "=", the name is all the value there is.
    return (name, _digest(value)) if value else (_digest(name), "")


def _digest(value: str) -> str:
    return value if _DIGEST.fullmatch(value) else f"sha256-{sha256(ascii(mask(value)))[:16]}"


def _documents(text: str) -> list[JsonObject]:
    """List the objects of a reply, whether it is one, an array, JSON lines or an event stream."""
    found: list[Json] = []
    for source in _DATA.findall(text) or (text.split("\n") if "}\n{" in text else [text]):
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
