"""Declares the flags of `evalgate run`. `cli/quick.py` lists them too."""

from typing import Annotated

import typer

from evalgate.cli.gate import run_gate
from evalgate.cli.options import (
    Alpha,
    Apps,
    CaseNames,
    Concurrency,
    Cwd,
    Db,
    ExcludeTags,
    Failed,
    Filters,
    Html,
    JsonReport,
    JudgeModel,
    Junit,
    Keyword,
    Markdown,
    Models,
    Quiet,
    Regression,
    Strict,
    Tags,
    Timeout,
    Url,
    Variants,
    Verbose,
)

eval_commands = typer.Typer(help="`eval run` is another spelling of `run`.")


@eval_commands.command()
def run(
    filters: Filters = None,
    strict: Strict = None,
    virtual: Annotated[
        bool | None, typer.Option("--virtual/--no-virtual", help="Neither ensure nor store.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Name the run, for `history` and the report.")
    ] = None,
    cwd: Cwd = None,
    apps: Apps = None,
    url: Url = None,
    deployed: Annotated[
        bool | None,
        typer.Option(
            "--deployed/--no-deployed",
            help="With --url, grade the server's copy of a named target, not the checkout's.",
        ),
    ] = None,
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
            help="Under --regression significant, run a reliable case that missed again, until "
            "it passes or chance is ruled out.",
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
        int | None, typer.Option(metavar="N", help="Run each case this many times.")
    ] = None,
    keyword: Keyword = None,
    names: CaseNames = None,
    failed: Failed = None,
    resume: Annotated[
        bool | None,
        typer.Option(
            "--resume",
            help="Finish the last interrupted, killed or undecided run, keeping what it decided.",
        ),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Run share I of N, for `merge` to decide. Needs --json."),
    ] = None,
    tags: Tags = None,
    exclude_tags: ExcludeTags = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
    model: Models = None,
    variants: Variants = None,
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
        typer.Option(metavar="DIR", help="Serve model calls from DIR, and add those it lacks."),
    ] = None,
    replay: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Serve model calls from DIR only. Needs no key."),
    ] = None,
    prune: Annotated[
        bool | None,
        typer.Option("--prune/--no-prune", help="Remove the recordings that are no longer used."),
    ] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(metavar="USD", help="Make no new model call once this much is spent."),
    ] = None,
    pdb: Annotated[
        bool | None,
        typer.Option(
            "--pdb",
            help="Open the debugger on an exception or breakpoint(). Cases run one at a time, "
            "with no capture or timeout.",
        ),
    ] = None,
    live: Annotated[
        bool | None, typer.Option("-s", help="Show what the cases print, as they do.")
    ] = None,
    quiet: Quiet = None,
    verbose: Verbose = None,
) -> int:
    """Run the suites, and exit with the verdict."""
    return run_gate(**locals())
