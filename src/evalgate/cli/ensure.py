"""`evalgate ensure`: converge the saved suites on the repository's, and run nothing."""

from pathlib import Path
from typing import Annotated

import typer

from evalgate.cli.asking import ask
from evalgate.cli.options import Apps, Cwd, Db, Filters, Url
from evalgate.cli.output import echo
from evalgate.cli.workspace import load_workspace
from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_suite
from evalgate.pipeline.job import archive_notice
from evalgate.pipeline.selection import Selection
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.printable import one_line
from evalgate.schema.text import shorten


def ensure(
    filters: Filters = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change, and write nothing.")
    ] = False,
    replace_all: Annotated[
        bool,
        typer.Option("--replace-all", help="Also archive the cases added outside the repository."),
    ] = False,
    cwd: Cwd = None,
    apps: Apps = None,
    url: Url = None,
    db: Db = None,
) -> None:
    """Make the saved suites match the repository's."""
    typed = Selection(filters or (), typed_in=Path.cwd())
    selection, settings = typed.load_settings(cwd, apps=apps, url=url, db=db)
    workspace = load_workspace(settings)
    chosen = selection.suites(workspace)

    async def converge(backend: Backend) -> None:
        for found in chosen:
            suite, catalog = found.suite, workspace.catalog.seen_from(found.module)
            if suite.virtual:
                echo(f"{one_line(suite.name)}: virtual, so never saved")
            else:
                reply = await ensure_suite(
                    backend, suite, catalog, dry_run=dry_run, replace_all=replace_all
                )
                show_ensured(suite.name, reply)

    ask(settings, converge)


def show_ensured(name: str, reply: JsonObject) -> None:
    would = "would be " if "changes" in reply and reply["result"] != "unchanged" else ""
    echo(f"{one_line(name)}: {would}{reply['result']}")
    for notice in archive_notice(name, reply):
        echo(f"  {notice}")
    for change, names in reply.get("changes", {}).items():
        if names:
            echo(f"  {change} ({len(names):,}): {one_line(shorten(', '.join(names), 400))}")
