"""Saves suites, flows and agents with the `ensure` commands, and reads them back with `pull`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from evalgate.cli.asking import AsJson, BackendCommands, ask, echo_json, with_settings
from evalgate.cli.options import Apps, Cwd, Db, Filters, Url
from evalgate.cli.output import echo
from evalgate.cli.workspace import load_workspace
from evalgate.client.backend import Backend, all_suites
from evalgate.client.ensure import ensure_suite, ensure_target
from evalgate.definitions.deployable import deployable_targets
from evalgate.pipeline.job import archive_notice
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.results import TargetType
from evalgate.schema.text import one_line, quote, shorten

flow_commands = BackendCommands(help="Saved flows.")
agent_commands = BackendCommands(help="Saved agents.")
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change; write nothing.")]
_PLANNED = {"none": "unchanged", "create": "would be created", "update": "would be updated"}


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

    async def save(backend: Backend) -> None:
        for found in chosen:
            suite, catalog = found.suite, workspace.catalog.seen_from(found.module)
            if suite.virtual:
                echo(f"{one_line(suite.name)}: virtual, so never saved")
            else:
                reply = await ensure_suite(
                    backend, suite, catalog, dry_run=dry_run, replace_all=replace_all
                )
                _show_suite(suite.name, reply)

    ask(settings, save)


@flow_commands.command("ensure")
def ensure_flows(
    settings: Settings, apps: Apps = None, dry_run: _DryRun = False, as_json: AsJson = False
) -> None:
    """Make the saved flows match the code's, with their inline evals and the agents they run."""
    _ensure_targets("flow", settings, dry_run, as_json)


@agent_commands.command("ensure")
def ensure_agents(
    settings: Settings, apps: Apps = None, dry_run: _DryRun = False, as_json: AsJson = False
) -> None:
    """Make the saved agents match the code's."""
    _ensure_targets("agent", settings, dry_run, as_json)


@with_settings
def pull(
    settings: Settings,
    name: Annotated[str, typer.Argument(help="The name of a saved suite, flow or agent.")],
    kind: Annotated[
        Literal["suite", "flow", "agent"] | None,
        typer.Option("--type", help="Which, where they share the name. Default: in this order."),
    ] = None,
) -> None:
    """Print a saved definition and its hash, as JSON."""
    kinds = [kind] if kind else ["suite", "flow", "agent"]

    async def fetch(backend: Backend) -> Json:
        for each in kinds:
            with suppress(NotFound):
                return await backend.call(f"pull_{each}", {"name": name})
        targets = (await backend.call("list_targets", {}))["targets"]
        names = {t["name"] for t in targets if t["type"] in kinds and t["definition"]}
        if "suite" in kinds:
            names.update(suite["name"] for suite in await all_suites(backend))
        raise NotFound(
            f"no saved {kind or 'suite, flow or agent'} is named {quote(name)}. "
            f"{suggestion(name, names)}"
        )

    echo_json(ask(settings, fetch))


def _ensure_targets(kind: TargetType, settings: Settings, dry_run: bool, as_json: bool) -> None:
    workspace = load_workspace(settings, suite_files=not settings.apps)
    targets = deployable_targets(workspace, kind)
    if not targets:
        raise ConfigError(
            f"no {kind} is defined in {', '.join(settings.apps) or 'the suite files'}, so nothing "
            f"would be ensured. Assign define_{kind}(...) to a module-level name, and name its "
            "module with --app or the `apps` setting."
        )
    ensured: list[JsonObject] = []

    async def save(backend: Backend) -> None:
        for target in targets:
            reply = await ensure_target(backend, target, dry_run=dry_run)
            ensured.append({"type": target.type, "name": target.name, **reply})
            if not as_json:
                _show_target(f"{target.type} {target.name}", reply)

    ask(settings, save)
    if as_json:
        echo_json({"targets": ensured})


def _show_target(label: str, reply: JsonObject) -> None:
    planned = reply["result"] == "plan"
    echo(f"{one_line(label)}: {_PLANNED[reply['changes']] if planned else reply['result']}")
    if planned and reply["changes"] == "update" and reply["changedKeys"]:
        echo(f"  changed: {one_line(', '.join(reply['changedKeys']))}")
    for suite in reply.get("evals", ()):
        _show_suite(f"suite {suite['name']}", suite)


def _show_suite(name: str, reply: JsonObject) -> None:
    would = "would be " if "changes" in reply and reply["result"] != "unchanged" else ""
    echo(f"{one_line(name)}: {would}{reply['result']}")
    for notice in archive_notice(name, reply):
        echo(f"  {notice}")
    for change, names in reply.get("changes", {}).items():
        if names:
            echo(f"  {change} ({len(names):,}): {one_line(shorten(', '.join(names), 400))}")
