"""Keeps the journal of an invocation: a file that outlives it until it has decided everything.

The first line says what it set out to do. Each later line is a note, appended as things happen, so
a kill loses none. The process holds a lock on the file, which ends the moment the process does.
"""

import json
import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self, TypeAlias

from evalgate.pipeline.last_failed import state_path
from evalgate.schema.descriptors import write_all
from evalgate.schema.jsonvalue import Json, JsonObject

Note: TypeAlias = Literal[
    # Of the process: its id and start time, and that it ended in good order.
    "process",
    "stopped",
    # Of the project's files.
    "listing",
    "digests",
    "read",
    "written",
    # Of suites: a suite run began, or left its fixture whole or broken; its target read --model;
    # it had a miss that no store holds.
    "suite_run",
    "fixture_left",
    "fixture_broke",
    "read_model",
    "unstored_miss",
]
Notes: TypeAlias = defaultdict[Note, list[Json]]

BEAT_SECONDS = 0.25

_FORMAT = 1


def _folders(root: Path) -> tuple[Path, Path]:
    """Journals lie beside the local store. Without one, nothing is added to the project."""
    return root / ".evalgate" / "resume", state_path("resume", root)


def journals_in(root: Path) -> list[tuple[Path, JsonObject]]:
    """List a project's journals with their first lines, newest first."""
    found = []
    paths = (path for folder in _folders(root) for path in folder.glob("*.jsonl"))
    for path in sorted(paths, key=lambda path: path.name, reverse=True):
        with suppress(OSError, ValueError), path.open("rb") as file:
            header = json.loads(file.readline())
            if isinstance(header, dict) and header.get("format") == _FORMAT:
                found.append((path, header))
    return found


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        raise OSError("resuming needs Linux or macOS")
    import fcntl

    # Unlike flock, it is not inherited by a forked child, which may outlive a kill.
    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Journal:
    """A journal that this process has locked. Opening raises BlockingIOError if another has."""

    def __init__(self, path: Path, flags: int = 0) -> None:
        self.path = path
        self.notes: Notes = defaultdict(list)
        self.is_lost = False
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | flags, 0o666)
        try:
            _lock(self._descriptor)
            os.stat(path)  # Its owner may have deleted it before letting go.
        except OSError:
            self.close()
            raise

    @classmethod
    def create(cls, root: Path, header: JsonObject) -> Self:
        in_project, in_home = _folders(root)
        folder = in_project if in_project.parent.is_dir() else in_home
        folder.mkdir(parents=True, exist_ok=True)
        journal = cls(folder / f"{time.time_ns():020}-{os.getpid()}.jsonl", os.O_CREAT | os.O_EXCL)
        journal._append(json.dumps({"format": _FORMAT, **header}))
        return journal

    @classmethod
    def take_over(cls, path: Path) -> Self:
        journal = cls(path)
        # Through the same descriptor, since closing any other would release the lock.
        with open(journal._descriptor, "rb", closefd=False) as file:
            journal.notes = _parsed(file.read())
        return journal

    @property
    def alive_until(self) -> float:
        """The latest time at which the process that last wrote it may have lived."""
        return os.fstat(self._descriptor).st_mtime + 2 * BEAT_SECONDS

    def show_life(self) -> None:
        with suppress(OSError):
            os.utime(self._descriptor)

    def note(self, kind: Note, value: Json) -> None:
        self.notes[kind].append(value)
        self._append("\n" + json.dumps([kind, value], separators=(",", ":")))

    def _append(self, text: str) -> None:
        try:
            write_all(self._descriptor, text.encode())
        except OSError:  # One that lacks a note must not be resumed.
            self.delete()

    def delete(self) -> None:
        self.is_lost = True
        with suppress(OSError):
            self.path.unlink()

    def close(self) -> None:
        os.close(self._descriptor)


def _parsed(data: bytes) -> Notes:
    notes: Notes = defaultdict(list)
    for line in data.splitlines()[1:]:
        with suppress(ValueError):  # A kill cut it short.
            kind, value = json.loads(line)
            notes[kind].append(value)
    return notes
