"""Picks the project whose settings apply, in a monorepo that holds several."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from evalgate.definitions.discovery import suite_files
from evalgate.definitions.projects import project_of
from evalgate.pipeline.settings import (
    Settings,
    folders,
    load_settings,
    peek_exclusions,
    project_values,
)
from evalgate.schema.errors import ConfigError

# Takes the working folder and every suite file, and keeps the files that were asked for.
Choose = Callable[[Path, list[Path]], list[Path]]


def load_project_settings(cwd: Path | None, choose: Choose, **flags: Any) -> Settings:
    """Load the settings of the project that holds the chosen suite files. Imports none of them."""
    folder, root = folders(cwd)
    files = choose(folder, suite_files(root, folder, peek_exclusions(root)))
    projects = _projects(files, root) or [root]
    if root in projects:
        settings = load_settings(cwd, **flags)
    else:
        inner_root = project_of(Path(os.path.commonpath(projects)), root)
        settings = load_settings(cwd, root=inner_root, project=projects[0], **flags)
    require_settings_apply(settings, files)
    return settings


def require_settings_apply(settings: Settings, files: Iterable[Path]) -> None:
    """Refuse suite files whose own project would run them with other settings."""
    used = settings.project or settings.root
    values = functools.cache(lambda project: project_values(project, settings))
    for project in _projects(files, settings.root):
        if project == used or (theirs := values(project)) == (ours := values(used)):
            continue
        names = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        nested = project if project != settings.root else used
        raise ConfigError(
            f"The settings in {project / 'pyproject.toml'} differ from those of {used} "
            f"({', '.join(names)}), and one run has one set of settings. Run each project by "
            f"itself, as with --cwd {os.path.relpath(nested, settings.folder)}, or list it under "
            "`exclude`."
        )


def _projects(files: Iterable[Path], root: Path) -> list[Path]:
    return sorted({project_of(folder, root) for folder in {file.parent for file in files}})
