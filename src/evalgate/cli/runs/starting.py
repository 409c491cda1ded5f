"""The `evalgate runs` commands that start runs or wait for them."""

import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from evalgate.cli.arguments import read_json
from evalgate.cli.asking import BackendCommands, Output, RunId, ask
from evalgate.cli.options import Apps, FlowApp, NoWait, WaitLimit
from evalgate.cli.output import STDOUT, echo_error
from evalgate.cli.runs.output import comparison, run_summary
from evalgate.cli.workspace import flows_to_run
from evalgate.client.backend import Backend
from evalgate.client.waiting import ENDED, wait_for_run
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.session import open_backend
from evalgate.pipeline.settings import Settings
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import one_line, quote

commands = BackendCommands()

_Dedupe = Annotated[str | None, typer.Option(metavar="ID", help="A repeat of it starts nothing.")]


@commands.command()
def trigger(
    settings: Settings,
    flow: Annotated[str, typer.Argument(metavar="FLOW", help="A flow's name.")],
    given: Annotated[str, typer.Option("--input", metavar="JSON", help="Its variables.")] = "{}",
    flow_app: FlowApp = "default",
    dedupe_id: _Dedupe = None,
    no_wait: NoWait = False,
    timeout: WaitLimit = None,
    apps: Apps = None,
) -> Output:
    """Start a live run of a flow, and wait for it. Its webhooks and events are delivered."""
    request = {"app": flow_app, "name": flow, "input": read_json("--input", given)}

    async def start(backend: Backend) -> JsonObject:
        reply: JsonObject = await backend.call(
            "trigger_workflow", mask_json(request | {"dedupeId": dedupe_id})
        )
        if not reply.get("runId"):
            return reply
        return reply | await _wait_unless_ended(backend, reply["runId"], no_wait, timeout)

    run = run_with_flows(settings, apps, start)
    if "status" not in run:
        return Output(run, "Nothing was started: that --dedupe-id has been used.")
    return Output(run, run_summary(run), _exit_code([run], no_wait))


@commands.command()
def send(
    settings: Settings,
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The event's name.")],
    data: Annotated[str, typer.Option(metavar="JSON", help="The flows' variables.")] = "{}",
    dedupe_id: _Dedupe = None,
    no_wait: NoWait = False,
    timeout: WaitLimit = None,
    apps: Apps = None,
) -> Output:
    """Send an event, and wait for the runs that it starts."""
    request = {"name": event, "data": read_json("--data", data), "dedupeId": dedupe_id}

    async def start(backend: Backend) -> JsonObject:
        reply: JsonObject = await backend.call("send_event", mask_json(request))
        began, runs = time.monotonic(), []
        for run_id in filter(None, (each.get("runId") for each in reply["triggered"])):
            left = timeout and max(0, round(timeout - (time.monotonic() - began), 1))
            runs.append(await _wait_unless_ended(backend, run_id, no_wait, left))
        return reply | {"runs": runs}

    sent = run_with_flows(settings, apps, start)
    if not sent["triggered"]:
        repeat = ", when that --dedupe-id was first used" if sent.get("deduped") else ""
        return Output(
            sent,
            f"Nothing was started: no flow's trigger matched {quote(event)}{repeat}. Check the "
            "event's name, the trigger's `if`, and that the flow is loaded with --app.",
            ExitCode.MISCONFIGURED,
        )
    return Output(
        sent, "\n".join(map(run_summary, sent["runs"])), _exit_code(sent["runs"], no_wait)
    )


@commands.command()
def wait(settings: Settings, run: RunId, timeout: WaitLimit = None) -> Output:
    """Wait for a run to end. Exits 0 only if it succeeded."""
    ended = ask(settings, lambda backend: wait_for_run(backend, run, timeout))
    return Output(ended, run_summary(ended), exit_code_of([final_status(ended)]))


@commands.command()
def fork(
    settings: Settings,
    run: RunId,
    step: Annotated[str, typer.Option(metavar="NAME", help="The AI step to change.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Another model.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="Another prompt.")] = None,
    params: Annotated[str | None, typer.Option(metavar="JSON", help="Other parameters.")] = None,
    no_wait: NoWait = False,
    timeout: WaitLimit = None,
    apps: Apps = None,
) -> Output:
    """Re-run a finished run as a shadow run, with one AI step changed, and compare the two."""
    change = {"step": step, "model": model, "prompt": prompt}
    change["params"] = None if params is None else read_json("--params", params)

    async def start(backend: Backend) -> JsonObject:
        started = await backend.call("fork_run", mask_json(change) | {"id": run})
        forked = await _wait_unless_ended(backend, started["id"], no_wait, timeout)
        if no_wait:
            return forked
        both = await backend.call("compare_runs", {"id": run, "with": forked["id"]})
        return forked | {"comparison": both}

    forked = run_with_flows(settings, apps, start)
    text = run_summary(forked) if no_wait else comparison(forked["comparison"])
    return Output(forked, text, _exit_code([forked], no_wait))


def _exit_code(runs: list[JsonObject], no_wait: bool) -> ExitCode:
    return ExitCode.PASSED if no_wait else exit_code_of(map(final_status, runs))


async def _wait_unless_ended(
    backend: Backend, run_id: str, no_wait: bool, timeout: float | None
) -> JsonObject:
    run: JsonObject = await backend.call("get_flow_run", {"id": run_id})
    if no_wait or run["status"] in ENDED:
        return run
    echo_error(f"Queued as {one_line(run_id)}; waiting for it to finish")
    return await wait_for_run(backend, run_id, timeout)


def run_with_flows(
    settings: Settings,
    app_flags: list[str] | None,
    work: Callable[[Backend], Awaitable[JsonObject]],
) -> JsonObject:
    reply: JsonObject = {}

    async def run() -> None:
        async with open_backend(settings, catalog) as backend:
            reply.update(await work(backend))

    with _stdout_to_stderr():
        catalog = flows_to_run(settings, app_flags)
        # As in the gate, a flow that prints, exits or blocks the loop harms only its own run.
        with EventLoop() as session, routed_output(echo_error):
            session.run(run())
    if session.interrupted:
        raise typer.Exit(session.interrupted)
    return reply


def final_status(run: JsonObject) -> str:
    """Return a run's status or, if it failed, its kind of error."""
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
    """Redirect file descriptor 1, where a child process or C code would spoil --json."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        STDOUT.flush()
        os.dup2(kept, 1)
        os.close(kept)
