"""`evalgate runs`: the runs of flows, with their steps and scores."""

from contextlib import suppress
from typing import Annotated, Literal

import typer

from evalgate.cli.asking import BackendCommands, Output, RunId, ask, call
from evalgate.cli.options import FlowApp
from evalgate.cli.runs import starting
from evalgate.cli.runs.output import (
    comparison,
    run_summary,
    run_table,
    score_table,
    score_value,
    step_table,
)
from evalgate.client.backend import Backend
from evalgate.pipeline.settings import Settings
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import one_line

commands = BackendCommands(help="Start, read, score, fork and compare the runs of flows.")
commands.add_typer(starting.commands)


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
    text = run_table(page["runs"]) if page["runs"] else "No runs match."
    if page["nextCursor"]:
        text += f"\n\nFor more, add --cursor={one_line(page['nextCursor'])}"
    return Output(page, text)


@commands.command()
def show(settings: Settings, run: RunId) -> Output:
    """Show a run, with its steps and scores."""

    async def fetch(backend: Backend) -> JsonObject:
        found: JsonObject = await backend.call("get_flow_run", {"id": run})
        return found | {
            part: await backend.call(f"list_{part}", {"id": run}) for part in ("steps", "scores")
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
    request |= _value(value, data_type) | {"comment": comment}
    saved = call(settings, "score_run", request)
    return Output(saved, one_line(f"{run}: {saved['name']} = {score_value(saved)}"))


@commands.command()
def scores(settings: Settings, run: RunId) -> Output:
    """List a run's scores."""
    found = call(settings, "list_scores", {"id": run})
    return Output(found, score_table(found))


@commands.command()
def compare(
    settings: Settings,
    base: Annotated[str, typer.Argument(metavar="BASE", help="A run's id.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Another, such as a fork.")],
) -> Output:
    """Align two runs' steps and scores."""
    both = call(settings, "compare_runs", {"id": base, "with": candidate})
    return Output(both, comparison(both))


def _value(text: str, data_type: str | None) -> JsonObject:
    if data_type != "categorical":
        if text.lower() in ("true", "false"):
            return {"value": text.lower() == "true"}
        with suppress(ValueError):
            return {"value": float(text)}
    return {"stringValue": text}
