"""Opens the session and the backend that the settings describe."""

import os
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from evalgate.client.backend import Backend
from evalgate.definitions.catalog import Catalog
from evalgate.llm.gateway import Models
from evalgate.pipeline.settings import Settings
from evalgate.runner.session import Session, StartMetering
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.targets.base import ModelOptions, Otlp

if TYPE_CHECKING:
    from evalgate.llm.budget import Budget
    from evalgate.llm.metering import Metering
    from evalgate.llm.network.guard import Guard
    from evalgate.service.context import Queue, Service

# A server forgets the budget of the work that it has heard least recently of.
_BUDGETS_KEPT = 10_000
# The guard that holds this process, by its flags. Metering reports what that guard refused.
_held: "dict[str, Guard]" = {}


def metering_starter(settings: Settings, *, serving: bool = False) -> "StartMetering | None":
    """Make the function that starts metering. Nothing is opened until work may call a model.

    All work spends one budget. When `serving`, that would in the end stop everything, so each
    piece of work has its own.
    """
    if not settings.metering_flags:
        return None
    from evalgate.pipeline.metering import start_metering

    budgets: OrderedDict[str | None, Budget | None] = OrderedDict()
    lock = threading.Lock()

    def start(work_id: str | None) -> "Metering":
        metering = start_metering(settings)
        metering.guard = _held.get(settings.metering_flags, metering.guard)
        metering.guard.shares_process = serving
        if work_id or not serving:
            key = work_id if serving else None
            with lock:
                metering.budget = budgets[key] = budgets.pop(key, metering.budget)
                if len(budgets) > _BUDGETS_KEPT:
                    budgets.popitem(last=False)
        return metering

    return start


def prepare_for_apps(settings: Settings) -> None:
    """Call this before user code loads: under --replay, an app may need a key on import."""
    if settings.replay:
        from evalgate.pipeline.placeholders import supply_placeholder_keys

        supply_placeholder_keys(settings)


def hold_process(settings: Settings) -> None:
    """Guard every thread and child until exit. For a command, before it loads user code."""
    if settings.metering_flags:
        from evalgate.pipeline.metering import make_guard

        guard = _held[settings.metering_flags] = make_guard(settings)
        guard.hold_process()


@contextmanager
def guarded_imports(settings: Settings) -> Iterator[None]:
    """Guard the loading of user code, in a process that goes on to do other work."""
    if not settings.metering_flags:
        yield
        return
    from evalgate.pipeline.metering import make_guard

    prepare_for_apps(settings)
    guard = make_guard(settings)
    with guard.everywhere():
        yield
    guard.raise_if_refused()


def open_session(settings: Settings, start: "StartMetering | None" = None) -> Session:
    """Open a session that is metered at once. It shares the budget of `start`, if given."""
    start = start or metering_starter(settings)
    return _session(settings, start, start(None) if start else None)


def _session(
    settings: Settings, start: "StartMetering | None", metering: "Metering | None" = None
) -> Session:
    budget = metering.budget if metering else None
    return Session(
        Models(
            prices=settings.prices,
            max_retries=settings.max_retries,
            budget=budget,
            providers=settings.providers,
            offline=bool(settings.replay),
        ),
        ModelOptions(
            settings.model, settings.judge_model, settings.judge_models, settings.store_prompts
        ),
        settings.concurrency,
        settings.timeout,
        metering,
        settings.metering_flags,
        start,
        otlp=Otlp(settings.otlp_port, settings.otlp_wait),
    )


def open_service(
    settings: Settings,
    catalog: Catalog,
    make_queue: "Callable[[Callable[[], Service]], Queue]",
    start: "StartMetering | None" = None,
) -> "Service":
    """Open the store and the session. `make_queue` is given a way to get the service."""
    from evalgate.service.context import Service
    from evalgate.store.database import Store

    service: Service = Service(
        Store(settings.root, settings.db),
        make_queue(lambda: service),
        catalog,
        _session(settings, start or metering_starter(settings)),
    )
    return service


def make_backend(
    settings: Settings,
    catalog: Catalog | None = None,
    api_key: str | None = None,
    start: "StartMetering | None" = None,
) -> Backend:
    if settings.url:
        from evalgate.client.http import HttpBackend

        key = api_key or os.environ.get("EVALGATE_API_KEY") or os.environ.get("RUNTYPE_API_KEY")
        return HttpBackend(settings.url, key, partial(_refuse_unmetered, settings))
    from evalgate.client.local import LocalBackend
    from evalgate.service.jobs import InlineQueue

    return LocalBackend(open_service(settings, catalog or Catalog(), InlineQueue, start))


def _refuse_unmetered(settings: Settings, operation: str, request: JsonObject) -> None:
    """Refuse to have a server call models, since it cannot keep to this process's settings."""
    from evalgate.service.operations import RUN_A_SUITE, START_FLOWS, asks_a_model

    if operation in RUN_A_SUITE:
        names = ["record", "replay", "max_cost"]
    elif operation in START_FLOWS or asks_a_model(operation, request.get("cached")):
        names = ["replay", "max_cost"]
    else:
        return
    if in_force := [name for name in names if getattr(settings, name)]:
        flags = " and ".join("--" + name.replace("_", "-") for name in in_force)
        off = " and ".join(f"EVALGATE_{name.upper()}=off" for name in in_force)
        raise ConfigError(
            f"{flags} cannot take effect on the model calls that a server makes. Leave out --url "
            f"and the url setting to do this here, or set {off} to let the server make them."
        )


@asynccontextmanager
async def open_backend(
    settings: Settings, catalog: Catalog | None = None
) -> AsyncIterator[Backend]:
    backend = make_backend(settings, catalog)
    try:
        yield backend
    finally:
        await backend.close()
