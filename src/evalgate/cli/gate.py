"""Does the work of `evalgate run`, once its command line is read."""

import os
import shlex
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from evalgate.cli.early import is_baseline
from evalgate.cli.output import STDOUT, echo_error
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


def run_gate(
    *,
    filters: list[str] | None,
    cwd: Path | None,
    keyword: list[str] | None,
    names: list[str] | None,
    failed: bool | None,
    resume: bool | None,
    shard: str | None,
    tags: list[str] | None,
    exclude_tags: list[str] | None,
    variants: list[str] | None,
    pdb: bool | None,
    live: bool | None,
    quiet: bool | None,
    verbose: bool | None,
    **flags: Any,
) -> int:
    """Run the suites, and return the exit code. `flags` are those named after settings."""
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
    if pdb:
        flags["concurrency"] = 1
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
    _keep_to_the_end(results, verdict)
    return verdict.exit_code


def _keep_to_the_end(*values: object) -> None:
    """Put values in a cycle, since the exit frees a large run's far sooner than Python would."""
    cycle = [*values]
    cycle.append(cycle)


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
