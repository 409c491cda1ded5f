"""Checks connections, name look-ups and HTTP requests, below every client library and above TLS.

Child processes load this file by its path, with any Python, so it imports nothing of evalgate.
"""

from __future__ import annotations

import functools
import ipaddress
import re
import socket
import ssl
import sys
import threading
import weakref
from asyncio import proactor_events, selector_events, sslproto
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

_REQUEST_LINE = re.compile(rb"([A-Z]{3,7}) (\S+) HTTP/1\.[01]\r\n")
_SOCKS_CONNECT = re.compile(rb"\x05\x01\x00(?:\x01(.{4})|\x04(.{16})|\x03.([\w.-]+))(..)", re.S)
# Paths that only a model's API has.
_MODEL_PATH = re.compile(
    r"(/chat/completions|/v1/(embeddings|moderations|completions|complete|fim/completions)"
    r"|/deployments/[^/]+/(embeddings|completions)"
    r"|:((stream)?generateContent|embedContent|batchEmbedContents|generateText|generateAnswer)"
    r"|/publishers/[^/]+/models/(?!count-tokens)[^/]+:\w*predict\w*"
    r"|/model/.+/(invoke|invoke-with-\w+-stream|converse|converse-stream)"
    r"|/agentAliases/.+/text|/retrieveAndGenerate(Stream)?|/v1/messages/batches)$",
    re.I,
)
_MODEL_SOCKET_PATH = re.compile(r"(/v1|/openai)/(realtime|responses)$|\.BidiGenerateContent\w*$")
# Paths that an app's own service may have too, so the rest of the request decides.
_SHARED_PATH = re.compile(
    r"/(messages|responses(/compact)?|completions|embeddings|moderations|interactions"
    r"|(api|v[12])/(chat|generate|embed|rerank)|images/generations|audio/speech)$"
)
_MODEL_CLIENT = re.compile(
    rb"\r\n(anthropic-version:|(user-agent|x-fern-sdk-name): *(cohere|ollama|(async)?openai/))",
    re.I,
)
_MODEL_KEY = re.compile(rb'"model"\s*:\s*"')
_INPUT_KEY = re.compile(rb'"(messages?|prompt|inputs?|texts|documents)"\s*:')
_CHUNK_SIZE = re.compile(rb"\r\n[0-9a-fA-F]+\r\n")
_MOST_HELD_BYTES = 1 << 24


class Rules(NamedTuple):
    # Names or patterns, each with a port or None for any. None allows every host.
    hosts: list[tuple[str, int | None]] | None
    # Takes "connection" or "model call", and where to.
    refuse: Callable[[str, str], NoReturn]
    # Whether the request now being written has been through a meter.
    is_metered: Callable[[], bool]


class _Thread(threading.local):
    # Set inside a checked write, whose lower layers need no second check.
    is_writing = False


_thread = _Thread()
# The names that each address was looked up by.
_names: dict[str, set[str]] = {}
# By connection, the start of a request that is kept back until its body tells what it is.
_held: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


def install(current: Callable[[], Rules | None]) -> None:
    """Check all later traffic against the rules that `current` gives in the calling thread."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if (check := _EVENTS.get(event)) and (rules := current()):
            check(rules, *args)

    def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def hook(*args: Any, **kwargs: Any) -> Any:
            if _thread.is_writing or (rules := current()) is None:
                return original(*args, **kwargs)
            return wrapper(rules, original, *args, **kwargs)

        setattr(owner, name, hook)

    sys.addaudithook(audit)
    wrap(socket, "getaddrinfo", _resolve)
    wrap(socket.socket, "connect", _connect)
    wrap(socket.socket, "connect_ex", _connect)
    for owner in (socket.socket, ssl.SSLSocket):
        wrap(owner, "send", _write)
        wrap(owner, "sendall", _write)
    wrap(ssl.SSLSocket, "write", _write)
    wrap(ssl.SSLObject, "write", _write)
    for transport in (selector_events._SelectorSocketTransport, sslproto._SSLProtocolTransport):  # type: ignore[attr-defined]
        wrap(transport, "write", _write)
        wrap(transport, "writelines", _write_lines)
    # Windows' event loop goes past the socket's methods, and raises none of their audit events.
    wrap(proactor_events._ProactorSocketTransport, "write", _write)
    wrap(proactor_events.BaseProactorEventLoop, "sock_connect", _connect_in_loop)
    wrap(proactor_events.BaseProactorEventLoop, "sock_sendall", _send_in_loop)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def plain_host(host: object) -> str:
    """Spell a host in one way."""
    text = host.decode(errors="replace") if isinstance(host, bytes) else str(host or "")
    return str(_address(text) or text.lower().rstrip("."))


def _is_allowed(rules: Rules, host: str, port: int | None) -> bool:
    if rules.hosts is None or host in ("localhost", "127.0.0.1", "::1", "", "0.0.0.0", "::"):
        return True
    patterns = [name for name, only in rules.hosts if None in (only, port) or only == port]
    return any(fnmatchcase(n, p) for n in (host, *_names.get(host, ())) for p in patterns)


def _check_host(rules: Rules, given: object, port: int | None) -> None:
    host = plain_host(given)
    if not _is_allowed(rules, host, port) and _address(host):
        # The app may have a resolver of its own, or have looked the name up earlier.
        for name, _ in rules.hosts or ():
            with suppress(OSError, UnicodeError):
                if "*" not in name:
                    socket.getaddrinfo(name, None)
    if not _is_allowed(rules, host, port):
        shown = f"[{host}]" if ":" in host else host
        rules.refuse("connection", f"{shown}:{port}" if port else shown)


def _check_peer(rules: Rules, connection: Any, address: Any) -> None:
    is_internet = connection.family in (socket.AF_INET, socket.AF_INET6)
    if is_internet and isinstance(address, tuple) and len(address) > 1:
        _check_host(rules, address[0], address[1])


def _check_lookup(rules: Rules, host: object, *_: object) -> None:
    name = plain_host(host)
    # A number is not looked up, and a server asks for its own machine's name as it starts.
    if not _address(name) and name != plain_host(socket.gethostname()):
        _check_host(rules, name, None)


def _check_reverse_lookup(rules: Rules, host: Any) -> None:
    name = plain_host(host[0] if isinstance(host, tuple) else host)
    if (address := _address(name)) is None:
        _check_lookup(rules, name)
    elif not address.is_loopback:
        _check_host(rules, name, None)


_EVENTS: dict[str, Callable[..., None]] = {
    "socket.connect": _check_peer,
    "socket.sendto": _check_peer,
    "socket.sendmsg": _check_peer,
    "socket.getaddrinfo": _check_lookup,
    "socket.gethostbyname": _check_lookup,
    "socket.gethostbyaddr": _check_reverse_lookup,
    "socket.getnameinfo": _check_reverse_lookup,
}


def _resolve(rules: Rules, original: Any, host: object, *args: Any, **kwargs: Any) -> Any:
    found = original(host, *args, **kwargs)
    for *_, address in found:
        _names.setdefault(plain_host(address[0]), set()).add(plain_host(host))
    return found


def _connect(rules: Rules, original: Any, connection: Any, address: Any) -> Any:
    """Check a name before `connect` looks it up, which it does before its audit event."""
    _check_peer(rules, connection, address)
    return original(connection, address)


def _connect_in_loop(rules: Rules, original: Any, loop: Any, sock: Any, address: Any) -> Any:
    _check_peer(rules, sock, address)
    return original(loop, sock, address)


def _send_in_loop(rules: Rules, original: Any, loop: Any, sock: Any, data: Any) -> Any:
    _awaits_body(rules, sock, data)
    return original(loop, sock, data)


def _write_lines(rules: Rules, original: Any, transport: Any, lines: Any) -> None:
    transport.write(b"".join(lines))


def _write(rules: Rules, original: Any, connection: Any, data: Any, *args: Any, **kw: Any) -> Any:
    held = _held.pop(connection, b"") if _held else b""
    whole = held + bytes(data) if held else data
    if _awaits_body(rules, connection, whole):
        _held[connection] = bytes(whole)
        return len(data) if original.__name__ != "sendall" else None
    _thread.is_writing = True
    try:
        if not held:
            return original(connection, data, *args, **kw)
        if isinstance(connection, socket.socket):
            connection.sendall(whole)
        else:
            original(connection, whole)
        return len(data) if original.__name__ != "sendall" else None
    finally:
        _thread.is_writing = False


def _awaits_body(rules: Rules, connection: Any, data: Any) -> bool:
    """Refuse what a write must not send. True if only the rest of the request can tell."""
    start = bytes(memoryview(data)[:16384])
    if socks := _SOCKS_CONNECT.fullmatch(start):
        asked = socks[3] or ipaddress.ip_address(socks[1] or socks[2])
        _check_host(rules, asked, int.from_bytes(socks[4], "big"))
    if not (line := _REQUEST_LINE.match(start)):
        return False
    method, target = line[1], line[2].decode("latin-1")
    try:
        url = urlsplit(f"//{target}" if method == b"CONNECT" else target)
        port = url.port or (443 if url.scheme == "https" else 80)
    except ValueError:
        return False
    head = start.partition(b"\r\n\r\n")[0]
    if not target.startswith(("/", "*")):  # It asks a proxy for another host.
        _check_host(rules, url.hostname, port)
    elif rules.hosts is not None:
        _check_open_connection(rules, connection)
    path = url.path.rstrip("/")
    if rules.is_metered():
        return False
    if method != b"POST":
        is_model = bool(_header(head, b"upgrade") and _MODEL_SOCKET_PATH.search(path))
    elif not (is_model := bool(_MODEL_PATH.search(path))) and _SHARED_PATH.search(path):
        body = bytes(data)[len(head) + 4 :]
        text = _CHUNK_SIZE.sub(b"", body)
        is_model = bool(_MODEL_KEY.search(text) and _INPUT_KEY.search(text))
        is_model = is_model or bool(_MODEL_CLIENT.search(head) and "/threads/" not in path)
        if not is_model:
            return _can_hold(connection) and _is_partial(head, body)
    if is_model:
        rules.refuse("model call", _header(head, b"host").decode("latin-1") + path)
    return False


def _check_open_connection(rules: Rules, connection: Any) -> None:
    """Check the other end of a connection, which a pool may have opened before the replay."""
    if hasattr(connection, "get_extra_info"):
        connection = connection.get_extra_info("socket")
    with suppress(OSError, AttributeError):
        _check_peer(rules, connection, connection.getpeername())


def _header(head: bytes, name: bytes) -> bytes:
    found = re.search(rb"\r\n" + name + rb": *([^\r]*)", head, re.I)
    return found[1] if found else b""


def _can_hold(connection: Any) -> bool:
    return not isinstance(connection, socket.socket) or connection.gettimeout() != 0


def _is_partial(head: bytes, body: bytes) -> bool:
    is_upload = re.match(rb"multipart|.*octet-stream", _header(head, b"content-type"))
    if is_upload or _header(head, b"expect") or len(body) > _MOST_HELD_BYTES:
        return False
    if (length := _header(head, b"content-length").strip()).isdigit():
        return len(body) < int(length)
    return bool(_header(head, b"transfer-encoding")) and not body.endswith(b"0\r\n\r\n")
