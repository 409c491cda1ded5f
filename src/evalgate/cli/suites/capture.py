"""The `evalgate suites` commands that turn a stored run into a case."""

from typing import Annotated

import typer

from evalgate.cli.arguments import (
    Expected,
    ExpectedJson,
    Graders,
    Notes,
    given_fields,
    read_expected,
    read_graders,
)
from evalgate.cli.asking import AsJson, SuiteRef, answer, call, call_on_suite
from evalgate.cli.options import Cwd, Db, Url
from evalgate.pipeline.settings import load_settings
from evalgate.reports.terminal import table
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import one_line, plural, quote

commands = typer.Typer()

_Execution = Annotated[
    str, typer.Argument(metavar="RUN", help="One case's run, as `evalgate show -k` prints it.")
]
_PARTIAL = (
    "Not replayable as it is: a value was masked or not recorded in full. "
    "A replay that needs it is errored until you edit the case."
)


@commands.command()
def preview(
    run: _Execution, as_json: AsJson = False, url: Url = None, db: Db = None, cwd: Cwd = None
) -> None:
    """List a stored run's actions, and the point at which to capture each."""
    reply = call(load_settings(cwd, url=url, db=db), "preview_capture", {"executionId": run})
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
        f"{plural(reply['messageCount'], 'message')}; "
        f"the default is --at {reply['defaultForkMessageIndex']}",
    ]
    answer(reply, as_json, "\n".join(lines if reply["replayable"] else [*lines, _PARTIAL]))


@commands.command()
def capture(
    suite: SuiteRef,
    run: _Execution,
    at: Annotated[
        int | None,
        typer.Option(
            "--at",
            "--fork-message-index",
            metavar="N",
            min=0,
            help="How many messages to freeze. Default: up to the last action.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="The case's name.")] = None,
    expected: Expected = None,
    expected_json: ExpectedJson = None,
    graders: Graders = None,
    notes: Notes = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Save a stored run as a case, with its tool results as mocks."""
    settings = load_settings(cwd, url=url, db=db)
    fields: JsonObject = {"executionId": run, "forkMessageIndex": at, "name": name, "notes": notes}
    fields |= {"graders": read_graders(graders), "expected": read_expected(expected, expected_json)}
    reply = call_on_suite(settings, "capture_case", suite, given_fields(fields))
    given = reply["case"]["input"]
    lines = [
        f"{one_line(suite)}: captured {quote(reply['case']['name'])}, with "
        f"{plural(given['checkpoint']['forkMessageIndex'], 'frozen message')} and "
        f"{plural(len(given['toolMocks']), 'mock')}",
        "Keep it in the repository with `evalgate suites export`.",
    ]
    if not graders:
        lines.append("It has only the suite's graders; add its own with `edit-case --grader`.")
    answer(reply, as_json, "\n".join(lines if reply["replayable"] else [*lines, _PARTIAL]))
