"""`evalgate suites`: lists, edits and runs saved suites, and reviews their judges' scores."""

import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from evalgate.cli.arguments import (
    Graders,
    Thresholds,
    given_fields,
    read_cases,
    read_graders,
    read_list,
    require_changes,
)
from evalgate.cli.asking import (
    AsJson,
    BackendCommands,
    Output,
    SuiteRef,
    ask,
    call_on_suite,
    echo_json,
)
from evalgate.cli.options import Apps, Models, Quiet, Strict, Variants, Verbose
from evalgate.cli.output import STDOUT, echo_error
from evalgate.cli.suites import cases as suite_cases
from evalgate.cli.suites import proposals
from evalgate.cli.workspace import suite_definitions
from evalgate.client.backend import Backend, all_suites, start, suite_id_of, target_id_of
from evalgate.client.cases import with_graders
from evalgate.client.reviews import export_reviews
from evalgate.client.variants import Run, run_saved_variants
from evalgate.client.waiting import blocked_by, wait_for_suite_run
from evalgate.definitions.thresholds import as_thresholds
from evalgate.gate.effect import attempts_of, gave_output, idle_variant, leave_untested
from evalgate.gate.verdict import Policy, decide
from evalgate.pipeline.baseline import joined, results_of
from evalgate.pipeline.job import MODEL_UNUSED
from evalgate.pipeline.settings import Settings
from evalgate.reports.console import Console
from evalgate.reports.terminal import table
from evalgate.runner.capture import routed_output
from evalgate.runner.variants import without_effect
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.results import Problem
from evalgate.schema.text import one_line, plural, quote, shorten

commands = BackendCommands(help="List, edit and run saved suites.")
commands.add_typer(suite_cases.commands)
commands.add_typer(proposals.commands)

_Description = Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for.")]
_ToolMode = Annotated[
    Literal["next_step", "continue"] | None, typer.Option(help="How tool mocks are replayed.")
]
_Unmatched = Annotated[
    Literal["fail", "stub", "call"] | None,
    typer.Option(help="What a replayed call with no mock does."),
]


@commands.command("list")
def list_suites(settings: Settings) -> Output:
    """List the saved suites."""
    suites = ask(settings, all_suites)
    rows = [(s["id"], s["name"], _target(s), _cases(s), _latest(s)) for s in suites]
    text = table(("ID", "NAME", "TARGET", "CASES", "LATEST RUN"), rows)
    none = "No suites are saved yet. `evalgate ensure` saves the repository's."
    return Output({"suites": suites, "total": len(suites)}, text if suites else none)


@commands.command()
def show(settings: Settings, suite: SuiteRef) -> Output:
    """Show a suite and its cases."""
    saved = call_on_suite(settings, "get_suite", suite)
    agreement = saved.get("judgeAgreement") or {}
    facts = {
        "description": saved.get("description"),
        "target": _target(saved),
        "graders": saved["graders"] and quote(saved["graders"], 2000),
        "thresholds": ", ".join(spec.text for spec in as_thresholds(saved.get("thresholds"))),
        "last written by": saved.get("lastModifiedSource"),
        "latest run": _latest(saved),
        "judge agreement": agreement.get("total") and f"{agreement['agree']}/{agreement['total']}",
    }
    lines = [f"{saved['name']}  {saved['id']}", *(f"  {k}: {v}" for k, v in facts.items() if v)]
    cases = suite_cases.case_table(saved["cases"]) if saved["cases"] else "It has no cases."
    return Output(saved, "\n".join([*map(one_line, lines), "", cases]))


@commands.command()
def create(
    settings: Settings,
    name: Annotated[str, typer.Argument(help="The new suite's name.")],
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="A saved flow, or id.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="A saved agent, or id.")] = None,
    graders: Graders = None,
    thresholds: Thresholds = None,
    cases: Annotated[Path | None, typer.Option(metavar="FILE", help="A case file.")] = None,
    description: _Description = None,
    recorded_tool_mode: _ToolMode = None,
    recorded_tool_unmatched_policy: _Unmatched = None,
) -> Output:
    """Create a suite for a saved flow or agent."""
    kind, target = ("flow", flow) if flow else ("agent", agent)
    if not target or (flow and agent):
        raise ConfigError("a suite has one target: give either --flow or --agent")
    request = _fields(
        name, description, graders, thresholds, recorded_tool_mode, recorded_tool_unmatched_policy
    )
    if cases:
        request["cases"] = with_graders(read_cases(cases), request.get("graders", []))

    async def save(backend: Backend) -> Json:
        target_id = await target_id_of(backend, kind, target)
        return await backend.call("create_suite", request | {f"{kind}Id": target_id})

    saved = ask(settings, save)
    made = f"created as {saved['id']}, with {plural(saved['caseCount'], 'case')}"
    return Output(saved, f"{one_line(name)}: {made}")


@commands.command()
def update(
    settings: Settings,
    suite: SuiteRef,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="A new name.")] = None,
    graders: Graders = None,
    thresholds: Thresholds = None,
    description: _Description = None,
    recorded_tool_mode: _ToolMode = None,
    recorded_tool_unmatched_policy: _Unmatched = None,
) -> Output:
    """Change a suite's definition. Its target cannot change."""
    changes = _fields(
        name, description, graders, thresholds, recorded_tool_mode, recorded_tool_unmatched_policy
    )
    require_changes(changes, "update")
    saved = call_on_suite(settings, "update_suite", suite, changes)
    return Output(saved, f"{one_line(saved['name'])}: updated")


@commands.command()
def delete(settings: Settings, suite: SuiteRef) -> Output:
    """Delete a suite and its cases. Its past runs stay."""
    reply = call_on_suite(settings, "delete_suite", suite)
    return Output(reply, f"{one_line(suite)}: deleted")


@commands.command(overrides=("strict", "model"))
def run(
    settings: Settings,
    suite: SuiteRef,
    strict: Strict = None,
    model: Models = None,
    variants: Variants = None,
    mode: Annotated[
        Literal["sync", "batch"] | None, typer.Option(help="Default: batch above 50 cases.")
    ] = None,
    apps: Apps = None,
    quiet: Quiet = None,
    verbose: Verbose = None,
    as_json: AsJson = False,
) -> int:
    """Run a saved suite's enabled cases, and exit with the verdict."""
    catalog = suite_definitions(settings, apps)
    options = {
        "strict": settings.strict,
        "requireVerdicts": settings.require_verdicts,
        "judgeModel": settings.judge_model,
        "timeout": settings.timeout,
        "mode": mode,
    }
    request = {key: value for key, value in options.items() if value} | {"detail": True}

    async def run_and_wait(backend: Backend) -> list[Run]:
        suite_id = await suite_id_of(backend, suite)

        async def send(chosen: JsonObject) -> JsonObject:
            reply = await start(backend, "run_suite", {"id": suite_id} | request | chosen)
            if reply.get("mode") == "batch":
                echo_error(f"Queued as {one_line(reply['runId'])}; waiting for it to finish")
            return await wait_for_suite_run(backend, reply)

        return await run_saved_variants(
            backend, suite_id, send, settings.models, variants or (), are_typed=bool(model)
        )

    started = time.monotonic()
    with routed_output(echo_error):
        runs = ask(settings, run_and_wait, catalog)
    records = [record for _, record in runs]
    results = joined(map(results_of, records))
    results.duration_ms = (time.monotonic() - started) * 1000
    for (variant, record), result in zip(runs, results.suites, strict=True):
        was_read, attempts = record["modelOverrideUsed"], [*attempts_of(result)]
        if fault := idle_variant(result.title, without_effect(variant), was_read, attempts):
            leave_untested(attempts)
            if not record.get("problem"):
                results.problems.append(Problem(fault))
        elif settings.model and not was_read and gave_output(attempts):
            results.problems.append(Problem(MODEL_UNUSED))
    verdict = decide(results, Policy.of_stored(records[0]))
    if as_json:
        worst = min(records, key=lambda record: record["passed"])
        every = {"variants": records} if "variant" in worst else {}
        echo_json(worst | every | {"exitCode": verdict.exit_code})
    else:
        Console(STDOUT, command="evalgate run", quiet=quiet, verbose=verbose).show(verdict)
    return verdict.exit_code


@commands.command()
def review(
    settings: Settings,
    subject: Annotated[
        str, typer.Argument(metavar="ID", help="A score's id; or a run's, to list its judges'.")
    ],
    verdict: Annotated[
        Literal["agree", "disagree", "clear"] | None,
        typer.Argument(help="Whether the judge was right."),
    ] = None,
) -> Output:
    """List a run's judge scores, or agree or disagree with one."""
    if verdict is None:
        scores = ask(settings, lambda backend: backend.call("get_scores", {"runId": subject}))
        return Output(scores, _judge_scores(scores))
    request = {"scoreId": subject, "verdict": None if verdict == "clear" else verdict}
    reply = ask(settings, lambda backend: backend.call("review_score", request))
    return Output(reply, f"{one_line(subject)}: {reply['humanVerdict'] or 'cleared'}")


@commands.command("export-reviews")
def export_reviewed(
    settings: Settings,
    suite: SuiteRef,
    file: Annotated[Path, typer.Argument(help="JSON, JSON Lines or YAML. Its cases stay.")],
    judge: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="The judge whose criteria hold this text. Repeatable."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the file's cases where they differ.")
    ] = False,
) -> Output:
    """Write a suite's reviewed verdicts to a case file, as a calibration's cases."""

    async def write(backend: Backend) -> JsonObject:
        suite_id = await suite_id_of(backend, suite)
        return await export_reviews(
            backend, suite_id, file.absolute(), judge or [], overwrite=overwrite
        )

    reply = ask(settings, write)
    outcomes = ("added", "updated", "unchanged", "kept")
    counts = [f"{plural(len(reply[key]), 'case')} {key}" for key in outcomes if reply[key]]
    lines = [f"{file}: {', '.join(counts)}"]
    if reply["added"]:
        lines.append("define_calibration(cases=load_cases(...)) tests a judge against them.")
    lines += [f"warning: {warning}" for warning in reply["warnings"]]
    return Output(reply, "\n".join(map(one_line, lines)))


def _fields(
    name: str | None,
    description: str | None,
    graders: list[str] | None,
    thresholds: list[str] | None,
    tool_mode: str | None,
    unmatched: str | None,
) -> JsonObject:
    fields = {
        "name": name,
        "description": description,
        "graders": read_graders(graders),
        "thresholds": read_list("--threshold", thresholds),
        "recordedToolMode": tool_mode,
        "recordedToolUnmatchedPolicy": unmatched,
    }
    return given_fields(fields)


def _target(suite: JsonObject) -> str:
    return f"{suite['targetType']} {suite['targetName']}"


def _cases(suite: JsonObject) -> str:
    disabled = suite["caseCount"] - suite["enabledCaseCount"]
    return f"{suite['caseCount']:,}" + (f" ({disabled:,} disabled)" if disabled else "")


def _latest(suite: JsonObject) -> str:
    if not (run := suite.get("latestRun")):
        return ""
    tally = f", {run['passedCases']}/{run['totalCases']} passed" if run.get("completedAt") else ""
    blocked = f", blocked by {labels}" if (labels := blocked_by(run)) else ""
    return f"{run['runId']} {run['status']}{tally}{blocked}"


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
