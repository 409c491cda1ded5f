"""A suite run, one of its cases, and the review of a judge's verdict."""

from urllib.parse import quote, urlencode

from starlette.responses import Response

from evalgate.server.dashboard.routing import action, page
from evalgate.server.dashboard.visit import Visit

_PAGE = 50


@page("/suite-runs/{id}")
async def suite_run(visit: Visit) -> Response:
    offset = visit.number("offset")
    run = await visit.call(
        "list_run_cases",
        runId=visit.path["id"],
        status=visit.query("status") or None,
        tag=visit.query("tag"),
        search=visit.query("q").strip(),
        offset=offset,
        limit=_PAGE,
    )
    return visit.render("suite_run.html", "suites", run=run, offset=offset, page_size=_PAGE)


@page("/suite-runs/{id}/case")
async def case(visit: Visit) -> Response:
    found = await visit.call(
        "get_run_case",
        runId=visit.path["id"],
        name=visit.query("name") or None,
        position=visit.query("position") or None,
    )
    by_repeat = {result["repeat"]: result for result in found["results"]}
    # People count repeats from 1.
    wanted = (visit.number("repeat") - 1, found["repeat"], *by_repeat)
    result = next((by_repeat[repeat] for repeat in wanted if repeat in by_repeat), None)
    return visit.render(
        "suite_run_case.html",
        "suites",
        run=found["run"],
        case=found,
        result=result,
    )


@action("/suite-runs/{id}/review")
async def review(visit: Visit) -> Response:
    score_id = visit.form.get("score", "")
    # A null clears the review.
    request = {"scoreId": score_id, "verdict": visit.form.get("verdict") or None}
    await visit.send("review_score", request)
    query = urlencode({key: visit.form.get(key, "") for key in ("position", "repeat")})
    return visit.redirect(f"/suite-runs/{quote(visit.path['id'], safe='')}/case?{query}#{score_id}")
