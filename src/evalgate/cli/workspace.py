"""Loads the user's code for commands other than the gate, and lists its suites."""

import os
from pathlib import Path

from evalgate.cli.options import (
    Apps,
    CaseNames,
    Cwd,
    ExcludeTags,
    Failed,
    Filters,
    Keyword,
    Tags,
    Variants,
)
from evalgate.cli.output import echo, echo_error
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.discovery import Workspace, discover, load_apps
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.session import hold_process, prepare_for_apps
from evalgate.pipeline.settings import Settings
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ConfigError
from evalgate.schema.text import one_line, plural


def load_workspace(settings: Settings, *, suite_files: bool = True) -> Workspace:
    os.chdir(settings.folder)
    prepare_for_apps(settings)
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
        hold_process(settings)
        return load_workspace(settings, suite_files=not settings.apps).catalog
    if app_flags:
        raise ConfigError("--app has no effect on a run by the server; give it to `evalgate serve`")
    return None


def suite_definitions(settings: Settings, app_flags: list[str] | None) -> Catalog | None:
    """Load the suite files and the apps, which define any target that was never ensured."""
    if settings.url:
        return flows_to_run(settings, app_flags)
    hold_process(settings)
    return load_workspace(settings).catalog


def list_suites(
    filters: Filters = None,
    cwd: Cwd = None,
    apps: Apps = None,
    keyword: Keyword = None,
    names: CaseNames = None,
    failed: Failed = None,
    tags: Tags = None,
    exclude_tags: ExcludeTags = None,
    variants: Variants = None,
) -> None:
    """List the suites and their cases, without running any."""
    selection = Selection(
        filters or (),
        keyword,
        tags or (),
        exclude_tags or (),
        Path.cwd(),
        names=names or (),
        failed=bool(failed),
        variants=variants or (),
    )
    selection, settings = selection.load_settings(cwd, apps=apps)
    chosen = selection.in_variants(selection.suites(load_workspace(settings)), settings)
    selection.require_matches({found.suite.title: found.suite.entries for found in chosen})
    for found in chosen:
        if entries := selection.cases(found.suite.title, found.suite.entries):
            lines = [f"{one_line(found.suite.title)}  {found.file}  {plural(len(entries), 'case')}"]
            for entry in entries:
                tagged = f"  [{', '.join(entry.case.tags)}]" if entry.case.tags else ""
                reason = entry.case.known_failure
                marked = f"  (known failure: {reason})" if reason else ""
                lines.append(f"  {one_line(entry.case.name + tagged + marked)}")
            echo("\n".join(lines))
