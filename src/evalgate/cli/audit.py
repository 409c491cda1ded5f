"""`evalgate audit`: mutation testing for evals."""

import os
from pathlib import Path
from typing import Annotated

import typer

from evalgate.audit.findings import Audit
from evalgate.audit.invocation import AuditInvocation
from evalgate.audit.reports import AuditFile, show_audit
from evalgate.cli.options import (
    Apps,
    CaseNames,
    Concurrency,
    Cwd,
    ExcludeTags,
    Filters,
    JudgeModel,
    Keyword,
    Tags,
    Timeout,
    Variants,
)
from evalgate.cli.output import STDOUT, echo, echo_error
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.selection import Selection
from evalgate.reports.terminal import Screen
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ConfigError
from evalgate.schema.results import Problem


def audit(
    filters: Filters = None,
    json: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the audit as JSON.")
    ] = None,
    strict: Annotated[
        bool | None, typer.Option("--strict/--no-strict", help="Soft graders count as gates.")
    ] = None,
    cwd: Cwd = None,
    apps: Apps = None,
    keyword: Keyword = None,
    names: CaseNames = None,
    tags: Tags = None,
    exclude_tags: ExcludeTags = None,
    variants: Variants = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
    judge_model: JudgeModel = None,
) -> int:
    """Find the cases that pass however the target is broken. Exit 1 if there is one."""
    # The flag alone: the `json` setting names the report of `run`, which may be a baseline.
    report = None if json is None else AuditFile(Path(json))

    def finish(found: Audit) -> int:
        if report:
            report.write(found)
        show_audit(Screen(STDOUT), found)
        return found.exit_code

    selection = Selection(
        filters or (),
        keyword,
        tags or (),
        exclude_tags or (),
        Path.cwd(),
        names=names or (),
        variants=variants or (),
    )
    try:
        selection, settings = selection.load_settings(
            cwd,
            strict=strict,
            apps=apps,
            concurrency=concurrency,
            timeout=timeout,
            judge_model=judge_model,
        )
    except ConfigError as error:
        return finish(Audit(problems=[Problem(str(error))]))
    os.chdir(settings.folder)
    with EventLoop() as loop, routed_output(echo_error):
        return finish(AuditInvocation(settings, selection, echo).audit(loop))
