"""Watches which of the project's files this process reads, and which it writes."""

import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evalgate.definitions.checkouts import checkout_of
from evalgate.pipeline.resuming.journal import Journal, Note
from evalgate.schema.jsonvalue import Json
from evalgate.schema.paths import relative_path

_WRITES = os.O_WRONLY | os.O_RDWR
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, str(Path(__file__).parents[2]) + os.sep)
_NOT_THE_PROJECTS = ("/site-packages/", "/dist-packages/", "/.git/", "/.evalgate/")


class FileWatch:
    """Notes paths relative to the root. Until it is given a journal, it holds the notes back.

    It sees what Python opens. What a child process or compiled code opens, it does not.
    """

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        checkout = checkout_of(root)
        self._within = os.path.join(checkout.folder if checkout else root, "")
        self._seen: set[tuple[str, bool]] = set()
        self._held: list[tuple[Note, Json]] = []
        self._journal: Journal | None = None
        self._unwatched: set[int] = set()
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "os.rename": self._renamed,
            "os.remove": self._removed,
        }
        handlers = self._handlers

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                # Whatever this raised, the user's own call would raise.
                with suppress(Exception):
                    handlers[event](*arguments)

        sys.addaudithook(audit)

    def write_to(self, journal: Journal) -> None:
        self._journal = journal
        for kind, value in self._held:
            journal.note(kind, value)

    def stop(self) -> None:
        self._handlers.clear()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out what this thread opens in the block."""
        self._unwatched.add(threading.get_ident())
        try:
            yield
        finally:
            self._unwatched.discard(threading.get_ident())

    def _opened(self, file: Any, _mode: object, flags: int) -> None:
        if not isinstance(file, int):
            self._note(file, writes=bool(flags & _WRITES))

    def _renamed(self, source: Any, destination: Any, *folders: int) -> None:
        if max(folders) < 0:
            self._note(source, writes=True)
            self._note(destination, writes=True)

    def _removed(self, file: Any, folder: int) -> None:
        if folder < 0:
            self._note(file, writes=True)

    def _note(self, file: Any, *, writes: bool) -> None:
        path = os.fsdecode(file)
        if path.startswith(_LIBRARIES) or threading.get_ident() in self._unwatched:
            return
        path = os.path.abspath(path)
        if (path, writes) in self._seen or any(part in path for part in _NOT_THE_PROJECTS):
            return
        if "/__pycache__/" in path:
            if not writes:
                self._note(importlib.util.source_from_cache(path), writes=False)
        elif path.startswith(self._within) or path.endswith(".py"):
            self._seen.add((path, writes))
            relative = relative_path(path, self._root)
            if writes:
                self._send("written", relative)
            elif os.path.isfile(path):
                self._send("read", relative)

    def _send(self, kind: Note, value: Json) -> None:
        if self._journal:
            self._journal.note(kind, value)
        else:
            self._held.append((kind, value))
