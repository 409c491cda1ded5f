"""What the commands that run flows share."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

import typer

from evalgate.cli.output import STDOUT, echo_error
from evalgate.cli.workspace import flows_to_run
from evalgate.client.backend import Backend
from evalgate.pipeline.backends import open_backend
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.settings import Settings
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject


def ask_with_flows(
    settings: Settings,
    app_flags: list[str] | None,
    question: Callable[[Backend], Awaitable[JsonObject]],
) -> JsonObject:
    reply: JsonObject = {}

    async def asked() -> None:
        async with open_backend(settings, catalog) as backend:
            reply.update(await question(backend))

    with _stdout_to_stderr():
        catalog = flows_to_run(settings, app_flags)
        # As in the gate, a flow that prints, exits or blocks the loop harms only its own run.
        with EventLoop() as session, routed_output(echo_error):
            session.run(asked())
    if session.interrupted:
        raise typer.Exit(session.interrupted)
    return reply


def ending_of(run: JsonObject) -> str:
    """Its status or, if it failed, how."""
    return str(run["errorKind"] or run["status"])


def exit_code_of(endings: Iterable[str]) -> ExitCode:
    seen = set(endings)
    if "misconfigured" in seen:
        return ExitCode.MISCONFIGURED
    if "errored" in seen:
        return ExitCode.FAILED
    return ExitCode.PASSED if seen <= {"succeeded"} else ExitCode.UNDECIDED


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """What a flow's child process or C code prints would spoil --json."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        STDOUT.flush()
        os.dup2(kept, 1)
        os.close(kept)
