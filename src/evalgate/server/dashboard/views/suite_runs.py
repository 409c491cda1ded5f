"""Shows a suite run, its cases, and two suite runs compared."""

from urllib.parse import quote, urlencode

from starlette.responses import Response

from evalgate.gate.comparison import Comparison
from evalgate.schema.jsonvalue import JsonObject
from evalgate.server.dashboard.case_links import CaseLinks
from evalgate.server.dashboard.routing import Visit, action, page

_PAGE = 50
_CHANGES_A_PAGE = 20
_CHOICES = 100
_SLICE = ("metric", "atLeast", "atMost", "expected", "predicted", "mislabelled")


@page("/suite-runs/{id}")
async def suite_run(visit: Visit) -> Response:
    offset = visit.number("offset")
    within = {key: value for key in _SLICE if (value := visit.query(key))}
    run = await visit.call(
        "list_run_cases",
        runId=visit.path["id"],
        status=visit.query("status") or None,
        tag=visit.query("tag"),
        search=visit.query("q").strip(),
        offset=offset,
        limit=_PAGE,
        **within,
    )
    values = {"run": run, "within": within, "links": CaseLinks(run["runId"])}
    return visit.render("suite_run.html", "suites", offset=offset, page_size=_PAGE, **values)


@page("/suite-runs/{id}/case")
async def case(visit: Visit) -> Response:
    found = await visit.call(
        "get_run_case",
        runId=visit.path["id"],
        name=visit.query("name") or None,
        position=visit.query("position") or None,
    )
    by_repeat = {each["repeat"]: each for each in (*found["results"], *found.get("reruns", ()))}
    # People count repeats from 1.
    wanted = (visit.number("repeat") - 1, found["repeat"], *by_repeat)
    shown = next((by_repeat[repeat] for repeat in wanted if repeat in by_repeat), None)
    values = {"run": found["run"], "case": found, "result": shown, "baseline": None}
    if shown and shown["status"] in ("failed", "errored"):
        values |= await visit.call(
            "get_case_baseline",
            runId=found["run"]["runId"],
            position=found["position"],
            repeat=shown["repeat"],
            base=visit.query("base") or None,
        )
    return visit.render("suite_run_case.html", "suites", **values)


@action("/suite-runs/{id}/review")
async def review(visit: Visit) -> Response:
    score_id = visit.form.get("score", "")
    # A null clears the review.
    request = {"scoreId": score_id, "verdict": visit.form.get("verdict") or None}
    await visit.send("review_score", request)
    query = urlencode({key: visit.form.get(key, "") for key in ("position", "repeat")})
    return visit.redirect(f"/suite-runs/{quote(visit.path['id'], safe='')}/case?{query}#{score_id}")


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
            limit=_CHANGES_A_PAGE,
        )
    return visit.render(
        "compare.html",
        "suites",
        choices=await _choices(visit, list(chosen.values())),
        found=found,
        comparison=found and _comparison(found["comparison"]),
        offset=offset,
        page_size=_CHANGES_A_PAGE,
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
