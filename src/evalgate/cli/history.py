"""`evalgate history`, `show` and `compare`: results that already exist, read back."""

import dataclasses
import textwrap
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from evalgate.cli.asking import ask, call
from evalgate.cli.early import is_baseline
from evalgate.cli.messages import conversation_lines, prompts_of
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
from evalgate.cli.output import STDOUT, echo
from evalgate.client.backend import Backend
from evalgate.client.results import suite_run_ids
from evalgate.client.waiting import blocked_by
from evalgate.gate.verdict import Policy, attempt_status, decide, decide_suite
from evalgate.pipeline.baseline import (
    as_decided,
    fetch_runs,
    is_stored,
    joined,
    read_baseline,
    results_of,
)
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.pipeline.side_by_side import as_variants
from evalgate.reports.console import Console
from evalgate.reports.dialogue import outcome_title
from evalgate.reports.failure import judge_lines
from evalgate.reports.files import ReportFiles
from evalgate.reports.github import GitHubActions
from evalgate.reports.spend import spend_line
from evalgate.reports.terminal import table
from evalgate.schema.codec import restore
from evalgate.schema.errors import ConfigError, ExitCode, suggestion
from evalgate.schema.jsonvalue import JsonObject, readable
from evalgate.schema.results import Problem, Results, RunResult
from evalgate.schema.text import one_line, quote, shorten
from evalgate.schema.variants import variant_title

_MAX_LISTED = 1000
_MAX_CELL = 60
_SHORT_COMMIT = 8
_NOT_ENDED = {
    "running": "This run has not finished: it is still running.",
    "unfinished": "This run is unfinished: its process was killed, or has gone silent.",
}


def history(
    suite: Annotated[str | None, typer.Argument(help="List only the suite of this name.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=_MAX_LISTED, help="How many runs.")] = 20,
    cwd: Cwd = None,
    url: Url = None,
    db: Db = None,
) -> None:
    """List stored runs, newest first."""
    settings = load_settings(cwd, url=url, db=db)

    def newest(**query: object) -> list[JsonObject]:
        given = {key: value for key, value in query.items() if value is not None}
        return list(call(settings, "history", given)["runs"])

    runs = newest(suite=suite, limit=limit)
    if runs:
        rows = [_history_row(run) for run in runs]
        used = [header for header in rows[0] if any(row[header] for row in rows)]
        echo(table(used, ([row[header] for header in used] for row in rows)))
    elif suite is None:
        echo("No runs are stored yet. `evalgate run` stores them, unless it is --virtual.")
    else:
        names = {run["name"] for run in newest(limit=_MAX_LISTED)}
        raise ConfigError(f"no stored run is of a suite {quote(suite)}. {suggestion(suite, names)}")


def show(
    run_id: Annotated[str, typer.Argument(help="As printed by `run` and `history`, or `last`.")],
    keyword: Annotated[
        list[str] | None,
        typer.Option(
            "-k",
            metavar="TEXT",
            help="Show the whole output, steps and tool calls of cases whose name holds this. "
            "Repeatable.",
        ),
    ] = None,
    messages: Annotated[
        bool,
        typer.Option("--messages", help="Show each case's conversation, and any stored prompts."),
    ] = False,
    cwd: Cwd = None,
    url: Url = None,
    db: Db = None,
) -> None:
    """Show a stored run, as it was graded."""

    async def display(backend: Backend) -> None:
        ids = await suite_run_ids(backend, run_id)
        runs = [await backend.call("get_run", {"runId": each}) for each in ids]
        names = [case["name"] for run in runs for case in run["cases"]]
        wanted = {name for text in keyword or () for name in _matching_cases(names, text)}
        for run in runs:
            chosen = [
                case["name"] for case in run["cases"] if not keyword or case["name"] in wanted
            ]
            if not chosen:
                continue
            echo(("" if run is runs[0] else "\n") + _title(run) + "\n")
            if keyword or messages:
                await _show_cases(backend, run, chosen, messages=messages)
            else:
                _show_verdict(run)

    ask(load_settings(cwd, url=url, db=db), display)


def _title(run: JsonObject) -> str:
    known = {key: run.get(key) for key in ("variant", "label", "commit", "branch", "model")}
    known["regrade of"] = run.get("regradeOf")
    title = [
        f"run {run['runId']}",
        f"started {_local_time(run['startedAt'])}",
        *_grading_flags(Policy.of_stored(run)),
        *(f"{key} {one_line(value)}" for key, value in known.items() if value),
    ]
    return "  ".join(title)


async def _show_cases(
    backend: Backend, run: JsonObject, names: list[str], *, messages: bool
) -> None:
    policy = decide_suite(as_decided(run).suites[0], Policy.of_stored(run)).policy
    lacks_prompts = False
    for name in names:
        found = await backend.call("get_case_results", {"runId": run["runId"], "case": name})
        if not found["results"]:
            echo(f"UNDECIDED {name}\n  No result was stored.\n")
        for result in found["results"]:
            attempt = restore(RunResult, result)
            status = attempt_status(attempt, policy).upper()
            rerun = "  (rerun)" if attempt.rerun else ""
            heading = f"{status} {attempt.case}  ({attempt.duration_ms:,.0f} ms){rerun}"
            lines = conversation_lines(attempt) if messages else _result_lines(result, attempt)
            echo("\n".join([heading, f"  execution: {attempt.id}", *lines]) + "\n")
            if messages and attempt.model and attempt.detail and not prompts_of(attempt.detail):
                lacks_prompts = True
    if lacks_prompts:
        echo("Prompts are stored only with store_prompts = true, or EVALGATE_STORE_PROMPTS=1.")


def _history_row(run: JsonObject) -> dict[str, str]:
    finished = run["finishedAt"] is not None
    marks = {"strict": run["strict"], "regrade": run.get("regradeOf")}
    marks[f"{run['repeats']} repeats"] = run["repeats"] > 1
    if shard := run.get("shard"):
        marks[f"shard {shard['index']}/{shard['count']}"] = True
    marked = ", ".join(mark for mark, applies in marks.items() if applies)
    score = None
    if finished and not run.get("inconclusive"):
        # Rounded down, so that a run with a miss never reads 1.00.
        score = 100 * run["passedCases"] // max(run["totalCases"], 1) / 100
    return {
        "RUN": run["runId"],
        "STARTED": _local_time(run["startedAt"]),
        "SUITE": variant_title(run["name"], run.get("variant")),
        "STATUS": f"{run['status']} ({marked})" if marked else run["status"],
        "PASSED": f"{run['passedCases'] if finished else '-'}/{run['totalCases']}",
        "SCORE": "-" if score is None else f"{score:.2f}",
        "LABEL": shorten(run.get("label", ""), _MAX_CELL),
        "COMMIT": run.get("commit", "")[:_SHORT_COMMIT],
        "BRANCH": shorten(run.get("branch", ""), _MAX_CELL),
        "MODEL": shorten(run.get("model", ""), _MAX_CELL),
        "BLOCKED BY": blocked_by(run),
    }


def _local_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"


def _show_verdict(run: JsonObject) -> None:
    results = as_decided(run)
    if run["finishedAt"] is None:
        results.problems.append(Problem(_NOT_ENDED[run["status"]], exit_code=ExitCode.UNDECIDED))
    else:
        taken = datetime.fromisoformat(run["finishedAt"]) - datetime.fromisoformat(run["startedAt"])
        results.duration_ms = taken.total_seconds() * 1000
    verdict = decide(results, Policy.of_stored(run))
    if run["finishedAt"] is None and verdict.suites[0].passed:
        verdict.suites[0] = dataclasses.replace(verdict.suites[0], status="undecided")
    rows = [(c.result.name, c.status, spend_line([c.result])) for c in verdict.suites[0].cases]
    echo(table(("CASE", "STATUS", "SPENT" if any(row[2] for row in rows) else ""), rows))
    command = " ".join(["evalgate run", *_grading_flags(verdict.policy)])
    Console(STDOUT, command=command, verbose=True).show(verdict)


def _matching_cases(names: list[str], keyword: str) -> list[str]:
    if matching := [name for name in names if keyword.casefold() in name.casefold()]:
        return matching
    raise ConfigError(
        f"-k {quote(keyword)} matches no case of this run. {suggestion(keyword, names)}"
    )


def _result_lines(result: JsonObject, attempt: RunResult) -> Iterator[str]:
    yield from _fields(result, ("input", "expected", "context"), "  ")
    left = {key: dict(enumerate(result[key])) for key in ("steps", "toolCalls")}
    for number, turn in enumerate(result.get("turns", ()), 1):
        yield f"  turn {number}{' (simulated)' if turn.get('simulated') else ''}"
        yield from _fields(turn, ("message", "expected"), "    ")
        own = (left[key].pop(index, None) for key in left for index in turn.get(key, ()))
        yield from _span_lines(filter(None, own), "    ")
        yield from _fields(turn, ("reply",), "    ")
    yield from _span_lines((span for spans in left.values() for span in spans.values()), "  ")
    ending = ("output", "error", "undecided", "traceback", "printed", "usage")
    yield from _fields(result, ending, "  ")
    for outcome in attempt.outcomes:
        word = "crashed" if outcome.crashed else "held" if outcome.passed else "missed"
        value = "" if outcome.value is None else f" = {readable(outcome.value)}"
        yield f"  {'abstained' if outcome.abstained else word}: {outcome_title(outcome)}{value}"
        if outcome.reasoning:
            yield textwrap.indent(outcome.reasoning, "    ")
        yield from judge_lines(outcome)


def _span_lines(spans: Iterable[JsonObject], indent: str) -> Iterator[str]:
    for span in sorted(spans, key=lambda span: span["position"]):
        yield f"{indent}{'tool call' if 'args' in span else 'step'} {span['name']}"
        yield from _fields(span, ("args", "input", "output", "error"), f"{indent}  ")


def _fields(record: JsonObject, keys: tuple[str, ...], indent: str) -> Iterator[str]:
    for key in keys:
        value = record.get(key)
        if value is None or (key != "output" and value in ("", [], {})):
            continue
        text = value if isinstance(value, str) else readable(value)
        yield f"{indent}{key}: {text}".rstrip("\n").replace("\n", f"\n{indent}  ")


def compare(
    base: Annotated[
        str, typer.Argument(metavar="BASE", help="The earlier JSON report, or a run id.")
    ],
    head: Annotated[str, typer.Argument(metavar="HEAD", help="The report or run to judge.")],
    more: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MORE]...", help="With more than two, all are shown side by side as variants."
        ),
    ] = None,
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
    url: Url = None,
    db: Db = None,
    quiet: Quiet = None,
    verbose: Verbose = None,
) -> int:
    """Judge one report or stored run against an earlier one, or show several side by side."""
    sources = [base, head, *(more or ())]
    # Only flags name the outputs: the settings' report files are those of `run`, and often HEAD.
    named = {"junit": junit, "json": json, "markdown": markdown, "html": html}
    paths = {kind: Path(path).absolute() for kind, path in named.items() if path is not None}
    inputs = [k for k, path in paths.items() if any(is_baseline(path, s) for s in sources)]
    outputs = {kind: path for kind, path in paths.items() if kind not in inputs}
    try:
        ReportFiles(outputs).mark_incomplete()
        if inputs:
            raise ConfigError(
                f"--{inputs[0]} names {named[inputs[0]]}, which is being compared and would be "
                "lost. Write the report to another file."
            )
        settings = load_settings(
            None, regression=regression, alpha=alpha, allow_removed=allow_removed, url=url, db=db
        )
        asked = Policy(strict, require_verdicts)
        if not more:
            results, policy = _load(base, head, settings, asked)
        elif regression is not None or allow_removed is not None:
            raise ConfigError(
                "--regression and --allow-removed judge one report against another. With more "
                "than two, none is a baseline: drop the flag, or name only BASE and HEAD."
            )
        else:
            results, policy = _load_variants(sources, settings, asked)
    except ConfigError as error:
        results, policy = Results(problems=[Problem(str(error))]), Policy()
    command = " ".join(["evalgate run", *_grading_flags(policy)])
    reports = ReportFiles(outputs, command=command)
    with GitHubActions(STDOUT, Path.cwd()) as github:
        verdict = reports.write(results, policy)
        Console(STDOUT, command=command, quiet=quiet, verbose=verbose).show(verdict)
        github.publish(verdict, command)
    return verdict.exit_code


def _load(base: str, head: str, settings: Settings, asked: Policy) -> tuple[Results, Policy]:
    baseline = None if is_stored(base) else read_baseline(settings, base)
    results, graded = _read(head, "head ", settings)
    judged = {each for suite in results.suites for each in (suite.run_id, suite.regrade_of) if each}
    baseline = baseline or read_baseline(settings, base, judged)
    if len(baseline.suites) == len(results.suites) == 1:
        # Two runs of one suite are compared, whichever variant each is.
        (before,), (after,) = baseline.suites, results.suites
        if before.name == after.name:
            before.variant = after.variant
    return results, Policy(
        asked.strict or graded.strict,
        asked.require_verdicts or graded.require_verdicts,
        baseline,
        settings.regression,
        settings.alpha,
        settings.allow_removed,
    )


def _load_variants(sources: list[str], settings: Settings, asked: Policy) -> tuple[Results, Policy]:
    """Read runs to show side by side. All are graded alike: strictly, if any of them was."""
    if twice := next((each for each in sources if sources.count(each) > 1), None):
        raise ConfigError(f"{twice} is named twice. Name each report or run once.")
    read = {source: _read(source, "", settings) for source in sources}
    policies = [asked, *(graded for _, graded in read.values())]
    return as_variants({source: results for source, (results, _) in read.items()}), Policy(
        any(each.strict for each in policies),
        any(each.require_verdicts for each in policies),
        alpha=settings.alpha,
    )


def _read(source: str, role: str, settings: Settings) -> tuple[Results, Policy]:
    """Read a report or a stored run, and how it was graded. `role` prefixes it in an error."""
    from evalgate.reports.json_reader import read_report

    if not is_stored(source):
        report = read_report(source, f"{role}report")
        return report.results, Policy(report.strict, report.require_verdicts)
    runs = fetch_runs(settings, source, f"{role}run")
    results = joined(map(results_of, runs))
    for run in (run for run in runs if run["finishedAt"] is None):
        results.problems.append(Problem(_NOT_ENDED[run["status"]], None, ExitCode.UNDECIDED))
    return results, Policy.of_stored(runs[0])


def _grading_flags(policy: Policy) -> list[str]:
    """List the flags that a stored or reported suite run is known to have been given."""
    flags = {"--strict": policy.strict, "--require-verdicts": policy.require_verdicts}
    return [flag for flag, given in flags.items() if given]
