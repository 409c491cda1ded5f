"""Masks what subprocesses and C code write to file descriptors 1 and 2."""

import _thread
import atexit
import faulthandler
import json
import os
import select
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from evalgate.schema.secrets import add_spellings, known_secrets, mask

_PIPE_BYTES = 1024 * 1024
_LONGEST_LINE, _LONGEST_SECRET = 64 * 1024, 8 * 1024
# How long a child that outlives us may keep whoever reads our output waiting for its end.
_LINGER_SECONDS = 2


class _Relay:
    """Copies a pipe to `target` in whole lines, so that a secret written in pieces is masked."""

    def __init__(self, source: int, target: int) -> None:
        self.source, self.target = source, target
        self._held = b""
        self.is_open = True
        self._lock = threading.RLock()
        self._process = os.getpid()

    def run(self) -> None:
        while self.is_open:
            _is_ready(self.source, None)
            self.drain()
        with self._lock:
            os.close(self.source)
            os.close(self.target)

    def drain(self, *, whole: bool = False) -> None:
        """Copy what has been written so far, without waiting for more."""
        if os.getpid() != self._process:
            return
        with self._lock:
            # The second read sees the end of the pipe, if it has come.
            for _ in range(2):
                if self.is_open and _is_ready(self.source, 0):
                    data = os.read(self.source, _PIPE_BYTES)
                    self._held += data
                    self._release(whole=not data)
                    self.is_open = bool(data)
            if whole:
                self._release(whole=True)

    def _release(self, *, whole: bool) -> None:
        held = self._held
        end = len(held) if whole else max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        if len(held) - end > _LONGEST_LINE:
            held = _masked(held)
            end = max(0, len(held) - _LONGEST_SECRET)
        self._held = held[end:]
        with suppress(OSError):  # Lost output does not change the verdict.
            write_all(self.target, _masked(held[:end]))

    def hand_over(self) -> None:
        """Leave the pipe to another process, or the next write would kill a child that is left."""
        self.drain(whole=True)
        if os.getpid() != self._process:
            return
        with self._lock, suppress(OSError):
            if self.is_open:
                heir = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(self.source)],
                    stdin=subprocess.PIPE,
                    stdout=self.target,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[self.source],
                    start_new_session=True,
                )
                self.is_open = False
                assert heir.stdin
                with heir.stdin:
                    heir.stdin.write(json.dumps(known_secrets()).encode())


_relays: list[_Relay] = []
_originals: dict[int, int] = {}


def _masked(data: bytes) -> bytes:
    return mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _is_ready(descriptor: int, milliseconds: int | None, *, to_write: bool = False) -> bool:
    if sys.platform == "win32":  # It relays nothing, and its writes wait by themselves.
        return True
    poll = select.poll()
    poll.register(descriptor, select.POLLOUT if to_write else select.POLLIN)
    return bool(poll.poll(milliseconds))


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            _is_ready(descriptor, None, to_write=True)


def original(descriptor: int) -> int:
    """Give a descriptor for where this one led before it was masked, for text that already is."""
    return _originals.get(descriptor, descriptor)


def drain(*, whole: bool = False) -> None:
    """Let out what others have written so far; with `whole`, an unfinished line too."""
    for relay in _relays[::-1]:
        relay.drain(whole=whole)


@contextmanager
def masked_descriptors() -> Iterator[None]:
    # Python has None for a stream that was closed at its start. Its number is another file's now.
    standard = [n for n, stream in ((1, sys.__stdout__), (2, sys.__stderr__)) if stream]
    with ExitStack() as stack:
        if hasattr(select, "poll") and not _originals:
            # One pipe for one destination keeps the order of the two streams.
            by_file: dict[tuple[int, int], list[int]] = {}
            for descriptor in standard:
                with suppress(OSError):
                    status = os.fstat(descriptor)
                    by_file.setdefault((status.st_dev, status.st_ino), []).append(descriptor)
            for descriptors in by_file.values():
                stack.enter_context(_relayed(descriptors))
            # A crash leaves no time to relay its traceback. pytest has seen to that itself.
            if faulthandler.is_enabled() and 2 in _originals and "pytest" not in sys.modules:
                faulthandler.enable(original(2))
                stack.callback(faulthandler.enable, 2)
        yield


@contextmanager
def _relayed(descriptors: list[int]) -> Iterator[None]:
    source, sink = os.pipe()
    if sys.platform == "linux":
        import fcntl

        # C code that writes while it holds the interpreter's lock cannot wait for the relay.
        with suppress(AttributeError, OSError):
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    relay = _Relay(source, os.dup(descriptors[0]))
    for descriptor in descriptors:
        _originals[descriptor] = os.dup(descriptor)
        os.dup2(sink, descriptor)
    _relays.append(relay)
    atexit.register(relay.hand_over)
    # Not a `Thread`, which code that joins every thread would wait for.
    _thread.start_new_thread(relay.run, ())
    try:
        yield
    finally:
        for descriptor in descriptors:
            os.dup2(_originals[descriptor], descriptor)
            os.close(_originals.pop(descriptor))
        os.close(sink)
        relay.drain(whole=True)
        _relays.remove(relay)
        if not relay.is_open:
            atexit.unregister(relay.hand_over)


def _relay_for_children(source: int) -> None:
    add_spellings(json.load(sys.stdin))
    mode = os.fstat(1).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        timer = threading.Timer(_LINGER_SECONDS, os.dup2, [os.open(os.devnull, os.O_WRONLY), 1])
        timer.daemon = True
        timer.start()
    _Relay(source, 1).run()


if __name__ == "__main__":
    _relay_for_children(int(sys.argv[1]))
