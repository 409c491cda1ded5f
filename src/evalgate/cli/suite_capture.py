"""The `evalgate suites` commands that turn a stored run into a case."""

from typing import Annotated

import typer

from evalgate.cli.asking import AsJson, SuiteRef, answer, ask, call
from evalgate.cli.options import Cwd, Db, Url
from evalgate.cli.suite_input import Graders, read_graders, read_json
from evalgate.client.backend import Backend
from evalgate.client.cases import wire_fields
from evalgate.client.lookup import suite_id_of
from evalgate.pipeline.settings import load_settings
from evalgate.reports.terminal import table
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.printable import one_line
from evalgate.schema.text import plural, quote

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
    expected: Annotated[str | None, typer.Option(metavar="TEXT", help="The expected text.")] = None,
    expected_json: Annotated[
        str | None, typer.Option(metavar="JSON", help="The expected JSON value.")
    ] = None,
    graders: Graders = None,
    notes: Annotated[str | None, typer.Option(metavar="TEXT", help="Notes on the case.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Save a stored run as a case, with its tool results as mocks."""
    settings = load_settings(cwd, url=url, db=db)
    fields: JsonObject = {"executionId": run, "forkMessageIndex": at, "name": name, "notes": notes}
    fields |= {"expected": expected, "graders": read_graders(graders)}
    if expected_json is not None:
        if expected is not None:
            raise ConfigError("give either --expected or --expected-json")
        fields["expected"] = {"json": read_json("--expected-json", expected_json)}
    request = wire_fields({key: value for key, value in fields.items() if value is not None})

    async def save(backend: Backend) -> Json:
        return await backend.call(
            "capture_case", request | {"id": await suite_id_of(backend, suite)}
        )

    reply = ask(settings, save)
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
