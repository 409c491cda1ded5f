"""`evalgate import`: brings in what other tools have written."""

import os
from pathlib import Path
from typing import Annotated

import typer

from evalgate.cli.asking import BackendCommands, Output
from evalgate.cli.options import Apps, Cwd
from evalgate.cli.output import echo, echo_error
from evalgate.cli.runs.commands import run_with_flows
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.reports.terminal import table
from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import one_line, plural, shorten

commands = BackendCommands(help="Import what other tools have written.")

_SHOWN = 20
_PLACES = 3


@commands.command()
def traces(
    settings: Settings,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="OTLP as JSON or JSON Lines, or a Tempo export."),
    ],
    apps: Apps = None,
) -> Output:
    """Store OpenTelemetry traces as runs, and start their deferred scorers.

    A trace is stored once, however often it is imported. Exits 2 if any was refused.
    """
    from evalgate.client.traces import import_traces, read_traces

    found = read_traces(files)
    reply = run_with_flows(settings, apps, lambda backend: import_traces(backend, found))
    for refusal in reply["refusals"][:_SHOWN]:
        echo_error(one_line(f"error: not imported: {refusal}"))
    if len(reply["refusals"]) > _SHOWN:
        echo_error(f"error: and {len(reply['refusals']) - _SHOWN:,} more; --json lists them all")
    if partial := sum(not trace["complete"] for trace in reply["traces"]):
        echo_error(
            f"warning: {plural(partial, 'trace')} had spans missing, and will not be scored until "
            "those are imported. `evalgate runs show RUN` names one."
        )
    for scorer, errors in reply["scorerErrors"].items():
        failed = f"the scorer {scorer} failed on {plural(len(errors), 'run')}"
        echo_error(one_line(f"warning: {failed}: {shorten(errors[0], 400)}"))
    code = ExitCode.MISCONFIGURED if reply["refusals"] else ExitCode.PASSED
    return Output(reply, _summary(reply["traces"]), code)


def _summary(stored: list[JsonObject]) -> str:
    new = sum(trace["isNew"] for trace in stored)
    line = f"Imported {plural(new, 'trace')}"
    line += f"; {len(stored) - new:,} stored already." if new < len(stored) else "."
    if len(stored) > _SHOWN:
        line += " `evalgate runs list` shows their runs."
    rows = [
        (trace["runId"], trace["traceId"], "complete" if trace["complete"] else "incomplete")
        for trace in stored[:_SHOWN]
    ]
    return f"{table(('RUN', 'TRACE', 'SPANS'), rows)}\n{line}" if rows else line


# It has no use for a store or a server, and so for the flags that name one.
@typer.Typer.command(commands)
def promptfoo(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG", help="A promptfooconfig.yaml, or its folder.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the suites in.")],
    cwd: Cwd = None,
) -> None:
    """Write YAML suites that give a promptfoo configuration's verdicts.

    Runs nothing from it, and overwrites no file. Exits 1 if something is not carried over: that
    is listed, and stays in the suite as a grader that can never pass.
    """
    import shlex

    from evalgate.importers.promptfoo.conversion import import_config

    # The settings include .env, whose variables a provider's address may name.
    os.chdir(load_settings(cwd).folder)
    imported = import_config(config, out)
    where = ["--cwd", str(cwd)] if cwd else []
    for file in imported.files:
        echo(one_line(f"Wrote {file}"))
    for note in imported.notes:
        echo(one_line(f"note: {note}"))
    if imported.left_out:
        echo("Not carried over. These cases fail until their not_imported graders are replaced:")
    for what, cases in imported.left_out.items():
        more = f" and {len(cases) - _PLACES:,} more" if len(cases) > _PLACES else ""
        echo(f"  - {what}\n      in {', '.join(map(repr, cases[:_PLACES]))}{more}")
    echo(one_line("Next: " + shlex.join(["evalgate", "run", str(out), *where])))
    raise typer.Exit(ExitCode.FAILED if imported.left_out else ExitCode.PASSED)
