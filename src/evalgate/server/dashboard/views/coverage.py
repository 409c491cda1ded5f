"""What a suite exercises of its target, and what it misses."""

from starlette.responses import Response

from evalgate.schema.refusals import Invalid
from evalgate.server.dashboard.routing import action, page
from evalgate.server.dashboard.views.suites import suite_header
from evalgate.server.dashboard.visit import Visit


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
    return visit.render(
        "coverage.html", "suites", suite=suite, tab="coverage", report=report, problem=problem
    )
