"""Shows suites: their list, history, settings and coverage."""

import shlex
import uuid

from starlette.responses import Response

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.server.dashboard.plots import (
    figure_names,
    figure_plot,
    leading_figure,
    sparkline,
    trend_plots,
)
from evalgate.server.dashboard.routing import Visit, action, page

_SUITES_A_PAGE = 25
_RUNS_A_PAGE = 10
_CASES_A_PAGE = 20
_PLOTTED_RUNS = 40
_FIGURES_A_PAGE = 6
# Coverage reads every case, which a larger suite leaves to its own tab.
_MOST_CASES_METERED = 2000


async def suite_header(visit: Visit) -> JsonObject:
    """Fetch the `suite` that suite_frame.html needs: as it is listed, with no cases."""
    suite: JsonObject = await visit.call("get_suite_summary", id=visit.path["id"])
    return suite | {
        "managedInCode": _is_managed_in_code(suite),
        "command": shlex.join(["evalgate", "run", *filter(None, [suite["file"]])]),
        # So that a double click starts one run.
        "runKey": uuid.uuid4().hex,
    }


@page("/")
@page("/suites")
async def suites(visit: Visit) -> Response:
    offset = visit.number("offset")
    listed = await visit.call("list_trends", limit=_SUITES_A_PAGE, offset=offset)
    for suite in listed["suites"]:
        suite["managedInCode"] = _is_managed_in_code(suite)
        suite["scored"] = _latest_scored([*suite["scoredRuns"], *suite["runs"]])
        suite["leading"] = leading_figure(suite["scoredRuns"])
        suite["sparkline"] = sparkline(suite["scoredRuns"])
    return visit.render("suites.html", "suites", listed=listed)


@page("/suites/{id}")
async def overview(visit: Visit) -> Response:
    suite = await suite_header(visit)
    runs_from, cases_from = visit.number("runs"), visit.number("cases")
    variant = "" if visit.query("plain") else visit.query("variant") or None
    shown = {"id": suite["id"], "variant": variant, "branch": visit.query("branch") or None}
    newest = (await visit.call("get_trend", **shown, full=True, limit=_PLOTTED_RUNS))["runs"]
    names, figures_from = figure_names(newest), visit.number("metrics")
    figures = {name: figure_plot(newest, name) for name in names[figures_from:][:_FIGURES_A_PAGE]}
    runs = await visit.call("get_trend", **shown, limit=_RUNS_A_PAGE, offset=runs_from)
    grid = await visit.call("get_case_grid", **shown, limit=_CASES_A_PAGE, offset=cases_from)
    return visit.render(
        "suite.html",
        "suites",
        tab="overview",
        suite=suite,
        newest=newest,
        scored=_latest_scored(newest),
        leading=leading_figure(newest),
        plots=trend_plots(newest),
        figures={
            "plots": figures,
            "offset": figures_from,
            "limit": _FIGURES_A_PAGE,
            "total": len(names),
        },
        history=runs | {"offset": runs_from, "limit": _RUNS_A_PAGE},
        grid=grid | {"offset": cases_from, "limit": _CASES_A_PAGE},
        coverage=await _coverage(visit, suite),
    )


@action("/suites/{id}/run")
async def run(visit: Visit) -> Response:
    suite_id, key = visit.path["id"], visit.form.get("once") or None
    variants = (await visit.call("get_suite_summary", id=suite_id))["variants"]
    if not variants:
        started = await _start(visit, id=suite_id, idempotencyKey=key)
        return visit.redirect(f"/suite-runs/{started['runId']}")
    together = {"id": suite_id, "invocation": key or uuid.uuid4().hex}
    for at, name in enumerate(variants):
        await _start(visit, **together, variant=name, idempotencyKey=key and f"{key}-{at}")
    return visit.redirect(f"/suites/{suite_id}", "Each variant has been started.")


async def _start(visit: Visit, **request: str | None) -> JsonObject:
    try:
        started: JsonObject = await visit.call("run_suite", mode="batch", **request)
    except Invalid as refusal:
        if refusal.code != "REPLAY_MODE_CASES_UNSUPPORTED_ON_BATCH":
            raise
        started = await visit.call("run_suite", mode="sync", **request)
    return started


def _is_managed_in_code(suite: JsonObject) -> bool:
    return bool(suite["lastModifiedSource"] == "sdk")


def _latest_scored(newest: list[JsonObject]) -> JsonObject | None:
    return next((run for run in newest if run["score"] is not None), None)


async def _coverage(visit: Visit, suite: JsonObject) -> JsonObject:
    """Fetch coverage without calling a model. `note` says what is left out."""
    if suite["enabledCaseCount"] > _MOST_CASES_METERED:
        return {"covered": 0, "total": 0, "note": "measured on its own tab"}
    try:
        report = await visit.call("get_coverage", id=suite["id"], cached=True)
    except Invalid:
        return {"covered": 0, "total": 0, "note": "no definition to measure"}
    counts = report["summary"]
    parts = [
        f"{counts[f'{kind}Covered']} of {counts[f'{kind}Total']} {kind}"
        for kind in ("tools", "instructions")
        if counts[f"{kind}Total"]
    ]
    if report["inventoryDegraded"]:
        parts.append("instructions not read yet")
    return {
        "covered": counts["toolsCovered"] + counts["instructionsCovered"],
        "total": counts["toolsTotal"] + counts["instructionsTotal"],
        "note": ", ".join(parts) or "no tools or instructions",
    }


@page("/suites/{id}/coverage")
async def coverage_page(visit: Visit) -> Response:
    """Show a suite's coverage, without calling a model."""
    return await _report(visit)


@action("/suites/{id}/coverage")
async def refresh(visit: Visit) -> Response:
    report = await visit.call("get_coverage", id=visit.path["id"])
    if report["inventoryDegraded"]:
        return await _report(visit, report["inventoryProblem"])
    return visit.redirect(f"/suites/{visit.path['id']}/coverage", "Coverage is up to date.")


async def _report(visit: Visit, problem: str | None = None) -> Response:
    suite = await suite_header(visit)
    try:
        report = await visit.call("get_coverage", id=suite["id"], cached=True)
    except Invalid as refusal:
        if refusal.code != "NO_DEFINITION":
            raise
        report = None
    shown = {"report": report, "guide": await visit.call("get_case_guide", id=suite["id"])}
    return visit.render(
        "coverage.html", "suites", suite=suite, tab="coverage", problem=problem, **shown
    )
