"""`evalgate regrade`: the gate on a stored run, with today's graders and no call of a target."""

import os
from pathlib import Path
from typing import Annotated

import typer

from evalgate.cli.gate import open_reports, policy_of, rerun_command
from evalgate.cli.options import (
    Alpha,
    Apps,
    CaseNames,
    Concurrency,
    Cwd,
    Db,
    ExcludeTags,
    Html,
    JsonReport,
    JudgeModel,
    Junit,
    Keyword,
    Markdown,
    Quiet,
    Regression,
    Strict,
    Tags,
    Timeout,
    Url,
    Verbose,
)
from evalgate.cli.output import STDOUT, echo_error
from evalgate.gate.verdict import Policy
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.last_failed import LastFailed
from evalgate.pipeline.regrading.invocation import Regrade, find_sources
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import load_settings
from evalgate.reports.console import Console
from evalgate.reports.github import GitHubActions
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import EvalgateError
from evalgate.schema.results import Problem, Results
from evalgate.service.operation import LAST


def regrade(
    run_id: Annotated[
        str, typer.Argument(help="As printed by `run` and `history`, or `last`.")
    ] = LAST,
    strict: Strict = None,
    virtual: Annotated[
        bool | None, typer.Option("--virtual/--no-virtual", help="Neither ensure nor store.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Name the new run. Default: as the old.")
    ] = None,
    cwd: Cwd = None,
    apps: Apps = None,
    url: Url = None,
    db: Db = None,
    junit: Junit = None,
    json: JsonReport = None,
    markdown: Markdown = None,
    html: Html = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|RUN_ID", help="Block only what is worse than in this report or run."
        ),
    ] = None,
    regression: Regression = None,
    alpha: Alpha = None,
    confirm: Annotated[
        bool | None,
        typer.Option(
            "--confirm/--no-confirm",
            help="A case that may be broken, and that was not run again, is undecided.",
        ),
    ] = None,
    allow_removed: Annotated[
        bool | None,
        typer.Option(
            "--allow-removed/--no-allow-removed",
            help="Pass although a suite of the baseline, or over half of its cases, is gone.",
        ),
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(metavar="N", help="Grade this many stored runs of each case.")
    ] = None,
    keyword: Keyword = None,
    names: CaseNames = None,
    tags: Tags = None,
    exclude_tags: ExcludeTags = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
    judge_model: JudgeModel = None,
    require_verdicts: Annotated[
        bool | None,
        typer.Option(
            "--require-verdicts/--no-require-verdicts",
            help="A gating judge that abstains makes its case undecided.",
        ),
    ] = None,
    record: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Serve graders' calls from DIR, and add those it lacks."),
    ] = None,
    replay: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Serve graders' calls from DIR only. Needs no key."),
    ] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(metavar="USD", help="Make no new model call once this much is spent."),
    ] = None,
    quiet: Quiet = None,
    verbose: Verbose = None,
) -> int:
    """Grade a stored run with today's graders, calling no target, and exit with the verdict."""
    settings = load_settings(
        cwd,
        strict=strict,
        virtual=virtual,
        label=label,
        apps=apps,
        url=url,
        db=db,
        junit=junit,
        json=json,
        markdown=markdown,
        html=html,
        baseline=baseline,
        regression=regression,
        alpha=alpha,
        confirm=confirm,
        allow_removed=allow_removed,
        repeats=repeats,
        concurrency=concurrency,
        timeout=timeout,
        judge_model=judge_model,
        require_verdicts=require_verdicts,
        record=record,
        replay=replay,
        max_cost=max_cost,
    )
    selection = Selection(
        (), keyword, tags or (), exclude_tags or (), Path.cwd(), names=names or ()
    )
    command = rerun_command(settings, cwd)
    reports = open_reports(settings, command)
    console = Console(STDOUT, command=command, quiet=quiet, verbose=verbose)
    invocation: Regrade | Results
    try:
        records, judged = find_sources(settings, run_id)
        policy = policy_of(settings, judged)
        invocation = Regrade(
            settings, selection, policy, console, records, is_whole_invocation=run_id == LAST
        )
    except EvalgateError as error:
        policy, invocation = (
            Policy(),
            Results(problems=[Problem(str(error), None, error.exit_code)]),
        )
    last_failed = LastFailed(settings.root)
    os.chdir(settings.folder)
    with (
        GitHubActions(STDOUT, settings.folder) as github,
        EventLoop() as loop,
        routed_output(echo_error),
    ):
        results = invocation if isinstance(invocation, Results) else invocation.run(loop)
        verdict = reports.write(results, policy)
        last_failed.update(verdict)
        console.show(verdict)
        github.publish(verdict, command)
    return verdict.exit_code
