"""Loads the user's code for the commands other than the gate."""

import os

from evalgate.cli.output import echo_error
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.discovery import Workspace, discover, load_apps
from evalgate.pipeline.settings import Settings
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ConfigError


def load_workspace(settings: Settings, *, suite_files: bool = True) -> Workspace:
    os.chdir(settings.folder)
    with routed_output(echo_error):
        if suite_files:
            workspace = discover(settings.root, settings.folder, settings.apps, settings.exclude)
        else:
            workspace = load_apps(settings.root, settings.folder, settings.apps)
    workspace.require_loaded()
    return workspace


def flows_to_run(settings: Settings, app_flags: list[str] | None) -> Catalog | None:
    """Load the apps' flows or, with no apps, the suite files'. A server has its own."""
    if not settings.url:
        return load_workspace(settings, suite_files=not settings.apps).catalog
    if app_flags:
        raise ConfigError("--app has no effect on a run by the server; give it to `evalgate serve`")
    return None


def suite_definitions(settings: Settings, app_flags: list[str] | None) -> Catalog | None:
    """Load the suite files and the apps, which define any target that was never ensured."""
    return flows_to_run(settings, app_flags) if settings.url else load_workspace(settings).catalog
