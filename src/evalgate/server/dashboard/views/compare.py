"""Two suite runs, side by side."""

from starlette.responses import Response

from evalgate.gate.comparison import Comparison
from evalgate.schema.jsonvalue import JsonObject
from evalgate.server.dashboard.routing import page
from evalgate.server.dashboard.visit import Visit

_PAGE = 20
_CHOICES = 100


@page("/compare")
async def compare(visit: Visit) -> Response:
    chosen = {
        side: await visit.call("get_run", runId=run_id, summary=True)
        for side in ("base", "head")
        if (run_id := visit.query(side))
    }
    offset, found = visit.number("offset"), None
    if len(chosen) == 2:
        found = await visit.call(
            "compare_suite_runs",
            runId=visit.query("head"),
            base=visit.query("base"),
            change=visit.query("change") or None,
            offset=offset,
            limit=_PAGE,
        )
    return visit.render(
        "compare.html",
        "suites",
        choices=await _choices(visit, list(chosen.values())),
        found=found,
        comparison=found and _comparison(found["comparison"]),
        offset=offset,
        page_size=_PAGE,
    )


async def _choices(visit: Visit, chosen: list[JsonObject]) -> dict[str, list[JsonObject]]:
    """List suite runs to choose from: those chosen, their suites' newest, and the newest."""
    runs = list(chosen)
    for suite in (*dict.fromkeys(run["name"] for run in chosen), None):
        runs += (await visit.call("history", suite=suite, limit=_CHOICES))["runs"]
    by_suite: dict[str, list[JsonObject]] = {}
    for run in {run["runId"]: run for run in runs}.values():
        by_suite.setdefault(run["name"], []).append(run)
    return by_suite


def _comparison(reply: JsonObject) -> Comparison:
    return Comparison(
        regressed=reply["regressed"],
        fixed=reply["fixed"],
        worse=reply["worse"],
        better=reply["better"],
        adjusted_p_value=reply["pValue"],
        cost=reply["costUsd"],
        latency=reply["meanDurationMs"],
    )
