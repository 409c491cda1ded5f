"""`--pdb`: Python's debugger, on the terminal, in the user's frames."""

import io
import os
import pdb
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from types import FrameType, TracebackType
from typing import Any, Self

from evalgate.pipeline.event_loop import EventLoop
from evalgate.reports.terminal import safe
from evalgate.runner.capture import release_lines
from evalgate.schema.descriptors import drain, original, write_all
from evalgate.schema.errors import ConfigError, EvalgateError, Interrupted
from evalgate.schema.secrets import mask
from evalgate.schema.text import shorten_middle
from evalgate.schema.tracebacks import is_project_file, is_users_file, user_frames
from evalgate.tracing import debugging
from evalgate.tracing.trace import describe_exception


class _Terminal(io.TextIOBase):
    """Standard output while the debugger has it. Secrets stay masked."""

    encoding = sys.__stdout__.encoding if sys.__stdout__ else "utf-8"
    errors = "backslashreplace"

    def write(self, text: str) -> int:
        write_all(1, mask(text).encode(self.encoding, self.errors))
        return len(text)

    def fileno(self) -> int:
        """With this, `input` gives line editing and history."""
        return 1


class Debugger:
    """Opens one prompt at a time, on whichever thread stopped. Quitting interrupts the run."""

    def __init__(self, loop: EventLoop) -> None:
        if not os.isatty(0):
            raise ConfigError(
                "--pdb needs a terminal, and standard input is not one. Run it in a terminal, or "
                "use -s to see what the cases print."
            )
        self._loop = loop
        self._turn = threading.RLock()
        self._undo = ExitStack()
        self._screen = 1

    @property
    def has_quit(self) -> bool:
        return self._loop.interrupted is not None

    def __enter__(self) -> Self:
        # The prompt goes where the keys come from, even if the output is redirected.
        if sys.platform == "win32":
            self._screen = os.dup(original(1))
        else:
            try:
                self._screen = os.open(os.ttyname(0), os.O_WRONLY | os.O_NOCTTY)
            except OSError:  # `su` has no right to it.
                self._screen = os.dup(0)
        self._undo.callback(os.close, self._screen)
        if sys.platform != "win32":
            import termios

            # A run that ends while another thread is at the prompt would leave echo off.
            self._undo.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        debugging.active = self
        return self

    def __exit__(self, *_: object) -> None:
        debugging.active = None
        with suppress(Exception):  # The terminal may be gone.
            self._undo.close()

    def set_trace(self, frame: FrameType) -> None:
        if self.has_quit:
            raise Interrupted
        _Pdb(self, frame).set_trace(frame)

    def post_mortem(self, error: BaseException) -> None:
        frames = user_frames(error)
        is_ours = isinstance(error, EvalgateError) and not any(
            is_project_file(frame.filename) for frame in frames
        )
        if self.has_quit or is_ours or not frames:
            return
        session = _Pdb(self, None, safe(shorten_middle(describe_exception(error), 2000)))
        session.reset()
        with suppress(Interrupted):
            session.interaction(None, error.__traceback__)

    def quit(self) -> None:
        self._loop.interrupt()

    @contextmanager
    def prompting(self) -> Iterator[None]:
        """Give the terminal to this thread. Raises Interrupted if the run is to end."""
        with self._turn:
            if self.has_quit:
                raise Interrupted
            release_lines()
            drain(whole=True)
            with self._on_terminal(), _ending_on_signals():
                yield
        if self.has_quit:
            raise Interrupted

    @contextmanager
    def _on_terminal(self) -> Iterator[None]:
        masked, terminal = os.dup(1), _Terminal()
        os.dup2(self._screen, 1)
        try:
            with redirect_stdout(terminal), redirect_stderr(terminal):
                yield
        finally:
            os.dup2(masked, 1)
            os.close(masked)


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """Make a signal leave the prompt too: on the main thread, that blocks the event loop."""

    def leaving(handler: Callable[..., object]) -> Callable[[int, object], None]:
        def on_signal(number: int, frame: object) -> None:
            handler(number, frame)
            raise Interrupted

        return on_signal

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    signal.signal(number, leaving(handler))
                    undo.callback(signal.signal, number, handler)
        try:
            yield
        except SystemError as error:
            # `input` goes on to the handler of another pending signal, which fails in this way.
            if isinstance(error.__cause__, Interrupted):
                raise error.__cause__ from None
            raise


def _in_project(frame: FrameType) -> bool:
    # `__main__` is the script that started the gate.
    is_launcher = frame.f_globals.get("__name__") == "__main__"
    return is_project_file(frame.f_code.co_filename) and not is_launcher


class _Pdb(pdb.Pdb):
    """Shows and steps through the user's frames and their libraries', never the gate's."""

    def __init__(self, debugger: Debugger, entry: FrameType | None, heading: str = "") -> None:
        super().__init__(stdout=_Terminal(), nosigint=True)  # type: ignore[arg-type]
        self.use_rawinput = True
        self._debugger, self._entry, self._heading = debugger, entry, heading

    def _is_own(self, frame: FrameType) -> bool:
        return frame is self._entry or _in_project(frame)

    def stop_here(self, frame: FrameType) -> bool:
        is_shown = frame is self._entry or is_users_file(frame.f_code.co_filename)
        return is_shown and super().stop_here(frame)

    def get_stack(
        self, f: FrameType | None, t: TracebackType | None
    ) -> tuple[list[tuple[FrameType, int]], int]:
        """List the stack from the user's first frame. After an exception, start in their last."""
        whole, _ = super().get_stack(f, t)
        first = next((index for index, (frame, _) in enumerate(whole) if self._is_own(frame)), 0)
        stack = [
            (frame, line)
            for frame, line in whole[first:]
            if frame is f or is_users_file(frame.f_code.co_filename)
        ]
        chosen = [
            index
            for index, (frame, _) in enumerate(stack)
            if (frame is f if f else self._is_own(frame))
        ]
        return stack, chosen[-1] if chosen else len(stack) - 1

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        caller = frame
        while caller and not self._is_own(caller):
            caller = caller.f_back
        if frame and not caller:  # A step has left the user's code for good.
            self.set_continue()
            return
        with self._debugger.prompting():
            if self._heading:
                self.message(f"\n{self._heading}")
            super().interaction(frame, traceback)

    def postcmd(self, stop: bool, line: str) -> bool:
        return stop or self._debugger.has_quit

    def do_quit(self, arg: str) -> bool:
        """q(uit): stop the run, which exits 130."""
        self._debugger.quit()
        return True

    do_q = do_exit = do_EOF = do_quit

    def do_run(self, arg: str) -> None:
        """run: not available here."""
        self.error("A case cannot be restarted. Quit, and run the command again.")

    do_restart = do_run
