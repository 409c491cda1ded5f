"""The `evalgate suites` commands that edit, capture and export cases."""

from pathlib import Path
from typing import Annotated, Literal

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
from evalgate.cli.asking import BackendCommands, Output, SuiteRef, ask, call, call_on_suite
from evalgate.client import cases as saved_cases
from evalgate.client.backend import Backend, case_address, suite_id_of
from evalgate.client.export import export_cases
from evalgate.graders.parse import grader_from_wire
from evalgate.pipeline.settings import Settings
from evalgate.reports.terminal import table
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import one_line, plural, quote

commands = BackendCommands()

_CaseRef = Annotated[str, typer.Argument(metavar="CASE", help="A case's name or id.")]
_CaseRun = Annotated[
    str, typer.Argument(metavar="RUN", help="One case's run, as `evalgate show -k` prints it.")
]
_NOT_REPLAYABLE = (
    "Not replayable as it is: a value was masked or not recorded in full. "
    "A replay that needs it is errored until you edit the case."
)


@commands.command()
def add_cases(
    settings: Settings,
    suite: SuiteRef,
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSON, JSONL, YAML, XLSX or Parquet.")],
) -> Output:
    """Add the cases in a file."""
    cases = read_cases(file)

    async def add(backend: Backend) -> Json:
        return await saved_cases.add_cases(backend, await suite_id_of(backend, suite), cases)

    added = ask(settings, add)
    return Output(added, f"{one_line(suite)}: added {plural(len(added['cases']), 'case')}")


@commands.command()
def edit_case(
    settings: Settings,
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
    known_failure: Annotated[
        str | None,
        typer.Option(metavar="REASON", help='Why it is expected to miss. "" removes the mark.'),
    ] = None,
) -> Output:
    """Change a case."""
    fields: JsonObject = {"name": name, "notes": notes, "graders": read_graders(graders)}
    fields["input"] = read_json("--input", case_input)
    fields["expected"] = read_expected(expected, expected_json)
    changes = given_fields(fields)
    if known_failure is not None:
        changes |= saved_cases.wire_fields({"knownFailure": known_failure or None})
    require_changes(changes, "edit-case")
    reply = _on_case(settings, "update_case", suite, case, changes)
    return Output(reply, f"{one_line(case)}: updated")


@commands.command()
def enable(settings: Settings, suite: SuiteRef, case: _CaseRef) -> Output:
    """Put a disabled case back into runs."""
    reply = _on_case(settings, "update_case", suite, case, {"enabled": True})
    return Output(reply, f"{one_line(case)}: enabled")


@commands.command()
def disable(settings: Settings, suite: SuiteRef, case: _CaseRef) -> Output:
    """Leave a case out of runs. `evalgate run` still runs the repository's own."""
    reply = _on_case(settings, "update_case", suite, case, {"enabled": False})
    return Output(reply, f"{one_line(case)}: disabled")


@commands.command()
def delete_case(settings: Settings, suite: SuiteRef, case: _CaseRef) -> Output:
    """Delete a case."""
    reply = _on_case(settings, "delete_case", suite, case, {})
    return Output(reply, f"{one_line(case)}: deleted")


@commands.command()
def archived(settings: Settings, suite: SuiteRef) -> Output:
    """List the cases, written outside the repository, that an ensure replaced."""
    reply = call_on_suite(settings, "list_archived", suite)
    return Output(reply, case_table(reply["cases"]) if reply["cases"] else "No case is archived.")


@commands.command()
def restore(
    settings: Settings,
    suite: SuiteRef,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="CASE", help="Names, or the ids of versions. Default: all."),
    ] = None,
) -> Output:
    """Bring archived cases back."""

    async def perform(backend: Backend) -> Json:
        request: JsonObject = {"id": await suite_id_of(backend, suite)}
        if names:
            kept = (await backend.call("list_archived", request))["cases"]
            known = {case["id"] for case in kept}
            request["ids"] = [name for name in names if name in known]
            request["names"] = [name for name in names if name not in known]
        return await backend.call("restore_cases", request)

    reply = ask(settings, perform)
    return Output(reply, f"{one_line(suite)}: restored {plural(len(reply['cases']), 'case')}")


@commands.command()
def preview(settings: Settings, run: _CaseRun) -> Output:
    """List a stored run's actions, and the point at which to capture each."""
    reply = call(settings, "preview_capture", {"executionId": run})
    rows = [
        (
            str(action["forkMessageIndex"]),
            action["toolName"],
            quote(action["input"], 80),
            "partial" if action["truncated"] else "error" if action["isError"] else "ok",
        )
        for action in reply["actions"]
    ]
    lines = [
        table(("AT", "TOOL", "INPUT", "RESULT"), rows) if rows else "The run called no tool.",
        f"{plural(reply['messageCount'], 'turn' if 'turnCount' in reply else 'message')}; "
        f"the default is --at {reply['defaultForkMessageIndex']}",
    ]
    return Output(reply, "\n".join(lines if reply["replayable"] else [*lines, _NOT_REPLAYABLE]))


@commands.command()
def capture(
    settings: Settings,
    suite: SuiteRef,
    run: _CaseRun,
    at: Annotated[
        int | None,
        typer.Option(
            "--at",
            "--fork-message-index",
            metavar="N",
            min=0,
            help="How many messages to freeze, or turns of a conversation to keep. "
            "Default: up to the action that is graded, else the last; or every turn.",
        ),
    ] = None,
    mode: Annotated[
        Literal["next_step", "continue", "input"] | None,
        typer.Option(
            help="Replay one action, replay to the end, or keep only the input. "
            "Default: what the graders need."
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="The case's name.")] = None,
    expected: Expected = None,
    expected_json: ExpectedJson = None,
    graders: Graders = None,
    notes: Notes = None,
) -> Output:
    """Save a stored run as a case, with its tool results as mocks."""
    fields: JsonObject = {"executionId": run, "forkMessageIndex": at, "name": name, "notes": notes}
    fields |= {"graders": read_graders(graders), "expected": read_expected(expected, expected_json)}
    reply = call_on_suite(settings, "capture_case", suite, given_fields(fields | {"mode": mode}))
    given = reply["case"]["input"]
    if "turns" in given:
        kept = plural(len(given["turns"]), "turn")
    elif "checkpoint" in given:
        kept = plural(given["checkpoint"]["forkMessageIndex"], "frozen message")
    else:
        kept = "its input"
    lines = [
        f"{one_line(suite)}: captured {quote(reply['case']['name'])}, with "
        f"{kept} and "
        f"{plural(len(given.get('toolMocks', ())), 'mock')}",
        "Keep it in the repository with `evalgate suites export`.",
    ]
    if reply["mode"] == "continue":
        lines.append("It is replayed to its end.")
    if added := reply.get("addedGrader"):
        lines.append(f"No grader read the expected value, so it has {grader_from_wire(added)!r}.")
    elif not graders:
        lines.append("It has only the suite's graders; add its own with `edit-case --grader`.")
    if reply.get("runPasses"):
        lines.append("The captured run passes these graders, so they would not catch it.")
    if unmocked := reply.get("unmockedTools"):
        lines.append(
            f"The run never called {', '.join(map(quote, unmocked))}, so a replay that does is "
            "errored. Add a mock with `edit-case --input`, or capture with --mode input."
        )
    if missing := reply.get("missingVariables"):
        lines.append(
            f"The trace does not give {', '.join(map(quote, missing))}, which the suite's other "
            "cases have. Add what the target needs with `edit-case --input`."
        )
        return Output(reply, "\n".join(lines))
    return Output(reply, "\n".join(lines if reply["replayable"] else [*lines, _NOT_REPLAYABLE]))


@commands.command()
def export(
    settings: Settings,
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
) -> Output:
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

    reply = ask(settings, write)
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
    return Output(reply, "\n".join(map(one_line, lines)))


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
