"""`evalgate runs`: reads, scores, starts and waits for the runs of flows."""

import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from evalgate.cli.arguments import read_json
from evalgate.cli.asking import BackendCommands, Output, RunId, ask, call
from evalgate.cli.options import Apps, FlowApp, NoWait, WaitLimit
from evalgate.cli.output import STDOUT, echo_error
from evalgate.cli.runs.output import (
    comparison,
    notice_lines,
    run_summary,
    run_table,
    score_table,
    score_value,
    step_table,
)
from evalgate.cli.workspace import flows_to_run
from evalgate.client.backend import Backend
from evalgate.client.waiting import ENDED, wait_for_run
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.session import open_backend
from evalgate.pipeline.settings import Settings
from evalgate.reports.outstanding import run_notices
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ConfigError, ExitCode
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.scores import read_typed
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import one_line, quote
from evalgate.service.operation import LAST

commands = BackendCommands(help="Start, read, score, fork and compare the runs of flows.")

_Dedupe = Annotated[str | None, typer.Option(metavar="ID", help="A repeat of it starts nothing.")]


@commands.command("list")
def list_runs(
    settings: Settings,
    flow: Annotated[
        str | None, typer.Option("--flow", "--workflow", metavar="NAME", help="Only this flow's.")
    ] = None,
    flow_app: FlowApp = None,
    status: Annotated[
        Literal["queued", "running", "succeeded", "failed", "cancelled"] | None,
        typer.Option(help="Only runs in this state."),
    ] = None,
    verdict: Annotated[
        Literal["passed", "failed", "errored", "undecided"] | None,
        typer.Option(help="Only runs of cases that were graded so."),
    ] = None,
    kind: Annotated[
        Literal["live", "suite", "dataset", "fork", "scorer", "trace"] | None,
        typer.Option(help="Only runs of this kind."),
    ] = None,
    score: Annotated[
        str | None, typer.Option("--score", "--score-name", metavar="NAME", help="With this score.")
    ] = None,
    min_score: Annotated[float | None, typer.Option(metavar="N", help="Its least value.")] = None,
    max_score: Annotated[float | None, typer.Option(metavar="N", help="Its greatest.")] = None,
    replay_of: Annotated[str | None, typer.Option(metavar="RUN", help="Only its forks.")] = None,
    eval_set: Annotated[str | None, typer.Option(metavar="ID", help="Only this set's.")] = None,
    suite_run: Annotated[str | None, typer.Option(metavar="ID", help="Only its cases.")] = None,
    shadow: Annotated[
        bool | None, typer.Option("--shadow/--live", help="Only shadow runs, or only the others.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="An ISO 8601 time.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Runs in a page.")] = 20,
    cursor: Annotated[str | None, typer.Option(metavar="TEXT", help="Go on from a page.")] = None,
) -> Output:
    """List runs, newest first."""
    filters = {
        "workflow": flow,
        "app": flow_app,
        "status": status,
        "verdict": verdict,
        "kind": kind,
        "scoreName": score,
        "minScore": min_score,
        "maxScore": max_score,
        "replayOf": replay_of,
        "evalSetId": eval_set,
        "suiteRunId": suite_run,
        "shadow": shadow,
        "since": since,
        "limit": limit,
        "cursor": cursor,
    }
    page = call(settings, "list_runs", filters)
    text = run_table(page["runs"], score) if page["runs"] else "No runs match."
    if page["nextCursor"]:
        text += f"\n\nFor more, add --cursor={one_line(page['nextCursor'])}"
    return Output(page, text)


@commands.command()
def show(settings: Settings, run: RunId) -> Output:
    """Show a run, with its steps and scores."""

    async def fetch(backend: Backend) -> JsonObject:
        found: JsonObject = await backend.call("get_flow_run", {"id": run})
        return found | {
            part: await backend.call(f"list_{part}", {"id": found["id"]})
            for part in ("steps", "scores")
        }

    found = ask(settings, fetch)
    parts = (run_summary(found), step_table(found["steps"]), score_table(found["scores"]))
    return Output(found, "\n\n".join(parts))


@commands.command()
def cancel(settings: Settings, run: RunId) -> Output:
    """Stop a run that has not ended."""
    stopped = call(settings, "cancel_run", {"id": run})
    return Output(stopped, run_summary(stopped))


# So that a negative value is not read as a flag.
@commands.command(context_settings={"ignore_unknown_options": True})
def score(
    settings: Settings,
    run: RunId,
    name: Annotated[str, typer.Argument(help="What is measured.")],
    value: Annotated[str, typer.Argument(help="A number, true or false, or a category.")],
    data_type: Annotated[
        Literal["numeric", "boolean", "categorical"] | None,
        typer.Option("--type", help="Default: what the value looks like."),
    ] = None,
    source: Annotated[
        Literal["human", "code", "llm-judge"], typer.Option(help="Who judged.")
    ] = "human",
    comment: Annotated[str | None, typer.Option(metavar="TEXT", help="The reason.")] = None,
    step: Annotated[str | None, typer.Option(metavar="NAME", help="The step it is about.")] = None,
) -> Output:
    """Add a score to a run."""
    if flag := next((word for word in (run, name, value) if word.startswith("--")), None):
        raise ConfigError(f"no such option: {flag}. Write `evalgate runs score RUN NAME VALUE`.")
    request = {"id": run, "name": name, "dataType": data_type, "source": source, "step": step}
    request |= read_typed(value, data_type) | {"comment": comment}
    saved = call(settings, "score_run", request)
    return Output(saved, one_line(f"{run}: {saved['name']} = {score_value(saved)}"))


@commands.command()
def scores(settings: Settings, run: RunId) -> Output:
    """List a run's scores."""

    async def fetch(backend: Backend) -> Json:
        scored = await backend.call("get_flow_run", {"id": run})
        return [scored, await backend.call("list_scores", {"id": scored["id"]})]

    scored, found = ask(settings, fetch)
    pending = notice_lines(run_notices({"scorers": scored.get("scorers", ())}))
    return Output(found, "\n".join([score_table(found), *pending]))


@commands.command()
def unscore(
    settings: Settings,
    run: RunId,
    score_id: Annotated[str, typer.Argument(metavar="SCORE", help="Its id, from `runs scores`.")],
) -> Output:
    """Remove a score that was added to a run."""
    gone = call(settings, "delete_score", {"id": run, "scoreId": score_id})
    return Output(gone, one_line(f"{run}: removed {gone['name']} = {score_value(gone)}"))


@commands.command()
def compare(
    settings: Settings,
    base: Annotated[str, typer.Argument(metavar="BASE", help="A run's id.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Another, such as a fork.")],
) -> Output:
    """Align two runs' steps and scores."""
    both = call(settings, "compare_runs", {"id": base, "with": candidate})
    return Output(both, comparison(both))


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
    real_tools: Annotated[
        bool, typer.Option("--real-tools", help="Really run tool calls that RUN did not make.")
    ] = False,
    no_wait: NoWait = False,
    timeout: WaitLimit = None,
    apps: Apps = None,
) -> Output:
    """Re-run a finished run with one AI step changed, and compare the two.

    A @tool call that RUN made gets RUN's result, and any other fails the fork unless --real-tools
    is given. Events and webhooks are held back. Models and the flow's other code really run.
    """
    change: JsonObject = {"step": step, "model": model, "prompt": prompt}
    change["params"] = read_json("--params", params)
    change["realTools"] = real_tools

    async def start(backend: Backend) -> JsonObject:
        base = (await backend.call("get_flow_run", {"id": run}))["id"] if run == LAST else run
        started = await backend.call("fork_run", mask_json(change) | {"id": base})
        forked = await _wait_unless_ended(backend, started["id"], no_wait, timeout)
        if no_wait:
            return forked
        both = await backend.call("compare_runs", {"id": base, "with": forked["id"]})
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
