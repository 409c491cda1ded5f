"""Where one report goes: a file that is replaced in one step, or a stream such as /dev/stdout."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path


class Destination:
    def __init__(self, path: Path) -> None:
        self.is_stream = False
        self._descriptor: int | None = None
        self._data = b""
        self._staged: Path | None = None
        # A path that cannot be examined gives its error when it is written.
        with suppress(OSError):
            status = path.stat()
            self._descriptor = _standard_descriptor(status)
            self.is_stream = self._descriptor is not None or not (
                stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
            )
        # Settled now, because a suite may change the working folder.
        self.path = path.absolute() if self.is_stream else Path(os.path.realpath(path))

    def stage(self, data: bytes) -> None:
        """Prepares the write, without changing what a reader of the path sees."""
        self._data = data
        if self.is_stream:
            return
        if not self.path.parent.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._staged = self.path.parent / f".evalgate-{os.urandom(6).hex()}.tmp"
        try:
            self._staged.write_bytes(data)
        except OSError as error:
            self.unstage()
            # A writable file in a read-only folder can still be written in place.
            if error.errno not in (errno.EACCES, errno.EROFS) or not self.path.is_file():
                raise

    def commit(self) -> None:
        if self._staged is not None:
            try:
                self._staged.replace(self.path)
                return
            except OSError as error:
                # So can a file that is mounted into a container, though it cannot be replaced.
                if error.errno != errno.EBUSY:
                    raise
            finally:
                self.unstage()
        target = self.path if self._descriptor is None else os.dup(self._descriptor)
        with open(target, "wb") as file:
            file.write(self._data)

    def unstage(self) -> None:
        if self._staged is not None:
            with suppress(OSError):
                self._staged.unlink()
            self._staged = None

    def abandon(self) -> None:
        """Removes what cannot be brought up to date, since it may be an earlier, green report."""
        if not self.is_stream:
            with suppress(OSError):
                self.path.unlink()


def _standard_descriptor(status: os.stat_result) -> int | None:
    """Standard output or error, if it is this file: the shell may have pointed it at one."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None
