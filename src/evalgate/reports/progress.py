"""Shows progress: a live bar on a terminal, an occasional line anywhere else."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from evalgate.reports.terminal import Screen, safe
from evalgate.schema.results import Status
from evalgate.schema.text import one_line, shorten

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

# A run that ends sooner than this never imports rich.
_FIRST_FRAME_SECONDS = 0.5
_FRAME_SECONDS = 0.1
_LINE_SECONDS = 10.0


def tally(counts: Counter[Status]) -> str:
    statuses: tuple[Status, ...] = ("passed", "failed", "errored", "undecided")
    return ", ".join(f"{counts[status]:,} {status}" for status in statuses if counts[status])


class Progress:
    """Counts cases, and draws from its own thread so that a case pays only for the count."""

    def __init__(self, screen: Screen) -> None:
        self.suite_name = ""
        self._screen = screen
        self._total = 0
        self._done = 0
        self._counts: Counter[Status] = Counter()
        self._started = time.monotonic()
        self._stopped = threading.Event()
        self._drawing = threading.RLock()
        self._bar: Bar | None = None

    def position(self, done: int) -> str:
        return f"[{done:,}/{self._total:,}]"

    def start(self, total: int, *, shown: bool = True) -> None:
        self._total = total
        self._started = time.monotonic()
        if shown:
            threading.Thread(target=self._tick, name="evalgate-progress", daemon=True).start()

    def count(self, status: Status) -> None:
        self._done += 1
        self._counts[status] += 1

    def advance(self, count: int) -> None:
        """Counts cases whose status is not known yet."""
        self._done += count

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Takes the bar off the screen while lines are written. The next frame puts it back."""
        with self._drawing:
            if self._bar is not None:
                with suppress(OSError, ValueError):
                    self._bar.stop()
                self._bar = None
            yield

    def stop(self) -> None:
        with self.paused():
            self._stopped.set()

    def _tick(self) -> None:
        live = self._screen.is_terminal
        delay = _FIRST_FRAME_SECONDS if live else _LINE_SECONDS
        while not self._stopped.wait(delay):
            delay = _FRAME_SECONDS if live else _LINE_SECONDS
            with self._drawing, suppress(OSError, ValueError):
                if self._stopped.is_set():
                    return
                if live:
                    self._draw()
                else:
                    self._screen.say(self._summary())

    def _summary(self) -> str:
        elapsed = time.monotonic() - self._started
        parts = [
            self.position(self._done),
            f"{elapsed:.0f} s",
            one_line(shorten(self.suite_name, 40)),
        ]
        return "  ".join([*parts, tally(self._counts)]).rstrip()

    def _draw(self) -> None:
        if self._bar is None:
            self._bar = self._new_bar()
        self._bar.update(
            self._bar.task_ids[0],
            completed=self._done,
            description=self._screen.encodable(safe(self._summary())),
            refresh=True,
        )

    def _new_bar(self) -> Bar:
        from rich.console import Console
        from rich.progress import BarColumn, TextColumn
        from rich.progress import Progress as Bar

        bar = Bar(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=Console(file=self._screen.stream),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("", total=self._total, completed=self._done)
        bar.start()
        # A process that is killed could not bring a hidden cursor back.
        bar.console.show_cursor()
        return bar
