"""The `evalgate suites` commands that edit cases."""

from pathlib import Path
from typing import Annotated

import typer

from evalgate.cli.arguments import (
    Expected,
    ExpectedJson,
    Graders,
    Notes,
    given_fields,
    read_cases,
    read_expected,
    read_graders,
    read_json,
    require_changes,
)
from evalgate.cli.asking import AsJson, SuiteRef, answer, ask, call_on_suite
from evalgate.cli.options import Cwd, Db, Url
from evalgate.client import cases as saved_cases
from evalgate.client.backend import Backend
from evalgate.client.lookup import case_address, suite_id_of
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.reports.terminal import table
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import one_line, plural, quote

commands = typer.Typer()

_CaseRef = Annotated[str, typer.Argument(metavar="CASE", help="A case's name or id.")]


@commands.command()
def add_cases(
    suite: SuiteRef,
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSON, JSON Lines or YAML.")],
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Add the cases in a file."""
    settings = load_settings(cwd, url=url, db=db)
    cases = read_cases(file)

    async def add(backend: Backend) -> Json:
        return await saved_cases.add_cases(backend, await suite_id_of(backend, suite), cases)

    added = ask(settings, add)
    answer(added, as_json, f"{one_line(suite)}: added {plural(len(added['cases']), 'case')}")


@commands.command()
def edit_case(
    suite: SuiteRef,
    case: _CaseRef,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="A new name.")] = None,
    case_input: Annotated[
        str | None,
        typer.Option(
            "--input",
            metavar="JSON",
            help='Replaces the parts it names, such as {"variables": {...}}.',
        ),
    ] = None,
    expected: Expected = None,
    expected_json: ExpectedJson = None,
    graders: Graders = None,
    notes: Notes = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Change a case."""
    settings = load_settings(cwd, url=url, db=db)
    fields: JsonObject = {"name": name, "notes": notes, "graders": read_graders(graders)}
    if case_input is not None:
        fields["input"] = read_json("--input", case_input)
    fields["expected"] = read_expected(expected, expected_json)
    changes = given_fields(fields)
    require_changes(changes, "edit-case")
    reply = _on_case(settings, "update_case", suite, case, changes)
    answer(reply, as_json, f"{one_line(case)}: updated")


@commands.command()
def enable(
    suite: SuiteRef,
    case: _CaseRef,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Put a disabled case back into runs."""
    settings = load_settings(cwd, url=url, db=db)
    reply = _on_case(settings, "update_case", suite, case, {"enabled": True})
    answer(reply, as_json, f"{one_line(case)}: enabled")


@commands.command()
def disable(
    suite: SuiteRef,
    case: _CaseRef,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Leave a case out of runs. `evalgate run` still runs the repository's own."""
    settings = load_settings(cwd, url=url, db=db)
    reply = _on_case(settings, "update_case", suite, case, {"enabled": False})
    answer(reply, as_json, f"{one_line(case)}: disabled")


@commands.command()
def delete_case(
    suite: SuiteRef,
    case: _CaseRef,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Delete a case."""
    reply = _on_case(load_settings(cwd, url=url, db=db), "delete_case", suite, case, {})
    answer(reply, as_json, f"{one_line(case)}: deleted")


@commands.command()
def archived(
    suite: SuiteRef, as_json: AsJson = False, url: Url = None, db: Db = None, cwd: Cwd = None
) -> None:
    """List the cases, written outside the repository, that an ensure replaced."""
    reply = call_on_suite(load_settings(cwd, url=url, db=db), "list_archived", suite)
    answer(reply, as_json, case_table(reply["cases"]) if reply["cases"] else "No case is archived.")


@commands.command()
def restore(
    suite: SuiteRef,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="CASE", help="Names or ids. Default: all.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Bring archived cases back."""

    async def bring_back(backend: Backend) -> Json:
        request: JsonObject = {"id": await suite_id_of(backend, suite)}
        if names:
            kept = (await backend.call("list_archived", request))["cases"]
            name_of = {case["id"]: case["name"] for case in kept}
            request["names"] = [name_of.get(name, name) for name in names]
        return await backend.call("restore_cases", request)

    reply = ask(load_settings(cwd, url=url, db=db), bring_back)
    answer(reply, as_json, f"{one_line(suite)}: restored {plural(len(reply['cases']), 'case')}")


def case_table(cases: list[JsonObject]) -> str:
    rows = [
        (c["id"], c["name"], "yes" if c["enabled"] else "no", c["origin"], quote(c["input"], 60))
        for c in cases
    ]
    return table(("ID", "CASE", "ENABLED", "ORIGIN", "INPUT"), rows)


def _on_case(settings: Settings, operation: str, suite: str, case: str, fields: JsonObject) -> Json:
    async def perform(backend: Backend) -> Json:
        request = await case_address(backend, suite, case) | fields
        if isinstance(request.get("input"), dict):
            # Losing a case's mocks by changing its variables would run the real tools.
            saved = (await backend.call("get_suite", {"id": request["id"]}))["cases"]
            before = next(each["input"] for each in saved if each["id"] == request["caseId"])
            request["input"] = (before or {}) | request["input"]
        return await backend.call(operation, request)

    return ask(settings, perform)
