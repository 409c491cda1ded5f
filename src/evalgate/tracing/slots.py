"""Limits the cases at work, so that one which only waits for its spans holds up no other."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar


class Slots:
    """A semaphore on which a case that has begun goes ahead of those that have not."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._begun: deque[asyncio.Future[None]] = deque()
        self._new: deque[asyncio.Future[None]] = deque()

    async def take(self, *, has_begun: bool) -> None:
        if self._free:
            self._free -= 1
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        (self._begun if has_begun else self._new).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give()
            raise

    def give(self) -> None:
        while queue := self._begun or self._new:
            if not (turn := queue.popleft()).done():
                turn.set_result(None)
                return
        self._free += 1


class Slot:
    """One case's hold on the slots."""

    def __init__(self, slots: Slots, *, is_patient: bool) -> None:
        """A patient case waits out a whole batch, since a span could undo a pass."""
        self.is_patient = is_patient
        self._slots = slots
        self._is_held = False

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        await self._slots.take(has_begun=False)
        self._is_held, token = True, current_slot.set(self)
        try:
            yield
        finally:
            self.give_up()
            current_slot.reset(token)

    def give_up(self) -> None:
        if self._is_held:
            self._is_held = False
            self._slots.give()

    async def take_back(self) -> None:
        await self._slots.take(has_begun=True)
        self._is_held = True


current_slots: ContextVar[Slots | None] = ContextVar("evalgate_slots", default=None)
current_slot: ContextVar[Slot | None] = ContextVar("evalgate_slot", default=None)
