"""Runs the client's blocking calls on an event loop of its own, and wraps their replies."""

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from evalgate.client.backend import Backend
from evalgate.definitions.catalog import Catalog
from evalgate.graders.base import camel_case
from evalgate.pipeline.session import make_backend, metering_starter
from evalgate.pipeline.settings import Settings
from evalgate.runner.guards import DefaultExecutor
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.secrets import learn_secrets
from evalgate.targets.base import Target


class Reply(dict[str, Any]):
    """The wire's JSON object. `reply["suiteId"]` also reads as `reply.suite_id`, at any depth."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        if not name.startswith("_") and (key := camel_case(name)) in self:
            return self[key]
        raise AttributeError(f"this reply has no {name!r}; it has {', '.join(self) or 'nothing'}")


def as_reply(value: Json) -> Any:
    if isinstance(value, dict):
        return Reply({key: as_reply(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return [as_reply(item) for item in value]
    return value


class Connection:
    def __init__(self, settings: Settings, catalog: Catalog, api_key: str | None) -> None:
        self.settings = settings
        # One budget for all of the client's calls.
        self.start_metering = metering_starter(settings)
        backend = make_backend(settings, catalog, api_key, self.start_metering)
        # The flows and agents that this client has ensured, by type and name.
        self.ensured: dict[tuple[str, str], Target] = {}
        self._backend = backend
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(DefaultExecutor())
        closing: Future[None] = Future()
        self._thread = threading.Thread(
            target=_serve, args=(self._loop, backend, closing), name="evalgate-client", daemon=True
        )
        self._thread.start()
        self._stop = weakref.finalize(self, closing.set_result, None)
        # The loop's own clean-up starts a thread, which an exiting interpreter refuses.
        self._stop.atexit = False

    def run(self, work: Callable[[Backend], Coroutine[Any, Any, Json]]) -> Reply:
        reply: Reply = self._finish(work)
        return reply

    def _finish(self, work: Callable[[Backend], Coroutine[Any, Any, Json]]) -> Any:
        if not self._stop.alive:
            raise ConfigError("this Client is closed; make another")
        if threading.current_thread() is self._thread:
            raise ConfigError("a target cannot call the Client that runs it; give it its own")
        learn_secrets()
        future = asyncio.run_coroutine_threadsafe(work(self._backend), self._loop)
        try:
            return as_reply(future.result())
        finally:
            # After Ctrl-C, the work must not go on behind the caller's back.
            future.cancel()

    def policy(self, strict: bool) -> JsonObject:
        """The fields of a request that say how a suite is graded: at least as the gate would."""
        strict = strict or self.settings.strict
        return given(strict=strict, require_verdicts=self.settings.require_verdicts)

    def call(self, operation: str, request: JsonObject) -> Reply:
        return self.run(lambda backend: backend.call(operation, request))

    def call_for_list(self, operation: str, request: JsonObject) -> list[Reply]:
        replies: list[Reply] = self._finish(lambda backend: backend.call(operation, request))
        return replies

    def close(self) -> None:
        self._stop()
        self._thread.join()


class Resource:
    """A group of the client's methods, such as `client.runs`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection


def given(**arguments: object) -> JsonObject:
    """A request of the arguments that are not None, under their names on the wire."""
    return {
        camel_case(name): strict_json(value, name)
        for name, value in arguments.items()
        if value is not None
    }


def _serve(loop: asyncio.AbstractEventLoop, backend: Backend, closing: Future[None]) -> None:
    async def until_closed() -> None:
        await asyncio.wrap_future(closing)
        await backend.close()

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(until_closed())
