"""Brings tool calls back from child processes, through a file that exists while cases run."""

import itertools
import json
import os
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import ToolCall
from evalgate.tracing.background.work import Work

# Holds a ticket, for any process that descends from the gate.
VARIABLE = "EVALGATE_PARENT"
# The same on a `multiprocessing.Process`, which is pickled or forked with it.
ATTRIBUTE = "_evalgate_ticket"


class Ticket(NamedTuple):
    """Tells a child where to report, and which work it is doing: 0 if that is unknown."""

    gate: int
    work: int
    path: str

    def __str__(self) -> str:
        return ":".join(map(str, self))


class Ticketed:
    """A pool's task, which carries its ticket to whichever process runs it."""

    def __init__(self, fn: Callable[..., Any], ticket: Ticket) -> None:
        self.fn, self.ticket = fn, ticket

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        token = _task_ticket.set(self.ticket)
        try:
            return self.fn(*args, **kwargs)
        finally:
            _task_ticket.reset(token)


def _inherited() -> Ticket | None:
    try:
        gate, work, path = os.environ[VARIABLE].split(":", 2)
        return Ticket(int(gate), int(work), path)
    except (KeyError, ValueError):
        return None


_task_ticket: ContextVar[Ticket | None] = ContextVar("evalgate_ticket", default=None)
_ticket = _inherited()
_numbers = itertools.count(1)
_works: "weakref.WeakValueDictionary[int, Work]" = weakref.WeakValueDictionary()


def announce() -> Ticket:
    """Makes this process the one that its descendants report to. Call it before the app loads."""
    global _ticket
    if _ticket is None or _ticket.gate != os.getpid():
        path = os.path.join(tempfile.gettempdir(), f"evalgate-calls-{os.urandom(12).hex()}")
        _ticket = Ticket(os.getpid(), 0, path)
    os.environ[VARIABLE] = str(_ticket)
    return _ticket


def ticket_for(work: Work) -> Ticket:
    """Makes a ticket for a new child. A child hands on its own, which the gate already knows."""
    if own := own_ticket():
        return own
    number = next(_numbers)
    _works[number] = work
    return (_ticket or announce())._replace(work=number)


def own_ticket() -> Ticket | None:
    """Returns this process's ticket, or None unless it descends from a gate."""
    ticket = _task_ticket.get()
    if ticket is None and _ticket is not None and _ticket.gate != os.getpid():
        processes = sys.modules.get("multiprocessing.process")
        ticket = (processes and getattr(processes.current_process(), ATTRIBUTE, None)) or _ticket
    return ticket


def report(ticket: Ticket, call: ToolCall, *, has_ended: bool) -> None:
    line = {"work": ticket.work, "key": f"{os.getpid()}:{id(call)}", "name": call.name}
    line |= {"output": call.output, "error": call.error} if has_ended else {"args": call.args}
    with suppress(FileNotFoundError):  # No case is running.
        file = os.open(ticket.path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, json.dumps(line).encode() + b"\n")
        finally:
            os.close(file)


class Inbox:
    def __init__(self) -> None:
        self._path = announce().path
        self._file = os.open(self._path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._partial = b""

    def read(self) -> list[tuple[Work | None, JsonObject]]:
        """Returns what was reported since the last time."""
        data = self._partial
        while more := os.read(self._file, 1 << 16):
            data += more
        *lines, self._partial = data.split(b"\n")
        return [(_works.get(line["work"]), line) for line in map(_parsed, lines)]

    def close(self) -> None:
        os.close(self._file)
        with suppress(FileNotFoundError):
            os.unlink(self._path)


def _parsed(line: bytes) -> JsonObject:
    try:
        parsed: JsonObject = json.loads(line)
    except ValueError:  # A child was killed as it wrote.
        return {"work": 0, "key": "", "name": "", "args": None}
    return parsed
