"""The `evalgate suites` commands that run a saved suite and review its judges."""

import time
from typing import Annotated, Literal

import typer

from evalgate.cli.asking import AsJson, SuiteRef, answer, ask, echo_json
from evalgate.cli.options import Apps, Cwd, Db, Url
from evalgate.cli.output import STDOUT, echo_error
from evalgate.cli.workspace import suite_definitions
from evalgate.client.backend import Backend
from evalgate.client.lookup import suite_id_of
from evalgate.client.running import start
from evalgate.client.waiting import wait_for_suite_run
from evalgate.gate.verdict import Policy, decide
from evalgate.pipeline.job import MODEL_UNUSED, gave_output
from evalgate.pipeline.settings import load_settings
from evalgate.pipeline.stored import results_of
from evalgate.reports.console import Console
from evalgate.reports.terminal import table
from evalgate.runner.capture import routed_output
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Problem
from evalgate.schema.text import one_line, shorten

commands = typer.Typer()


@commands.command()
def run(
    suite: SuiteRef,
    strict: Annotated[
        bool | None, typer.Option("--strict/--no-strict", help="Soft misses fail too.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Replace the target's model.")
    ] = None,
    mode: Annotated[
        Literal["sync", "batch"] | None, typer.Option(help="Default: batch above 50 cases.")
    ] = None,
    apps: Apps = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> int:
    """Run a saved suite's enabled cases, and exit with the verdict."""
    settings = load_settings(cwd, strict=strict, model=model, apps=apps, url=url, db=db)
    catalog = suite_definitions(settings, apps)
    options = {
        "strict": settings.strict,
        "requireVerdicts": settings.require_verdicts,
        "modelOverride": settings.model,
        "judgeModel": settings.judge_model,
        "timeout": settings.timeout,
        "mode": mode,
    }
    request = {key: value for key, value in options.items() if value} | {"detail": True}

    async def to_its_end(backend: Backend) -> JsonObject:
        saved = {"id": await suite_id_of(backend, suite)}
        reply = await start(backend, "run_suite", saved | request)
        if reply.get("mode") == "batch":
            echo_error(f"Queued as {one_line(reply['runId'])}; waiting for it to finish")
        return await wait_for_suite_run(backend, reply)

    started = time.monotonic()
    with routed_output(echo_error):
        record = ask(settings, to_its_end, catalog)
    results = results_of(record)
    results.duration_ms = (time.monotonic() - started) * 1000
    if settings.model and not record["modelOverrideUsed"] and gave_output(results.suites[0]):
        results.problems.append(Problem(MODEL_UNUSED))
    verdict = decide(results, Policy.of_stored(record))
    if as_json:
        echo_json(record | {"exitCode": verdict.exit_code})
    else:
        Console(STDOUT, command="evalgate run").show(verdict)
    return verdict.exit_code


@commands.command()
def review(
    subject: Annotated[
        str, typer.Argument(metavar="ID", help="A score's id; or a run's, to list its judges'.")
    ],
    verdict: Annotated[
        Literal["agree", "disagree", "clear"] | None,
        typer.Argument(help="Whether the judge was right."),
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """List a run's judge scores, or agree or disagree with one."""
    settings = load_settings(cwd, url=url, db=db)
    if verdict is None:
        scores = ask(settings, lambda backend: backend.call("get_scores", {"runId": subject}))
        answer(scores, as_json, _judge_scores(scores))
        return
    request = {"scoreId": subject, "verdict": None if verdict == "clear" else verdict}
    reply = ask(settings, lambda backend: backend.call("review_score", request))
    answer(reply, as_json, f"{one_line(subject)}: {reply['humanVerdict'] or 'cleared'}")


def _judge_scores(scores: JsonObject) -> str:
    rows = [
        (
            outcome["scoreId"],
            case["name"],
            outcome.get("verdict"),
            outcome.get("humanVerdict"),
            shorten(outcome.get("reasoning") or "", 100),
        )
        for case in scores["cases"]
        for outcome in case["outcomes"]
        if outcome["kind"] == "ai"
    ]
    headers = ("SCORE", "CASE", "JUDGE", "REVIEW", "REASONING")
    return table(headers, rows) if rows else "No judge scored this run."
