"""Shows datasets, their eval sets, and two of those compared item by item."""

from starlette.responses import Response

from evalgate.reports.outstanding import set_notices
from evalgate.server.dashboard.routing import Visit, page

_DATASETS, _ITEMS, _SETS = 50, 25, 5


@page("/datasets")
async def dataset_list(visit: Visit) -> Response:
    found, offset = await visit.call("list_datasets"), visit.number("offset")
    return visit.render(
        "datasets.html",
        "datasets",
        datasets=found[offset : offset + _DATASETS],
        offset=offset,
        limit=_DATASETS,
        total=len(found),
    )


@page("/datasets/{id}")
async def dataset_page(visit: Visit) -> Response:
    dataset = await visit.call("get_dataset", id=visit.path["id"])
    offset, skipped = visit.number("offset"), visit.number("sets")
    if item := visit.number("item"):
        offset = (item - 1) // _ITEMS * _ITEMS
        return visit.redirect(f"{visit.link(item=None, offset=offset or None)}#item-{item}")
    # One more than is shown tells whether there is another page.
    sets = await visit.call("list_eval_runs", id=dataset["id"], limit=_SETS + 1, offset=skipped)
    comparison = None
    if sets and skipped + len(sets) > 1:
        chosen = {key: visit.query(key) or None for key in ("base", "candidate", "score", "change")}
        comparison = await visit.call(
            "compare_eval_sets", id=dataset["id"], limit=_ITEMS, offset=visit.number("at"), **chosen
        )
    shown = sets + ([comparison["base"], comparison["candidate"]] if comparison else [])
    return visit.render(
        "dataset.html",
        "datasets",
        dataset=dataset,
        comparison=comparison,
        is_live=any(each["status"] == "running" or each["awaitingScores"] for each in shown),
        notices_of=set_notices,
        sets=sets[:_SETS],
        newer=visit.link(sets=max(skipped - _SETS, 0)) if skipped else None,
        older=visit.link(sets=skipped + _SETS) if len(sets) > _SETS else None,
        items=await visit.call("list_dataset_items", id=dataset["id"], limit=_ITEMS, offset=offset),
        offset=offset,
        limit=_ITEMS,
    )
