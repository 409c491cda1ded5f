"""`evalgate suites coverage`."""

from typing import Annotated

import typer

from evalgate.cli.asking import AsJson, SuiteRef, answer, call_on_suite
from evalgate.cli.options import Apps, Cwd, Db, Url
from evalgate.cli.workspace import suite_definitions
from evalgate.pipeline.settings import load_settings
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import one_line, shorten

commands = typer.Typer()

_SHOWN = 3


@commands.command()
def coverage(
    suite: SuiteRef,
    cached: Annotated[bool, typer.Option("--cached", help="Never call a model.")] = False,
    judge_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that lists the clauses.")
    ] = None,
    apps: Apps = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Show which of the target's tools and instructions no case exercises."""
    settings = load_settings(cwd, apps=apps, url=url, db=db)
    request = {"cached": cached} | ({"judgeModel": judge_model} if judge_model else {})
    catalog = suite_definitions(settings, apps)
    report = call_on_suite(settings, "get_coverage", suite, request, catalog)
    answer(report, as_json, "\n".join(map(one_line, _lines(report))))


def _lines(report: JsonObject) -> list[str]:
    totals = report["summary"]
    lines = [f"Tools: {totals['toolsCovered']} of {totals['toolsTotal']} covered"]
    lines += [_line(tool["name"], tool["coveredBy"]) for tool in report["tools"]]
    if report["inventoryDegraded"]:
        lines += ["", f"Instructions: unknown (inventory degraded): {report['inventoryProblem']}"]
    else:
        counts = f"{totals['instructionsCovered']} of {totals['instructionsTotal']}"
        lines += ["", f"Instructions: {counts} covered"]
        lines += [_line(clause["clause"], clause["cases"]) for clause in report["instructions"]]
    if not all(item["covered"] for item in report["tools"] + report["instructions"]):
        lines += ["", "`evalgate suites generate` proposes cases for a gap."]
    return lines


def _line(subject: str, cases: list[str]) -> str:
    if not cases:
        return f"  GAP      {subject}"
    names = ", ".join(shorten(name, 60) for name in cases[:_SHOWN])
    more = f" and {len(cases) - _SHOWN:,} more" if len(cases) > _SHOWN else ""
    return f"  covered  {subject}  ({names}{more})"
