"""The operations, on a database that this process opens itself."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeAlias, TypeVar

from evalgate.schema.jsonvalue import Json
from evalgate.service.context import Caller, Service
from evalgate.service.dispatch import handler_of, perform

T = TypeVar("T")
Call: TypeAlias = Callable[[str, object], Json]

_END_A_SUITE_RUN = ("run_eval", "run_suite", "finish_run")


class LocalBackend:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def call(self, name: str, request: object) -> Json:
        service = self._service
        reply = await perform(service, Caller(), name, request)
        # No worker is there to start the scorers of a suite's runs.
        if name in _END_A_SUITE_RUN and reply.get("runId") and service.catalog.scorers():
            from evalgate.service.runs.events import announce_suite_run

            await announce_suite_run(service, reply["runId"])
        return reply

    @property
    def is_on_sqlite(self) -> bool:
        return self._service.store.is_sqlite

    async def in_one_transaction(self, work: Callable[[Call], T]) -> T:
        """Run `work` on a thread, with a function that performs blocking operations on SQLite.

        They must be in plain SQL, and take requests of their own types. No scorer is started.
        """
        service, caller = self._service, Caller()

        def all_or_none() -> T:
            with service.store.one_transaction():
                return work(lambda name, request: handler_of(name)(service, caller, request))

        return await asyncio.to_thread(all_or_none)

    def twin(self) -> "nullcontext[LocalBackend]":
        return nullcontext(self)

    async def close(self) -> None:
        await self._service.session.close()
        self._service.store.close()
