"""`evalgate flows ensure` and `evalgate agents ensure`."""

from typing import Annotated

import typer

from evalgate.cli.asking import AsJson, ask, echo_json
from evalgate.cli.ensure import show_ensured
from evalgate.cli.options import Apps, Cwd, Db, Url
from evalgate.cli.output import echo
from evalgate.cli.workspace import load_workspace
from evalgate.client.backend import Backend
from evalgate.client.targets import ensure_target
from evalgate.definitions.deployable import deployable_targets
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.printable import one_line
from evalgate.schema.results import TargetType

flow_commands = typer.Typer(help="Saved flows.")
agent_commands = typer.Typer(help="Saved agents.")

_DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change; write nothing.")]
_PLANNED = {"none": "unchanged", "create": "would be created", "update": "would be updated"}


@flow_commands.command("ensure")
def ensure_flows(
    apps: Apps = None,
    dry_run: _DryRun = False,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Make the saved flows match the code's, with their inline evals and the agents they run."""
    _ensure("flow", load_settings(cwd, apps=apps, url=url, db=db), dry_run, as_json)


@agent_commands.command("ensure")
def ensure_agents(
    apps: Apps = None,
    dry_run: _DryRun = False,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Make the saved agents match the code's."""
    _ensure("agent", load_settings(cwd, apps=apps, url=url, db=db), dry_run, as_json)


def _ensure(kind: TargetType, settings: Settings, dry_run: bool, as_json: bool) -> None:
    workspace = load_workspace(settings, suite_files=not settings.apps)
    targets = deployable_targets(workspace, kind)
    if not targets:
        raise ConfigError(
            f"no {kind} is defined in {', '.join(settings.apps) or 'the suite files'}, so nothing "
            f"would be ensured. Assign define_{kind}(...) to a module-level name, and name its "
            "module with --app or the `apps` setting."
        )
    ensured: list[JsonObject] = []

    async def converge(backend: Backend) -> None:
        for target in targets:
            reply = await ensure_target(backend, target, dry_run=dry_run)
            ensured.append({"type": target.type, "name": target.name, **reply})
            if not as_json:
                _show(f"{target.type} {target.name}", reply)

    ask(settings, converge)
    if as_json:
        echo_json({"targets": ensured})


def _show(label: str, reply: JsonObject) -> None:
    planned = reply["result"] == "plan"
    echo(f"{one_line(label)}: {_PLANNED[reply['changes']] if planned else reply['result']}")
    if planned and reply["changes"] == "update" and reply["changedKeys"]:
        echo(f"  changed: {one_line(', '.join(reply['changedKeys']))}")
    for suite in reply.get("evals", ()):
        show_ensured(f"suite {suite['name']}", suite)
