"""`evalgate decompose`: proposes focused judges for a criterion, and stores nothing."""

import asyncio
from typing import Annotated

import typer

from evalgate.cli.options import Cwd, FirstModel
from evalgate.cli.output import echo
from evalgate.graders.judging import decompose as splitting
from evalgate.graders.judging.asking import default_judges
from evalgate.pipeline.session import open_session
from evalgate.pipeline.settings import load_settings
from evalgate.schema.jsonvalue import JsonObject, readable
from evalgate.schema.text import one_line


def decompose(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The criterion, in quotes.")],
    judge_model: FirstModel = None,
    cwd: Cwd = None,
) -> None:
    """Split a judge's criterion into focused checks."""
    settings = load_settings(cwd, judge_model=judge_model)

    async def propose() -> JsonObject:
        session = open_session(settings)
        models = session.models
        try:
            with session.unrecorded("this request"):
                candidates = default_judges(models, settings.judge_model, settings.judge_models)
                return await splitting.decompose(models, candidates, text)
        finally:
            await models.close()

    proposal = asyncio.run(propose())
    checks = proposal["subChecks"]
    remark = "The criterion is already focused." if len(checks) == 1 else "Review before use."
    echo(f"# Proposed by {one_line(proposal['model'])}. {remark}")
    for check in checks:
        echo(f"judge({readable(check['criteria'])}),")
