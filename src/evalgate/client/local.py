"""The operations, on a database that this process opens itself."""

from contextlib import nullcontext

from evalgate.schema.jsonvalue import Json
from evalgate.service.context import Caller, Service
from evalgate.service.dispatch import perform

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

    def twin(self) -> "nullcontext[LocalBackend]":
        return nullcontext(self)

    async def close(self) -> None:
        await self._service.session.close()
        self._service.store.close()
