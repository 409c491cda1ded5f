"""The operations, on a database that this process opens itself."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from evalgate.schema.jsonvalue import JsonObject
from evalgate.service import suite_runs, suites
from evalgate.store.database import Store

LOCAL_ACCOUNT = "default"

_Arguments = ParamSpec("_Arguments")
_Reply = TypeVar("_Reply")


class LocalBackend:
    """A `Backend`. One thread does the work, in order, so a busy database stalls no case."""

    def __init__(self, root: Path, db: str | None = None) -> None:
        self._root = root.absolute()
        self._db = db
        self._store: Store | None = None
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="evalgate-store")

    async def ensure_suite(
        self,
        name: str,
        content_hash: str,
        definition: JsonObject | None = None,
        *,
        dry_run: bool = False,
    ) -> JsonObject:
        return await self._call(
            suites.ensure_suite, name, content_hash, definition, dry_run=dry_run
        )

    async def start_run(self, request: JsonObject) -> JsonObject:
        return await self._call(suite_runs.start_run, request)

    async def add_results(self, run_id: str, results: list[JsonObject]) -> None:
        await self._call(suite_runs.add_results, run_id, results)

    async def finish_run(self, run_id: str, undecided: str | None = None) -> JsonObject:
        return await self._call(suite_runs.finish_run, run_id, undecided)

    async def history(self, suite_name: str | None = None, limit: int = 20) -> list[JsonObject]:
        return await self._call(suite_runs.history, suite_name, limit)

    async def get_run(self, run_id: str) -> JsonObject:
        return await self._call(suite_runs.get_run, run_id)

    async def get_results(self, run_id: str, case_name: str) -> list[JsonObject]:
        return await self._call(suite_runs.get_results, run_id, case_name)

    async def close(self) -> None:
        await asyncio.wrap_future(self._worker.submit(self._close_store))
        self._worker.shutdown()

    async def _call(
        self,
        operation: Callable[Concatenate[Store, str, _Arguments], _Reply],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Reply:
        def work() -> _Reply:
            self._store = self._store or Store(self._root, self._db)
            return operation(self._store, LOCAL_ACCOUNT, *args, **kwargs)

        return await asyncio.wrap_future(self._worker.submit(work))

    def _close_store(self) -> None:
        if self._store:
            self._store.close()
