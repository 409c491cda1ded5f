"""`evalgate compare`: the verdict of `run --baseline`, from two JSON reports."""

from pathlib import Path
from typing import Annotated

import typer

from evalgate.cli.early import is_baseline
from evalgate.cli.options import Alpha, Html, JsonReport, Junit, Markdown, Regression
from evalgate.cli.output import STDOUT
from evalgate.cli.rerun import grading_flags
from evalgate.gate.verdict import Policy
from evalgate.pipeline.baseline import baseline_from_file
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.reports.console import Console
from evalgate.reports.files import ReportFiles
from evalgate.reports.github import GitHubActions
from evalgate.schema.errors import ConfigError
from evalgate.schema.results import Problem, Results


def compare(
    base: Annotated[str, typer.Argument(metavar="BASE.json", help="The earlier report.")],
    head: Annotated[str, typer.Argument(metavar="HEAD.json", help="The report to judge.")],
    regression: Regression = None,
    alpha: Alpha = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Soft misses fail too. Default: as HEAD was run.")
    ] = False,
    require_verdicts: Annotated[
        bool,
        typer.Option(
            "--require-verdicts",
            help="A gating judge that abstains makes its case undecided. Default: as HEAD was run.",
        ),
    ] = False,
    allow_removed: Annotated[
        bool | None,
        typer.Option(
            "--allow-removed/--no-allow-removed",
            help="Pass although a suite of BASE, or over half of its cases, is gone.",
        ),
    ] = None,
    junit: Junit = None,
    json: JsonReport = None,
    markdown: Markdown = None,
    html: Html = None,
) -> int:
    """Judge one JSON report against an earlier one, and exit with the verdict."""
    # Only flags name the outputs: the settings' report files are those of `run`, and often HEAD.
    named = {"junit": junit, "json": json, "markdown": markdown, "html": html}
    paths = {kind: Path(path).absolute() for kind, path in named.items() if path is not None}
    inputs = [k for k, path in paths.items() if is_baseline(path, base) or is_baseline(path, head)]
    outputs = {kind: path for kind, path in paths.items() if kind not in inputs}
    try:
        ReportFiles(outputs).mark_incomplete()
        if inputs:
            raise ConfigError(
                f"--{inputs[0]} names {named[inputs[0]]}, which is being compared and would be "
                "lost. Write the report to another file."
            )
        settings = load_settings(
            None, regression=regression, alpha=alpha, allow_removed=allow_removed
        )
        results, policy = _load(base, head, settings, Policy(strict, require_verdicts))
    except ConfigError as error:
        results, policy = Results(problems=[Problem(str(error))]), Policy()
    command = " ".join(["evalgate run", *grading_flags(policy)])
    reports = ReportFiles(outputs, command=command)
    with GitHubActions(STDOUT, Path.cwd()) as github:
        verdict = reports.write(results, policy)
        Console(STDOUT, command=command).show(verdict)
        github.publish(verdict, command)
    return verdict.exit_code


def _load(base: str, head: str, settings: Settings, asked: Policy) -> tuple[Results, Policy]:
    from evalgate.reports.json_reader import read_report

    baseline = baseline_from_file(base)
    report = read_report(head, "head report")
    return report.results, Policy(
        asked.strict or report.strict,
        asked.require_verdicts or report.require_verdicts,
        baseline,
        settings.regression,
        settings.alpha,
        settings.allow_removed,
    )
