"""Loads the user's code for the commands that do not run it."""

import os

from evalgate.cli.output import echo_error
from evalgate.definitions.discovery import Workspace, discover
from evalgate.pipeline.settings import Settings
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ConfigError


def load_workspace(settings: Settings) -> Workspace:
    os.chdir(settings.folder)
    with routed_output(echo_error):
        workspace = discover(settings.root, settings.folder, settings.apps, settings.exclude)
    if workspace.problems:
        raise ConfigError("\n".join(f"{p.file}: {p.message}" for p in workspace.problems))
    return workspace
