"""Loads the user's code for the commands that do not run it."""

import os

from evalgate.cli.output import echo_error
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
    if workspace.problems:
        raise ConfigError("\n".join(f"{p.file}: {p.message}" for p in workspace.problems))
    return workspace
