"""Runs a program once, reads a bounded amount of what it prints, and leaves none of it running."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from evalgate.schema.errors import EvalgateError
from evalgate.schema.limits import MAX_OUTPUT_BYTES, MIB
from evalgate.schema.secrets import mask
from evalgate.tracing.background.stopping import end_program

_CHUNK_BYTES = MIB
# Far more than is shown, so that a secret which the cut splits is never in the part that is.
_KEPT_BYTES = 64 * 1024
_SHOWN_CHARACTERS = 1500
_POLL_SECONDS = 0.05
# How long a child that shares the program's output, such as `tee`, may outlive it.
_DRAIN_SECONDS = 1.0


class Program:
    """A running program, in a process group of its own. `close` must be called.

    It does without asyncio's subprocesses, whose watcher would compete for the exit status with
    the hooks that follow a case's children.
    """

    def __init__(
        self, argv: Sequence[str], folder: str, environment: Mapping[str, str], given: bytes
    ) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self._loop = asyncio.get_running_loop()
        self._has_news = asyncio.Event()
        # A file, unlike a pipe, holds any input whether or not the program reads it.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(given)
            stdin.seek(0)
            self._process = subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        assert self._process.stdout is not None
        assert self._process.stderr is not None
        self._pipes = {self._process.stdout: self.stdout, self._process.stderr: self.stderr}
        for pipe in self._pipes:
            self._loop.add_reader(pipe, self._read, pipe)

    async def wait(self) -> int:
        """Wait for its exit status, which is negative for a signal."""
        seconds = 0.001
        while (status := self._process.poll()) is None:
            # With both pipes closed, it is most likely about to exit.
            seconds = seconds if self._pipes else min(2 * seconds, _POLL_SECONDS)
            await self._pause(_POLL_SECONDS if self._pipes else seconds)
        return status

    async def drain(self) -> None:
        """Read the rest of what it printed, once it has exited."""
        limit = time.monotonic() + _DRAIN_SECONDS
        while self._pipes and time.monotonic() < limit:
            await self._pause(_POLL_SECONDS)

    async def wait_for_children(self, seconds: float) -> bool:
        """Wait for the rest of its group to exit, once it has. Returns whether all did."""
        limit = time.monotonic() + seconds
        while _has_members(self._process.pid):
            if time.monotonic() >= limit:
                return False
            await self._pause(2 * _POLL_SECONDS)
        return True

    def close(self) -> None:
        """Kill it, its descendants, and whatever else is left in its group."""
        end_program(self._process)
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        for pipe in list(self._pipes):
            self._close(pipe)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_POLL_SECONDS)

    async def _pause(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self._wake)
        try:
            await self._has_news.wait()
        finally:
            timer.cancel()
        self._has_news.clear()
        if len(self.stdout) > MAX_OUTPUT_BYTES:
            raise EvalgateError(f"the output is past the limit of {MAX_OUTPUT_BYTES // MIB} MiB")

    def _wake(self) -> None:
        self._has_news.set()

    def _read(self, pipe: IO[bytes]) -> None:
        data = os.read(pipe.fileno(), _CHUNK_BYTES)
        self._pipes[pipe] += data
        del self.stderr[:-_KEPT_BYTES]
        if not data or len(self._pipes[pipe]) > MAX_OUTPUT_BYTES:
            self._close(pipe)
            self._wake()

    def _close(self, pipe: IO[bytes]) -> None:
        self._loop.remove_reader(pipe)
        del self._pipes[pipe]
        pipe.close()


def _has_members(group: int) -> bool:
    """Whether any process of a group still runs."""
    if sys.platform == "win32":
        return False
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    # Zombies answer the signal too, and a container may have no init that reaps them.
    files = [folder / "stat" for folder in Path("/proc").glob("[0-9]*")]
    for file in files:
        with suppress(OSError, ValueError):
            state, _, its_group = file.read_bytes().rpartition(b")")[2].split()[:3]
            if int(its_group) == group and state != b"Z":
                return True
    return not files


def end_of(printed: bytearray) -> str:
    """Give the masked end of what a program printed."""
    text = mask(printed[-_KEPT_BYTES:].decode(errors="replace")).strip()
    return text if len(text) <= _SHOWN_CHARACTERS else f"…{text[-_SHOWN_CHARACTERS:]}"
