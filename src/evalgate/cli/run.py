"""`evalgate run`: the gate."""

import os
import shlex
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from evalgate.cli.early import is_baseline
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
from evalgate.cli.output import STDOUT, echo_error
from evalgate.cli.quick import QuickCommand
from evalgate.gate.verdict import Policy
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.invocation import Invocation
from evalgate.pipeline.last_failed import LastFailed
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.reports.console import Console
from evalgate.reports.files import REPORT_KINDS, ReportFiles
from evalgate.reports.github import GitHubActions
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ConfigError, EvalgateError
from evalgate.schema.results import Problem, Results

# The flags that change what a case does or how it is graded, and so belong in a rerun line.
_RERUN_FLAGS = (
    "strict",
    "virtual",
    "apps",
    "url",
    "deployed",
    "timeout",
    "repeats",
    "model",
    "judge_model",
    "require_verdicts",
    "record",
    "replay",
    "max_cost",
)

eval_commands = typer.Typer(help="`eval run` is another spelling of `run`.")


@eval_commands.command(cls=QuickCommand)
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
    selection = Selection(
        filters or (),
        keyword,
        tags or (),
        exclude_tags or (),
        Path.cwd(),
        names=names or (),
        failed=bool(failed),
        shard=shard,
        variants=variants or (),
    )
    flags: dict[str, Any] = dict(  # noqa: C408
        strict=strict,
        virtual=virtual,
        label=label,
        apps=apps,
        url=url,
        deployed=deployed,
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
        concurrency=1 if pdb else concurrency,
        timeout=timeout,
        model=model,
        judge_model=judge_model,
        require_verdicts=require_verdicts,
        record=record,
        replay=replay,
        prune=prune,
        max_cost=max_cost,
    )
    earlier = None
    if resume:
        if pdb:
            raise ConfigError(
                "--resume cannot add results from --pdb, which has no timeout. To debug a case, "
                "select it with --case or --failed."
            )
        from evalgate.pipeline.resuming.earlier import find_earlier

        earlier = find_earlier(cwd, selection, flags)
        selection, flags = earlier.selection(selection), earlier.flags(flags)
    selection, settings = selection.load_settings(cwd, **flags)
    if selection.shard is not None:
        from evalgate.pipeline.shard import check_shard

        check_shard(selection, settings)
    command = rerun_command(settings, cwd)
    reports = open_reports(settings, command)
    try:
        policy, unusable = policy_of(settings, earlier.suite_runs if earlier else ()), None
    except EvalgateError as error:
        policy, unusable = Policy(), Results(problems=[Problem(str(error), None, error.exit_code)])
    console = Console(STDOUT, command=command, quiet=quiet, verbose=verbose, has_bar=not pdb)
    last_failed = LastFailed(settings.root)
    resumption = None
    if earlier or not (settings.virtual or pdb):
        from evalgate.pipeline.resuming.resumption import Resumption

        resumption = Resumption(settings, selection, flags, cwd, earlier, console)
    os.chdir(settings.folder)
    with (
        GitHubActions(STDOUT, settings.folder) as github,
        EventLoop() as loop,
        _debugger(loop) if pdb else nullcontext(),
        routed_output(echo_error, console.relay if live or pdb else None),
    ):
        results = unusable or Invocation(settings, selection, policy, console, resumption).run(loop)
        if results.split:
            results.split.command = command
        verdict = reports.write(results, policy)
        last_failed.update(verdict)
        console.show(verdict, resumption.end(verdict) if resumption else None)
        github.publish(verdict, command)
    return verdict.exit_code


def open_reports(settings: Settings, command: str) -> ReportFiles:
    """Mark the report files as incomplete, unless one of them is the baseline."""
    named = {kind: getattr(settings, kind) for kind in REPORT_KINDS}
    paths = {kind: Path(path).absolute() for kind, path in named.items() if path is not None}
    for kind, path in paths.items():
        if is_baseline(path, settings.baseline):
            raise ConfigError(
                f"--baseline and --{kind} both name {path}, so the baseline would be lost. "
                "Write the report to another file."
            )
    reports = ReportFiles(paths, command=command)
    reports.mark_incomplete()
    return reports


def policy_of(settings: Settings, judged: Collection[str] = ()) -> Policy:
    baseline = None
    if settings.baseline is not None:
        from evalgate.pipeline.baseline import load_baseline

        baseline = load_baseline(settings, judged)
    elif idle := sorted(settings.flagged & {"regression", "alpha"}):
        raise ConfigError(f"--{idle[0]} has no effect without --baseline FILE or RUN_ID.")
    return Policy(
        settings.strict,
        settings.require_verdicts,
        baseline,
        settings.regression,
        settings.alpha,
        settings.allow_removed,
        confirm=settings.confirm and baseline is not None and settings.regression == "significant",
    )


def rerun_command(settings: Settings, cwd: Path | None) -> str:
    """Build the command that a failure offers for running its case again."""
    words = ["evalgate", "run", *(["--cwd", str(cwd)] if cwd else [])]
    for name in (name for name in _RERUN_FLAGS if name in settings.flagged):
        if (value := getattr(settings, name)) is None and name == "model":
            continue  # There are several, and each failure names its own.
        if name in ("record", "replay") and Path(value).is_relative_to(Path.cwd()):
            value = Path(value).relative_to(Path.cwd())
        flag = "app" if name == "apps" else name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            for item in value if isinstance(value, tuple) else [value]:
                words += [f"--{flag}", f"{item:g}" if isinstance(item, float) else str(item)]
    return shlex.join(words)


def _debugger(loop: EventLoop) -> AbstractContextManager[object]:
    from evalgate.cli.debugger import Debugger

    return Debugger(loop)
