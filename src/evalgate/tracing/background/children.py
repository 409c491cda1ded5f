"""Brings tool calls back from child processes, through a file that exists while cases run."""

import atexit
import functools
import itertools
import json
import os
import signal
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.paths import once_free
from evalgate.schema.run import ToolCall
from evalgate.tracing.background.work import Work
from evalgate.tracing.mocking import is_held_back
from evalgate.tracing.scope import Stopped
from evalgate.tracing.threads import carry, threads_join_their_run
from evalgate.tracing.trace import RunStopped

# Holds a ticket, for any process that descends from the gate.
VARIABLE = "EVALGATE_PARENT"
# The same on a `multiprocessing.Process`, which is pickled or forked with it.
ATTRIBUTE = "_evalgate_ticket"
# Ends the name of the file that says a replay may have work out.
_NOTICE = ".replay"
# The same for the file that lists the work whose target was cut short.
_STOPS = ".stopped"
# Far past the end of the reports, since a locked byte cannot be read.
_LOCKED_BYTE = 2**31 - 2


class Ticket(NamedTuple):
    """Tells a child where to report, and which work it is doing: 0 if that is unknown."""

    gate: int
    work: int
    # The number of the replay that the work is for, or 0.
    replay: int
    # What a notice lists while the work is known to be no replay's, or 0.
    clearance: int
    path: str

    def __str__(self) -> str:
        return ":".join(map(str, self))


class Notice(NamedTuple):
    """Tells children which real tools they may not run. For a list of names, None is all."""

    # The clearances of the work that is excepted.
    cleared: list[int]
    # What the replays from this number on hold back.
    first_replay: int
    held_back: list[str] | None
    # What any replay has, for work that is tied to none.
    ever_held_back: list[str] | None


class Ticketed:
    """A pool's task, which carries its ticket to whichever process runs it."""

    def __init__(self, fn: Callable[..., Any], ticket: Ticket) -> None:
        self.fn, self.ticket = fn, ticket

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        token, inherited = _task_ticket.set(self.ticket), os.environ.get(VARIABLE)
        _hand_on(self.ticket)
        try:
            if self.ticket.gate != os.getpid():
                _listen_for_stops(os.getpid())
                raise_if_work_stopped(self.ticket)
            return self.fn(*args, **kwargs)
        except Stopped:  # It would end the pool's process.
            raise RunStopped("the job's target was stopped") from None
        finally:
            _task_ticket.reset(token)
            if inherited:
                os.environ[VARIABLE] = inherited


@functools.cache
def _listen_for_stops(pid: int) -> None:
    def check(number: int, frame: Any) -> None:
        # Only inside a job: between two, the exception would end the process.
        while frame := frame and frame.f_back:
            if frame.f_code is Ticketed.__call__.__code__:
                raise_if_work_stopped(frame.f_locals["self"].ticket)

    if hasattr(signal, "SIGURG") and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGURG, check)


class TicketedItem:
    """A process queue's item. It unpickles as the item, and its taker gets the ticket."""

    def __init__(self, item: object, ticket: Ticket) -> None:
        self.item, self.ticket = item, ticket

    def __reduce__(self) -> tuple[Any, ...]:
        return _taken, (self.item, self.ticket)


def _taken(item: object, ticket: Ticket) -> object:
    if ticket.gate != os.getpid():
        _task_ticket.set(ticket)
        _hand_on(ticket)
    return item


def _hand_on(ticket: Ticket) -> None:
    """Has the programs and threads that a child starts for some work inherit its ticket."""
    global _threads_inherit
    if ticket.gate == os.getpid():
        return
    os.environ[VARIABLE] = str(ticket)
    if not _threads_inherit and (ticket.replay or os.path.exists(ticket.path + _NOTICE)):
        _threads_inherit = ExitStack()
        _threads_inherit.enter_context(threads_join_their_run())


def _inherited() -> Ticket | None:
    try:
        gate, work, replay, clearance, path = os.environ[VARIABLE].split(":", 4)
        return Ticket(int(gate), int(work), int(replay), int(clearance), path)
    except (KeyError, ValueError):
        return None


_task_ticket: ContextVar[Ticket | None] = ContextVar("evalgate_ticket", default=None)
carry(_task_ticket)
_threads_inherit: ExitStack | None = None
_ticket = _inherited()
_numbers = itertools.count(1)
_works: "weakref.WeakValueDictionary[int, Work]" = weakref.WeakValueDictionary()


def announce() -> Ticket:
    """Makes this process the one that its descendants report to. Call it before the app loads."""
    global _ticket
    if _ticket is None or _ticket.gate != os.getpid():
        path = os.path.join(tempfile.gettempdir(), f"evalgate-calls-{os.urandom(12).hex()}")
        _ticket = Ticket(os.getpid(), 0, 0, 0, path)
    os.environ[VARIABLE] = str(_ticket)
    return _ticket


def ticket_for(work: Work | None) -> Ticket:
    """Makes a ticket for a new child. A child hands on its own, which the gate already knows."""
    if own := own_ticket():
        return own
    number = next(_numbers)
    if work:
        _works[number] = work
    cases = (work.watch, *work.rivals) if work else ()
    replay = next((case.replay for case in cases if case and case.replay), 0)
    return (_ticket or announce())._replace(work=number, replay=replay)


def own_ticket() -> Ticket | None:
    """Returns this process's ticket, or None unless it descends from a gate."""
    ticket = _task_ticket.get()
    if ticket is None and _ticket is not None and _ticket.gate != os.getpid():
        processes = sys.modules.get("multiprocessing.process")
        ticket = (processes and getattr(processes.current_process(), ATTRIBUTE, None)) or _ticket
    return ticket


def post_notice(notice: Notice | None) -> None:
    path = (_ticket or announce()).path + _NOTICE
    if notice is None:
        _remove(path)
        return
    file, draft = tempfile.mkstemp(dir=os.path.dirname(path))
    with open(file, "w") as stream:
        json.dump(notice, stream)
    once_free(lambda: os.replace(draft, path))


def may_be_a_replays(ticket: Ticket, tool_name: str) -> bool:
    """Whether this child's work is, or may be, for a case that holds this tool back."""
    try:
        with once_free(lambda: open(ticket.path + _NOTICE)) as stream:
            notice = Notice(*json.load(stream))
    except FileNotFoundError:
        return bool(ticket.replay)
    if ticket.replay:
        return ticket.replay < notice.first_replay or is_held_back(tool_name, notice.held_back)
    return ticket.clearance not in notice.cleared and is_held_back(tool_name, notice.ever_held_back)


def post_stop(ticket: Ticket) -> None:
    with open(_stops_file(ticket.path), "a") as stream:
        print(ticket.work, file=stream)


@functools.cache
def _stops_file(path: str) -> str:
    os.close(os.open(path + _STOPS, os.O_CREAT | os.O_WRONLY, 0o600))
    atexit.register(_remove, path + _STOPS)
    return path + _STOPS


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        once_free(lambda: os.unlink(path))


def raise_if_work_stopped(ticket: Ticket) -> None:
    with suppress(FileNotFoundError), open(ticket.path + _STOPS) as stream:
        if f"{ticket.work}\n" in stream:
            raise Stopped


def report(ticket: Ticket, call: ToolCall, *, has_ended: bool) -> None:
    line = {"work": ticket.work, "key": f"{os.getpid()}:{id(call)}", "name": call.name}
    line |= {"output": call.output, "error": call.error} if has_ended else {"args": call.args}
    _send(ticket, line)


def report_refusal(ticket: Ticket, reason: str) -> None:
    _send(ticket, {"work": ticket.work, "replay": ticket.replay, "refused": reason})


def _send(ticket: Ticket, line: JsonObject) -> None:
    with suppress(FileNotFoundError):  # No case is running.
        file = os.open(ticket.path, os.O_WRONLY | os.O_APPEND)
        try:
            _append(file, json.dumps(line).encode() + b"\n")
        finally:
            os.close(file)


def _append(file: int, data: bytes) -> None:
    if sys.platform != "win32":
        os.write(file, data)
    else:
        import msvcrt

        # Windows appends by a seek and a write, so two children could write over each other.
        os.lseek(file, _LOCKED_BYTE, os.SEEK_SET)
        once_free(lambda: msvcrt.locking(file, msvcrt.LK_NBLCK, 1))
        try:
            os.write(file, data)
        finally:
            os.lseek(file, _LOCKED_BYTE, os.SEEK_SET)
            msvcrt.locking(file, msvcrt.LK_UNLCK, 1)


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
        _remove(self._path)


def _parsed(line: bytes) -> JsonObject:
    try:
        parsed: JsonObject = json.loads(line)
    except ValueError:  # A child was killed as it wrote.
        return {"work": 0, "key": "", "name": "", "args": None}
    return parsed
