"""Defines `Client`, with its `flows` and `agents`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_target
from evalgate.definitions.agent import agent_from_wire
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.deployable import held_agents
from evalgate.definitions.discovery import load_apps
from evalgate.definitions.flow import flow_from_wire
from evalgate.pipeline.session import guarded_imports
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import TargetType
from evalgate.schema.text import shorten
from evalgate.sdk.connection import Connection, Reply, given
from evalgate.sdk.evals import Evals
from evalgate.sdk.runs import Datasets, Events, Runs, Workflows
from evalgate.targets.base import Target


class Targets:
    def __init__(self, connection: Connection, kind: TargetType) -> None:
        self._connection = connection
        self._kind = kind

    def ensure(self, definition: Target | Mapping[str, Any], *, dry_run: bool = False) -> Reply:
        """Save a flow or agent. A flow brings its inline evals and the agents that it holds."""
        target = self._target(definition)

        async def save(backend: Backend) -> JsonObject:
            for agent in held_agents(target):
                await ensure_target(backend, agent, dry_run=dry_run)
            return await ensure_target(backend, target, dry_run=dry_run)

        reply = self._connection.run(save)
        if not dry_run:
            self._connection.ensured |= {
                (t.type, t.name): t for t in (*held_agents(target), target)
            }
        return reply

    def pull(self, name: str) -> Reply:
        """Fetch the saved definition, with its hash."""
        return self._connection.call(f"pull_{self._kind}", given(name=name))

    def _target(self, definition: object) -> Target:
        if isinstance(definition, Mapping):
            return (flow_from_wire if self._kind == "flow" else agent_from_wire)(definition)
        if isinstance(definition, Target) and definition.type == self._kind:
            return definition
        raise DefinitionError(
            f"client.{self._kind}s.ensure takes what define_{self._kind} returns, or its "
            f"definition as a dict; got {shorten(repr(definition))}"
        )


class Client:
    """Calls the operations on the server at `url` or, with none, on the local store.

    `url` falls back to the `url` setting; `api_key` to EVALGATE_API_KEY, then RUNTYPE_API_KEY.
    `apps` are the modules whose flows run locally, and fall back to the `apps` setting.
    One client may be shared between threads.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, apps: Sequence[str] = ()
    ) -> None:
        modules = [apps] if isinstance(apps, str) else [*apps]
        settings = load_settings(None, url=url or None, apps=modules or None)
        if settings.url and modules:
            raise ConfigError("apps= has no effect on a server; give --app to `evalgate serve`")
        catalog = _load_apps(settings)
        self._connection = Connection(settings, catalog, api_key)
        self.evals = Evals(self._connection, catalog)
        self.flows = Targets(self._connection, "flow")
        self.agents = Targets(self._connection, "agent")
        self.runs = Runs(self._connection)
        self.datasets = Datasets(self._connection)
        self.workflows = Workflows(self._connection)
        self.events = Events(self._connection)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _load_apps(settings: Settings) -> Catalog:
    if settings.url or not settings.apps:
        return Catalog()
    with guarded_imports(settings):
        workspace = load_apps(settings.root, settings.folder, settings.apps)
    workspace.require_loaded()
    return workspace.catalog
