"""`evalgate suites export`: saved cases, back into the repository."""

from pathlib import Path
from typing import Annotated

import typer

from evalgate.cli.asking import AsJson, SuiteRef, answer, ask
from evalgate.cli.options import Cwd, Db, Url
from evalgate.client.backend import Backend
from evalgate.client.export import export_cases
from evalgate.client.lookup import suite_id_of
from evalgate.pipeline.settings import load_settings
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import one_line, plural

commands = typer.Typer()


@commands.command()
def export(
    suite: SuiteRef,
    file: Annotated[Path, typer.Argument(help="JSON, JSON Lines or YAML. Its cases stay.")],
    every: Annotated[
        bool, typer.Option("--all", help="The repository's cases and disabled ones too.")
    ] = False,
    archived: Annotated[bool, typer.Option("--archived", help="Archived cases too.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the file's cases where they differ.")
    ] = False,
    allow_masked: Annotated[
        bool, typer.Option("--allow-masked", help="Write cases in which a secret was masked.")
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Write the cases that were made outside the repository to a case file."""

    async def write(backend: Backend) -> JsonObject:
        return await export_cases(
            backend,
            await suite_id_of(backend, suite),
            file.absolute(),
            every=every,
            archived=archived,
            overwrite=overwrite,
            allow_masked=allow_masked,
        )

    reply = ask(load_settings(cwd, url=url, db=db), write)
    outcomes = ("added", "updated", "unchanged", "kept")
    if counts := [f"{plural(len(reply[key]), 'case')} {key}" for key in outcomes if reply[key]]:
        lines = [f"{file}: {', '.join(counts)}"]
    else:
        hint = "" if every else " --all takes the repository's own cases too."
        lines = [f"{suite}: nothing to export, so {file} was not written.{hint}"]
    if reply["added"]:
        lines.append("A suite runs them if its cases= include load_cases() of that file.")
    if reply["archivedCount"] and not archived:
        lines.append(f"--archived adds {plural(reply['archivedCount'], 'archived case')}.")
    lines += [f"warning: {warning}" for warning in reply["warnings"]]
    answer(reply, as_json, "\n".join(map(one_line, lines)))
