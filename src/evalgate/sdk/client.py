"""Defines `Client`, the blocking Python API."""

from collections.abc import Sequence
from typing import Self

from evalgate.definitions.catalog import Catalog
from evalgate.definitions.discovery import load_apps
from evalgate.pipeline.backends import make_backend
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.schema.errors import ConfigError
from evalgate.sdk.connection import Connection
from evalgate.sdk.datasets import Datasets
from evalgate.sdk.evals import Evals
from evalgate.sdk.runs import Events, Runs, Workflows
from evalgate.sdk.targets import Targets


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
        self._connection = Connection(settings, make_backend(settings, catalog, api_key))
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
    workspace = load_apps(settings.root, settings.folder, settings.apps)
    workspace.require_loaded()
    return workspace.catalog
