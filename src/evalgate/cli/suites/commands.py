"""`evalgate suites`: saved suites, by name or id."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from evalgate.cli.arguments import Graders, given_fields, read_cases, read_graders, require_changes
from evalgate.cli.asking import AsJson, SuiteRef, answer, ask, call_on_suite
from evalgate.cli.options import Cwd, Db, Url
from evalgate.cli.suites import capture as suite_capture
from evalgate.cli.suites import cases as suite_cases
from evalgate.cli.suites import coverage as suite_coverage
from evalgate.cli.suites import export as suite_export
from evalgate.cli.suites import proposals as suite_growth
from evalgate.cli.suites import runs as suite_runs
from evalgate.client.backend import Backend
from evalgate.client.cases import with_graders
from evalgate.client.lookup import all_suites, target_id_of
from evalgate.pipeline.settings import load_settings
from evalgate.reports.terminal import table
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import one_line, plural, quote

commands = typer.Typer(help="List, edit and run saved suites.")
commands.add_typer(suite_cases.commands)
commands.add_typer(suite_capture.commands)
commands.add_typer(suite_runs.commands)
commands.add_typer(suite_growth.commands)
commands.add_typer(suite_export.commands)
commands.add_typer(suite_coverage.commands)

_Description = Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for.")]
_ToolMode = Annotated[
    Literal["next_step", "continue"] | None, typer.Option(help="How tool mocks are replayed.")
]
_Unmatched = Annotated[
    Literal["fail", "stub"] | None, typer.Option(help="What a replayed call with no mock does.")
]


@commands.command("list")
def list_suites(as_json: AsJson = False, url: Url = None, db: Db = None, cwd: Cwd = None) -> None:
    """List the saved suites."""
    suites = ask(load_settings(cwd, url=url, db=db), all_suites)
    rows = [(s["id"], s["name"], _target(s), _cases(s), _latest(s)) for s in suites]
    text = table(("ID", "NAME", "TARGET", "CASES", "LATEST RUN"), rows)
    none = "No suites are saved yet. `evalgate ensure` saves the repository's."
    answer({"suites": suites, "total": len(suites)}, as_json, text if suites else none)


@commands.command()
def show(
    suite: SuiteRef, as_json: AsJson = False, url: Url = None, db: Db = None, cwd: Cwd = None
) -> None:
    """Show a suite and its cases."""
    saved = call_on_suite(load_settings(cwd, url=url, db=db), "get_suite", suite)
    agreement = saved.get("judgeAgreement") or {}
    facts = {
        "description": saved.get("description"),
        "target": _target(saved),
        "graders": saved["graders"] and quote(saved["graders"], 2000),
        "last written by": saved.get("lastModifiedSource"),
        "latest run": _latest(saved),
        "judge agreement": agreement.get("total") and f"{agreement['agree']}/{agreement['total']}",
    }
    lines = [f"{saved['name']}  {saved['id']}", *(f"  {k}: {v}" for k, v in facts.items() if v)]
    cases = suite_cases.case_table(saved["cases"]) if saved["cases"] else "It has no cases."
    answer(saved, as_json, "\n".join([*map(one_line, lines), "", cases]))


@commands.command()
def create(
    name: Annotated[str, typer.Argument(help="The new suite's name.")],
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="A saved flow, or id.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="A saved agent, or id.")] = None,
    graders: Graders = None,
    cases: Annotated[Path | None, typer.Option(metavar="FILE", help="A case file.")] = None,
    description: _Description = None,
    recorded_tool_mode: _ToolMode = None,
    recorded_tool_unmatched_policy: _Unmatched = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Create a suite for a saved flow or agent."""
    settings = load_settings(cwd, url=url, db=db)
    kind, target = ("flow", flow) if flow else ("agent", agent)
    if not target or (flow and agent):
        raise ConfigError("a suite has one target: give either --flow or --agent")
    request = _fields(
        name, description, graders, recorded_tool_mode, recorded_tool_unmatched_policy
    )
    if cases:
        request["cases"] = with_graders(read_cases(cases), request.get("graders", []))

    async def save(backend: Backend) -> Json:
        target_id = await target_id_of(backend, kind, target)
        return await backend.call("create_suite", request | {f"{kind}Id": target_id})

    saved = ask(settings, save)
    made = f"created as {saved['id']}, with {plural(saved['caseCount'], 'case')}"
    answer(saved, as_json, f"{one_line(name)}: {made}")


@commands.command()
def update(
    suite: SuiteRef,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="A new name.")] = None,
    graders: Graders = None,
    description: _Description = None,
    recorded_tool_mode: _ToolMode = None,
    recorded_tool_unmatched_policy: _Unmatched = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Change a suite's definition. Its target cannot change."""
    settings = load_settings(cwd, url=url, db=db)
    changes = _fields(
        name, description, graders, recorded_tool_mode, recorded_tool_unmatched_policy
    )
    require_changes(changes, "update")
    saved = call_on_suite(settings, "update_suite", suite, changes)
    answer(saved, as_json, f"{one_line(saved['name'])}: updated")


@commands.command()
def delete(
    suite: SuiteRef, as_json: AsJson = False, url: Url = None, db: Db = None, cwd: Cwd = None
) -> None:
    """Delete a suite and its cases. Its past runs stay."""
    reply = call_on_suite(load_settings(cwd, url=url, db=db), "delete_suite", suite)
    answer(reply, as_json, f"{one_line(suite)}: deleted")


def _fields(
    name: str | None,
    description: str | None,
    graders: list[str] | None,
    tool_mode: str | None,
    unmatched: str | None,
) -> JsonObject:
    fields = {
        "name": name,
        "description": description,
        "graders": read_graders(graders),
        "recordedToolMode": tool_mode,
        "recordedToolUnmatchedPolicy": unmatched,
    }
    return given_fields(fields)


def _target(suite: JsonObject) -> str:
    return f"{suite['targetType']} {suite['targetName']}"


def _cases(suite: JsonObject) -> str:
    disabled = suite["caseCount"] - suite["enabledCaseCount"]
    return f"{suite['caseCount']:,}" + (f" ({disabled:,} disabled)" if disabled else "")


def _latest(suite: JsonObject) -> str:
    if not (run := suite.get("latestRun")):
        return ""
    tally = f", {run['passedCases']}/{run['totalCases']} passed" if run.get("completedAt") else ""
    return f"{run['runId']} {run['status']}{tally}"
