"""One suite's share of the slots that it has in common with the suites running beside it."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeAlias

from evalgate.tracing.slots import Slots

CaseWork: TypeAlias = Coroutine[Any, Any, None]


class Share:
    def __init__(self, slots: Slots, after: "Share | None", on_fault: Callable[[], None]) -> None:
        """Its cases begin after those of `after`.

        `on_fault` is called when a case raises, before its slot goes to another.
        """
        self.slots = slots
        # How many of its cases have not begun. It is known once `is_ready` is set.
        self.left = 0
        self.is_ready, self.has_begun_all = asyncio.Event(), asyncio.Event()
        self._turn = after and after.has_begun_all
        self._on_fault = on_fault

    def close(self) -> None:
        self.left = 0
        self.is_ready.set()
        self.has_begun_all.set()

    def admitted(self, work: Iterable[CaseWork], count: int, *, holds: bool) -> Iterator[CaseWork]:
        """Make each of `count` cases wait for a slot. Without `holds`, a case takes its own."""
        self.left = count
        self.is_ready.set()
        return (self._run(case, holds) for case in work)

    async def _run(self, case: CaseWork, holds: bool) -> None:
        try:
            if self._turn:
                await self._turn.wait()
            if holds:
                await self.slots.take(has_begun=False)
        except asyncio.CancelledError:
            case.close()
            raise
        self.left -= 1
        if not self.left:
            self.has_begun_all.set()
        try:
            await case
        except Exception:
            self._on_fault()
            raise
        finally:
            if holds:
                self.slots.give()
