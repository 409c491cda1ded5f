"""Shows the variants of a suite side by side."""

from starlette.responses import Response

from evalgate.reports.side_by_side import figures_table
from evalgate.server.dashboard.routing import Visit, page

_PAGE = 50


@page("/suite-runs/{id}/variants")
async def variants(visit: Visit) -> Response:
    offset = visit.number("offset")
    found = await visit.call("compare_variants", runId=visit.path["id"], offset=offset, limit=_PAGE)
    table = figures_table(found["variants"])
    return visit.render(
        "variants.html", "suites", found=found, table=table, offset=offset, page_size=_PAGE
    )
