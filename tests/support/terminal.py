"""Runs the installed command in a pseudo-terminal, and types at it."""

import os
import select
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

from support.project import SCRIPTS

# Makes the terminal the command's own, so that Ctrl-C reaches it.
_LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
_PATIENCE_SECONDS = 90


class Terminal:
    def __init__(self, process, keyboard, device):
        self.process, self._keyboard, self._device = process, keyboard, device
        self._unread = self.screen = ""

    def _read(self, seconds):
        if ready := select.select([self._keyboard], [], [], seconds)[0]:
            text = os.read(self._keyboard, 65536).decode(errors="replace").replace("\r", "")
            self._unread += text
            self.screen += text
        return bool(ready)

    def until(self, text="(Pdb) "):
        """Waits for the text, and returns what was shown since the last wait."""
        limit = time.monotonic() + _PATIENCE_SECONDS
        while text not in self._unread:
            may_come = self.process.poll() is None and time.monotonic() < limit
            assert self._read(0.05) or may_come, f"no {text!r} in:\n{self.screen}"
        shown, _, self._unread = self._unread.partition(text)
        return shown

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def ask(self, line):
        """Enters a command, and returns what is shown before the next prompt."""
        self.type(f"{line}\n")
        return self.until().partition("\n")[2]

    def finish(self):
        for _ in range(_PATIENCE_SECONDS * 20):
            has_ended = self.process.poll() is not None
            if not self._read(0.05) and has_ended:
                return self.process.returncode
        raise AssertionError(f"still running:\n{self.screen}")

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._device)[3] & termios.ECHO)


@contextmanager
def terminal(project, *args, env=None):
    keyboard, device = os.openpty()
    process = subprocess.Popen(
        [sys.executable, "-S", "-c", _LOGIN, SCRIPTS / "evalgate", *args],
        cwd=project.root,
        env=project.env | {"TERM": "xterm", "NO_COLOR": "1", "HOME": project.root} | (env or {}),
        stdin=device,
    )
    try:
        yield Terminal(process, keyboard, device)
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(device)
