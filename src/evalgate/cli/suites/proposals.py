"""The `evalgate suites` commands that find gaps in coverage, and generate and review cases."""

import sys
from collections import Counter
from typing import Annotated, Literal

import typer

from evalgate.cli.arguments import (
    Expected,
    ExpectedJson,
    Graders,
    given_fields,
    read_expected,
    read_graders,
    read_json,
)
from evalgate.cli.asking import BackendCommands, Output, SuiteRef, ask, call, call_on_suite
from evalgate.cli.options import Apps, FirstModel
from evalgate.cli.output import echo, echo_error
from evalgate.cli.workspace import suite_definitions
from evalgate.client.backend import Backend, all_pages, suite_id_of
from evalgate.pipeline.settings import Settings
from evalgate.reports.terminal import table
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.refusals import Conflict
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import one_line, plural, quote, shorten

commands = BackendCommands()

_ProposalId = Annotated[str, typer.Argument(metavar="PROPOSAL", help="A proposal's id.")]
_Status = Literal["proposed", "accepted", "edited_accepted", "rejected"]
_PAGE = 200
_CHOICES = ("accept", "edit", "reject", "skip", "quit")
_LEFT_OUT = {
    "droppedCount": "dropped as not gradeable",
    "duplicateCount": "already known",
    "overLimitCount": "past the suite's daily limit",
}
_CASES_SHOWN = 3


@commands.command(overrides=("judge_model",))
def generate(
    settings: Settings,
    suite: SuiteRef,
    count: Annotated[
        int | None, typer.Option(metavar="N", help="How many to draft: 8, or 3 for a gap.")
    ] = None,
    hint: Annotated[str | None, typer.Option(metavar="TEXT", help="What to focus on.")] = None,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="A gap: a tool to exercise.")
    ] = None,
    instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A gap: an instruction to probe.")
    ] = None,
    judge_model: FirstModel = None,
    apps: Apps = None,
) -> Output:
    """Have a model propose cases from the target's definition."""
    if settings.url and (apps or judge_model):
        flag = "--app" if apps else "--judge-model"
        raise ConfigError(f"{flag} has no effect here: the server generates with its own settings")
    if tool is not None and instruction is not None:
        raise ConfigError("one call fills one gap: give either --tool or --instruction")
    request: JsonObject = {"count": count, "hint": hint}
    if tool is not None or instruction is not None:
        request["gap"] = {"toolName": tool, "instruction": instruction}
    catalog = suite_definitions(settings, apps)
    reply = call_on_suite(settings, "generate_cases", suite, mask_json(request), catalog)
    made = f"{plural(len(reply['proposals']), 'proposal')} from {reply['model']}"
    counts = [made, *(f"{reply[key]} {why}" for key, why in _LEFT_OUT.items() if reply.get(key))]
    lines = [one_line(f"{suite}: {', '.join(counts)}")]
    if reply["proposals"]:
        lines += [_table(reply["proposals"]), "Review them with `evalgate suites triage`."]
    return Output(reply, "\n".join(lines))


@commands.command()
def proposals(
    settings: Settings,
    suite: SuiteRef,
    status: Annotated[_Status | None, typer.Option(help="Only those with this status.")] = None,
) -> Output:
    """List a suite's proposals."""
    found = _all_proposals(settings, suite, status)
    none = "There are no such proposals. `evalgate suites generate` makes some."
    return Output({"proposals": found, "total": len(found)}, _table(found) if found else none)


@commands.command()
def accept(
    settings: Settings,
    suite: SuiteRef,
    proposal: _ProposalId,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="Another name.")] = None,
    case_input: Annotated[
        str | None, typer.Option("--input", metavar="JSON", help='Such as {"variables": {...}}.')
    ] = None,
    expected: Expected = None,
    expected_json: ExpectedJson = None,
    graders: Graders = None,
) -> Output:
    """Make a proposal a case, as it is or edited."""
    edits = _edits(name, case_input, read_expected(expected, expected_json), graders)
    reply = call_on_suite(
        settings, "accept_proposal", suite, {"proposalId": proposal, "case": edits}
    )
    return Output(reply, one_line(f"{proposal}: accepted as {quote(reply['case']['name'])}"))


@commands.command()
def reject(settings: Settings, suite: SuiteRef, proposal: _ProposalId) -> Output:
    """Turn a proposal down. Its input is not proposed again."""
    reply = call_on_suite(settings, "reject_proposal", suite, {"proposalId": proposal})
    return Output(reply, one_line(f"{proposal}: rejected"))


@commands.command()
def triage(settings: Settings, suite: SuiteRef) -> None:
    """Walk through the waiting proposals, and accept, edit, reject or skip each."""
    queue = _all_proposals(settings, suite, "proposed")
    tally: Counter[str] = Counter()
    for number, proposal in enumerate(queue, 1):
        echo(f"[{number}/{len(queue)}] {_describe(proposal)}")
        try:
            tally[_review(settings, proposal)] += 1
        except EOFError:
            break
    waiting = len(queue) - tally["accepted"] - tally["rejected"] - tally["taken"]
    echo(f"{tally['accepted']} accepted, {tally['rejected']} rejected, {waiting} waiting")


@commands.command()
def coverage(
    settings: Settings,
    suite: SuiteRef,
    cached: Annotated[bool, typer.Option("--cached", help="Never call a model.")] = False,
    judge_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that lists the clauses.")
    ] = None,
    apps: Apps = None,
) -> Output:
    """Show which of the target's tools and instructions no case exercises."""
    request = {"cached": cached} | ({"judgeModel": judge_model} if judge_model else {})
    catalog = suite_definitions(settings, apps)
    report = call_on_suite(settings, "get_coverage", suite, request, catalog)
    return Output(report, "\n".join(map(one_line, _coverage_lines(report))))


def _review(settings: Settings, proposal: JsonObject) -> str:
    """Ask about one proposal and return its fate. Raises EOFError on quit or end of input."""
    address = {"id": proposal["suiteId"], "proposalId": proposal["id"]}
    while True:
        typed = _read("[a]ccept, [e]dit, [r]eject, [s]kip or [q]uit?").lower() or "skip"
        choice = next((each for each in _CHOICES if each.startswith(typed)), None)
        if choice == "quit":
            raise EOFError
        if choice == "skip":
            return "skipped"
        if choice is None:
            continue
        try:
            if choice == "reject":
                call(settings, "reject_proposal", address)
                return "rejected"
            edits = _read_edits() if choice == "edit" else {}
            call(settings, "accept_proposal", address | {"case": edits})
            return "accepted"
        except ConfigError as error:
            echo_error(one_line(str(error)))
            if isinstance(error, Conflict) and error.code == "PROPOSAL_RESOLVED":
                return "taken"


def _read_edits() -> JsonObject:
    name, case_input, expected, graders = (
        _read(f"{field} (empty keeps it):") or None
        for field in ("Name", 'Input, as {"variables": ...}', "Expected text", "Graders, as JSON")
    )
    return _edits(name, case_input, expected, [graders] if graders else None)


def _read(prompt: str) -> str:
    echo(prompt)
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()


def _edits(
    name: str | None, case_input: str | None, expected: Json, graders: list[str] | None
) -> JsonObject:
    fields = {"name": name, "expected": expected, "graders": read_graders(graders)}
    fields["input"] = read_json("the input", case_input)
    return given_fields(fields)


def _all_proposals(settings: Settings, suite: str, status: str | None) -> list[JsonObject]:
    async def fetch(backend: Backend) -> list[JsonObject]:
        request = {"id": await suite_id_of(backend, suite), "status": status, "limit": _PAGE}
        return await all_pages(backend, "proposals", request)

    return ask(settings, fetch)


def _describe(proposal: JsonObject) -> str:
    case, refs = proposal["proposedCase"], proposal["sourceRefs"]
    lines = [
        f"{case['name']}  ({refs['category']}, {refs['persona']})",
        f"  why: {proposal['rationale']}",
        *(f"  {key}: {readable(case[key])}" for key in ("input", "expected") if key in case),
        *(f"  grader: {readable(grader)}" for grader in proposal["suggestedGraders"]),
    ]
    return "\n".join(map(one_line, lines))


def _table(found: list[JsonObject]) -> str:
    rows = [
        (p["id"], p["status"], p["sourceRefs"]["category"], case["name"], quote(case["input"], 60))
        for p in found
        for case in [p["proposedCase"]]
    ]
    return table(("ID", "STATUS", "CATEGORY", "CASE", "INPUT"), rows)


def _coverage_lines(report: JsonObject) -> list[str]:
    totals = report["summary"]
    lines = [f"Tools: {totals['toolsCovered']} of {totals['toolsTotal']} covered"]
    lines += [_coverage_line(tool["name"], tool["coveredBy"]) for tool in report["tools"]]
    if report["inventoryDegraded"]:
        lines += ["", f"Instructions: unknown (inventory degraded): {report['inventoryProblem']}"]
    else:
        counts = f"{totals['instructionsCovered']} of {totals['instructionsTotal']}"
        lines += ["", f"Instructions: {counts} covered"]
        lines += [
            _coverage_line(clause["clause"], clause["cases"]) for clause in report["instructions"]
        ]
    if not all(item["covered"] for item in report["tools"] + report["instructions"]):
        lines += ["", "`evalgate suites generate` proposes cases for a gap."]
    return lines


def _coverage_line(subject: str, cases: list[str]) -> str:
    if not cases:
        return f"  GAP      {subject}"
    names = ", ".join(shorten(name, 60) for name in cases[:_CASES_SHOWN])
    more = f" and {len(cases) - _CASES_SHOWN:,} more" if len(cases) > _CASES_SHOWN else ""
    return f"  covered  {subject}  ({names}{more})"
