"""Ends the child processes, and the process pools' jobs, of a target that is cut short."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalgate.tracing.background.children import Ticket, post_stop
from evalgate.tracing.scope import open_scope


def with_its_case(
    ticket: Ticket, end: Callable[[], None], is_spared: Callable[[], bool] = lambda: False
) -> None:
    """Has the work that is being handed over lose its tools, and `end`, if its target does."""
    if (opened := open_scope()) is None:
        return

    def stop() -> None:
        if not is_spared():
            post_stop(ticket)
            end()

    if opened[0].is_stopped:  # It is cleaning up, which may take a program.
        post_stop(ticket)
    else:
        opened[0].children.append(stop)


def end_process(process: Any) -> None:
    with suppress(ValueError):  # It is closed.
        if process.is_alive():
            _kill(process.pid)


def end_program(program: Any) -> None:
    if _is_running(program):
        _kill(program.pid)


def is_a_service(program: Any) -> bool:
    """Whether it waits for jobs, on its input or on a socket, so that later cases may need it."""
    if not _is_running(program):
        return False
    if program.stdin and not program.stdin.closed and not program._communication_started:
        return True
    listening: set[str] = set()
    # Each table of sockets, with how it marks one that listens, and the column of its number.
    for table, mark, column in (("tcp", "0A", 9), ("tcp6", "0A", 9), ("unix", "00010000", 6)):
        with suppress(OSError):
            rows = map(str.split, Path("/proc/net", table).read_text(errors="replace").splitlines())
            listening |= {f"socket:[{row[column]}]" for row in rows if row[3:4] == [mark]}
    for member in _family(program.pid):
        with suppress(OSError):
            for file in Path(f"/proc/{member}/fd").iterdir():
                with suppress(OSError):
                    if os.readlink(file) in listening:
                        return True
    return False


def _is_running(program: Any) -> bool:
    # It has no pid if it could not be started.
    return bool(getattr(program, "pid", None)) and program.poll() is None


def _kill(pid: int) -> None:
    for member in _family(pid):
        with suppress(OSError):
            os.kill(member, getattr(signal, "SIGKILL", signal.SIGTERM))


def _family(pid: int) -> list[int]:
    """Lists a process, and its descendants where the system has /proc."""
    by_parent: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            by_parent.setdefault(parent, []).append(int(folder.name))
    family = [pid]
    for member in family:
        family += by_parent.pop(member, ())
    return family


def interrupt_jobs(pool: object) -> None:
    """Has each of a pool's processes look whether its job was stopped. The pool goes on."""
    if sys.platform == "win32":
        return
    workers = getattr(pool, "_pool", None) or (getattr(pool, "_processes", None) or {}).values()
    for worker in list(workers):
        with suppress(OSError, ValueError):
            if worker.is_alive():
                os.kill(worker.pid, signal.SIGURG)
