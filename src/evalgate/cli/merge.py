"""`evalgate merge`: the one verdict on a run that was split into shards."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from evalgate.cli.early import is_baseline
from evalgate.cli.gate import policy_of
from evalgate.cli.options import (
    Alpha,
    Cwd,
    Db,
    Html,
    JsonReport,
    Junit,
    Markdown,
    Quiet,
    Regression,
    Url,
    Verbose,
)
from evalgate.cli.output import STDOUT
from evalgate.gate.verdict import Policy
from evalgate.pipeline.merge import merge_reports
from evalgate.pipeline.settings import load_settings
from evalgate.reports.console import Console
from evalgate.reports.files import ReportFiles
from evalgate.reports.github import GitHubActions
from evalgate.schema.errors import ConfigError, EvalgateError
from evalgate.schema.results import Problem, Results


def merge(
    reports: Annotated[
        list[str], typer.Argument(metavar="REPORT...", help="The JSON report of every shard.")
    ],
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
    allow_removed: Annotated[
        bool | None,
        typer.Option(
            "--allow-removed/--no-allow-removed",
            help="Pass although a suite of the baseline, or over half of its cases, is gone.",
        ),
    ] = None,
    confirm: Annotated[
        bool | None,
        typer.Option(
            "--confirm/--no-confirm",
            help="A case that may be broken, and that no shard ran again, is undecided.",
        ),
    ] = None,
    cwd: Cwd = None,
    url: Url = None,
    db: Db = None,
    quiet: Quiet = None,
    verbose: Verbose = None,
) -> int:
    """Join the reports of `run --shard`, and exit with the verdict."""
    settings = load_settings(
        cwd,
        baseline=baseline,
        regression=regression,
        alpha=alpha,
        allow_removed=allow_removed,
        confirm=confirm,
        url=url,
        db=db,
    )
    # Only flags name the outputs: the settings' report files are those of `run`, so a shard's.
    named = {"junit": junit, "json": json, "markdown": markdown, "html": html}
    paths = {kind: Path(path).absolute() for kind, path in named.items() if path is not None}
    for kind, path in paths.items():
        if any(is_baseline(path, each) for each in (*reports, settings.baseline)):
            raise ConfigError(
                f"--{kind} names {named[kind]}, which the merge reads, and which would be lost. "
                "Write the report to another file."
            )
    ReportFiles(paths).mark_incomplete()
    merged = None
    try:
        merged = merge_reports(reports)
        results, policy = merged.under(policy_of(replace(settings, strict=merged.policy.strict)))
        command = merged.command
    except EvalgateError as error:
        results = Results(problems=[Problem(str(error), None, error.exit_code)])
        policy, command = Policy(), "evalgate run"
    with GitHubActions(STDOUT, settings.folder) as github:
        verdict = ReportFiles(paths, command=command).write(results, policy)
        console = Console(STDOUT, command=command, quiet=quiet, verbose=verbose)
        console.show(verdict, merged.advice(verdict) if merged else None)
        github.publish(verdict, command)
    return verdict.exit_code
