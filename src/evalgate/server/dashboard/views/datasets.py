"""Datasets: their items, their eval sets, and two of those compared."""

from starlette.responses import Response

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
    # One more than is shown tells whether there is another page.
    sets = await visit.call("list_eval_runs", id=dataset["id"], limit=_SETS + 1, offset=skipped)
    comparison = None
    if sets and skipped + len(sets) > 1:
        pair = {side: visit.query(side) or None for side in ("base", "candidate")}
        comparison = await visit.call("compare_eval_sets", id=dataset["id"], **pair)
    return visit.render(
        "dataset.html",
        "datasets",
        dataset=dataset,
        comparison=comparison,
        sets=sets[:_SETS],
        newer=visit.link(sets=max(skipped - _SETS, 0)) if skipped else None,
        older=visit.link(sets=skipped + _SETS) if len(sets) > _SETS else None,
        items=await visit.call("list_dataset_items", id=dataset["id"], limit=_ITEMS, offset=offset),
        offset=offset,
        limit=_ITEMS,
    )
