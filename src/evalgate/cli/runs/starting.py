"""The `evalgate runs` commands that start runs or wait for them."""

import time
from typing import Annotated

import typer

from evalgate.cli.arguments import read_json
from evalgate.cli.asking import AsJson, RunId, answer, ask
from evalgate.cli.options import Apps, Cwd, Db, FlowApp, NoWait, Url, WaitLimit
from evalgate.cli.output import echo_error
from evalgate.cli.runs.output import comparison, run_summary
from evalgate.cli.runs.waiting import ask_with_flows, ending_of, exit_code_of
from evalgate.client.backend import Backend
from evalgate.client.waiting import ENDED, wait_for_run
from evalgate.pipeline.settings import load_settings
from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import one_line, quote

commands = typer.Typer()

_Dedupe = Annotated[str | None, typer.Option(metavar="ID", help="A repeat of it starts nothing.")]


@commands.command()
def trigger(
    flow: Annotated[str, typer.Argument(metavar="FLOW", help="A flow's name.")],
    given: Annotated[str, typer.Option("--input", metavar="JSON", help="Its variables.")] = "{}",
    flow_app: FlowApp = "default",
    dedupe_id: _Dedupe = None,
    no_wait: NoWait = False,
    timeout: WaitLimit = None,
    apps: Apps = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> int:
    """Start a live run of a flow, and wait for it. Its webhooks and events are delivered."""
    request = {"app": flow_app, "name": flow, "input": read_json("--input", given)}

    async def start(backend: Backend) -> JsonObject:
        reply: JsonObject = await backend.call(
            "trigger_workflow", mask_json(request | {"dedupeId": dedupe_id})
        )
        if not reply.get("runId"):
            return reply
        return reply | await _follow(backend, reply["runId"], no_wait, timeout)

    run = ask_with_flows(load_settings(cwd, url=url, db=db, apps=apps), apps, start)
    if "status" not in run:
        answer(run, as_json, "Nothing was started: that --dedupe-id has been used.")
        return ExitCode.PASSED
    answer(run, as_json, run_summary(run))
    return _exit_code([run], no_wait)


@commands.command()
def send(
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The event's name.")],
    data: Annotated[str, typer.Option(metavar="JSON", help="The flows' variables.")] = "{}",
    dedupe_id: _Dedupe = None,
    no_wait: NoWait = False,
    timeout: WaitLimit = None,
    apps: Apps = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> int:
    """Send an event, and wait for the runs that it starts."""
    request = {"name": event, "data": read_json("--data", data), "dedupeId": dedupe_id}

    async def start(backend: Backend) -> JsonObject:
        reply: JsonObject = await backend.call("send_event", mask_json(request))
        began, runs = time.monotonic(), []
        for run_id in filter(None, (each.get("runId") for each in reply["triggered"])):
            left = timeout and max(0, round(timeout - (time.monotonic() - began), 1))
            runs.append(await _follow(backend, run_id, no_wait, left))
        return reply | {"runs": runs}

    sent = ask_with_flows(load_settings(cwd, url=url, db=db, apps=apps), apps, start)
    if not sent["triggered"]:
        repeat = ", when that --dedupe-id was first used" if sent.get("deduped") else ""
        answer(
            sent,
            as_json,
            f"Nothing was started: no flow's trigger matched {quote(event)}{repeat}. Check the "
            "event's name, the trigger's `if`, and that the flow is loaded with --app.",
        )
        return ExitCode.MISCONFIGURED
    answer(sent, as_json, "\n".join(map(run_summary, sent["runs"])))
    return _exit_code(sent["runs"], no_wait)


@commands.command()
def wait(
    run: RunId,
    timeout: WaitLimit = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> int:
    """Wait for a run to end. Exits 0 only if it succeeded."""
    settings = load_settings(cwd, url=url, db=db)
    ended = ask(settings, lambda backend: wait_for_run(backend, run, timeout))
    answer(ended, as_json, run_summary(ended))
    return exit_code_of([ending_of(ended)])


@commands.command()
def fork(
    run: RunId,
    step: Annotated[str, typer.Option(metavar="NAME", help="The AI step to change.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Another model.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="Another prompt.")] = None,
    params: Annotated[str | None, typer.Option(metavar="JSON", help="Other parameters.")] = None,
    no_wait: NoWait = False,
    timeout: WaitLimit = None,
    apps: Apps = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> int:
    """Re-run a finished run as a shadow run, with one AI step changed, and compare the two."""
    change = {"step": step, "model": model, "prompt": prompt}
    change["params"] = None if params is None else read_json("--params", params)

    async def start(backend: Backend) -> JsonObject:
        started = await backend.call("fork_run", mask_json(change) | {"id": run})
        forked = await _follow(backend, started["id"], no_wait, timeout)
        if no_wait:
            return forked
        both = await backend.call("compare_runs", {"id": run, "with": forked["id"]})
        return forked | {"comparison": both}

    forked = ask_with_flows(load_settings(cwd, url=url, db=db, apps=apps), apps, start)
    answer(forked, as_json, run_summary(forked) if no_wait else comparison(forked["comparison"]))
    return _exit_code([forked], no_wait)


def _exit_code(runs: list[JsonObject], no_wait: bool) -> ExitCode:
    return ExitCode.PASSED if no_wait else exit_code_of(map(ending_of, runs))


async def _follow(
    backend: Backend, run_id: str, no_wait: bool, timeout: float | None
) -> JsonObject:
    run: JsonObject = await backend.call("get_flow_run", {"id": run_id})
    if no_wait or run["status"] in ENDED:
        return run
    echo_error(f"Queued as {one_line(run_id)}; waiting for it to finish")
    return await wait_for_run(backend, run_id, timeout)
