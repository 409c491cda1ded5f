"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Cwd = Annotated[Path | None, typer.Option(metavar="DIR", help="Work as if started in this folder.")]
Apps = Annotated[
    list[str] | None,
    typer.Option("--app", metavar="MODULE", help="A module that defines targets. Repeatable."),
]
Db = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A SQLAlchemy URL. Default: SQLite in .evalgate/."),
]
Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="Use this server, not the local store.")
]
Filters = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILTER",
        help="A file, a folder, a file's path less _eval.py or .eval.yaml, or a suite's name.",
    ),
]
Keyword = Annotated[
    list[str] | None,
    typer.Option("-k", metavar="TEXT", help="Only cases whose name holds this. Repeatable."),
]
CaseNames = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="NAME", help="Only the case of exactly this name. Repeatable."),
]
Failed = Annotated[
    bool | None,
    typer.Option("--failed", help="Only the cases that did not pass when they last ran here."),
]
Quiet = Annotated[
    bool | None, typer.Option("-q", "--quiet", help="Print only what blocks, and the verdict.")
]
Verbose = Annotated[
    bool | None, typer.Option("-v", "--verbose", help="Detail the misses that do not block too.")
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="TAG", help="Only cases with one of these tags. Repeatable."),
]
ExcludeTags = Annotated[
    list[str] | None,
    typer.Option("--exclude-tag", metavar="TAG", help="Leave out cases with this tag. Repeatable."),
]
FlowApp = Annotated[
    str | None, typer.Option(metavar="NAME", help="The `app` that the flow is declared with.")
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once a server has queued it.")]
WaitLimit = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="Stop waiting, with exit 3. The work goes on."),
]
Strict = Annotated[bool | None, typer.Option("--strict/--no-strict", help="Soft misses fail too.")]
Junit = Annotated[str | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]
JsonReport = Annotated[str | None, typer.Option(metavar="FILE", help="Write the JSON report.")]
Markdown = Annotated[str | None, typer.Option(metavar="FILE", help="Write a summary in Markdown.")]
Html = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write a report that opens in a browser.")
]
Regression = Annotated[
    str | None,
    typer.Option(metavar="any|significant", help="What counts as worse. Default: any."),
]
Alpha = Annotated[
    float | None,
    typer.Option(metavar="P", help="The false-alarm rate of `significant`. Default: 0.05."),
]
Concurrency = Annotated[int | None, typer.Option(metavar="N", help="Cases at once. Default: 8.")]
Timeout = Annotated[
    float | None, typer.Option(metavar="S", help="Seconds a case may take. Default: 120.")
]
JudgeModel = Annotated[str | None, typer.Option(metavar="MODEL", help="The default judge.")]
FirstModel = Annotated[str | None, typer.Option(metavar="MODEL", help="The model to ask first.")]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="Replace the target's model, never a judge's. Repeat it to compare models.",
    ),
]
Variants = Annotated[
    list[str] | None,
    typer.Option("--variant", metavar="NAME", help="Only the variant of this name. Repeatable."),
]
