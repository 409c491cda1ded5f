"""Describes this process's code to other workers, and finds event subscribers in theirs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import Connection

from evalgate.definitions.catalog import Catalog
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import content_hash
from evalgate.service.context import Service
from evalgate.store import lifecycle
from evalgate.targets.flows.filters import can_compile
from evalgate.targets.flows.flow import Trigger

_trigger = lru_cache(maxsize=4096)(Trigger)


@dataclass(frozen=True)
class Subscriber:
    """A flow with triggers, whose code may be in another process."""

    app: str
    name: str
    triggers: tuple[Trigger, ...]


def describe_code(worker_id: str, catalog: Catalog) -> lifecycle.WorkerCode:
    """Describe a worker's code. The signature covers the names of code and provider settings."""
    names = [
        sorted([module.__name__, *vars(module)] for module in catalog.modules),
        sorted([flow.app, flow.name] for flow in catalog.flows()),
        sorted(k for k, v in os.environ.items() if v and k.endswith(("_API_KEY", "_BASE_URL"))),
    ]
    flows = [
        {"app": s.app, "name": s.name, "triggers": [[t.event, t.filter] for t in s.triggers]}
        for s in _own_subscribers(catalog)
    ]
    return lifecycle.WorkerCode(worker_id, content_hash(names)[:12], _apps_key(catalog), flows)


def foreseen_trigger(event: str, filter: str | None) -> Trigger:
    """Read a worker's scorer trigger. A filter that needs a missing extra may match any run."""
    if filter is None or can_compile(filter):
        return _trigger(event, filter)
    return _trigger(event, f"event.name == '{RUN_FINISHED}'")


def subscribers(
    service: Service, connection: Connection, read: Callable[[str, str | None], Trigger] = _trigger
) -> list[Subscriber]:
    """List the subscribers of this process, and those of workers that have other apps."""
    found = _own_subscribers(service.catalog)
    if not service.shares_work:
        return found
    seen_apps = {_apps_key(service.catalog)}
    seen_flows = {(flow.app, flow.name) for flow in service.catalog.flows()}
    for code in lifecycle.all_code(connection):
        for each in () if code.apps_key in seen_apps else code.subscribers:
            if (each["app"], each["name"]) not in seen_flows:
                seen_flows.add((each["app"], each["name"]))
                triggers = tuple(read(*trigger) for trigger in each["triggers"])
                found.append(Subscriber(each["app"], each["name"], triggers))
        seen_apps.add(code.apps_key)
    return found


def scorers(service: Service) -> list[Subscriber]:
    if service.shares_work:
        with service.store.read() as connection:
            found = subscribers(service, connection)
    else:
        found = _own_subscribers(service.catalog)
    return [each for each in found if any(t.event == RUN_FINISHED for t in each.triggers)]


def _own_subscribers(catalog: Catalog) -> list[Subscriber]:
    return [Subscriber(f.app, f.name, tuple(f.triggers)) for f in catalog.flows() if f.triggers]


def _apps_key(catalog: Catalog) -> str:
    return content_hash(sorted(module.__name__ for module in catalog.modules))
