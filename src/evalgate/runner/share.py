"""One suite's share of the slots that it has in common with the suites running beside it."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeAlias

from evalgate.tracing.slots import Slots

CaseWork: TypeAlias = Coroutine[Any, Any, None]


class Share:
    def __init__(self, slots: Slots, on_fault: Callable[[], None]) -> None:
        """`on_fault` is called when a case raises, before its slot goes to another."""
        self.slots = slots
        # Set once no case of the suite is left to begin.
        self.has_begun_all = asyncio.Event()
        self._on_fault = on_fault
        self._left = 0

    def admitted(self, work: Iterable[CaseWork], count: int, *, holds: bool) -> Iterator[CaseWork]:
        """Make each of `count` cases wait for a slot. Without `holds`, a case takes its own."""
        self._left = count
        return (self._run(case, holds) for case in work)

    async def _run(self, case: CaseWork, holds: bool) -> None:
        try:
            if holds:
                await self.slots.take(has_begun=False)
        except asyncio.CancelledError:
            case.close()
            raise
        self._left -= 1
        if not self._left:
            self.has_begun_all.set()
        try:
            await case
        except Exception:
            self._on_fault()
            raise
        finally:
            if holds:
                self.slots.give()
