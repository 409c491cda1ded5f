"""Resolves the name or id of a suite, case, dataset or target to its id."""

from evalgate.client.backend import Backend
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.text import quote

_PAGE = 100


async def all_pages(backend: Backend, noun: str, request: JsonObject) -> list[JsonObject]:
    """Collect the items of every page of the operation `list_<noun>`."""
    items: list[JsonObject] = []
    while True:
        page = await backend.call(f"list_{noun}", request | {"offset": len(items)})
        items += page[noun]
        if not page[noun] or len(items) >= page["total"]:
            return items


async def all_suites(backend: Backend) -> list[JsonObject]:
    return await all_pages(backend, "suites", {"limit": _PAGE})


async def suite_id_of(backend: Backend, wanted: str) -> str:
    return _id_among(await all_suites(backend), wanted, "saved suite")


async def dataset_id_of(backend: Backend, wanted: str) -> str:
    return _id_among(await backend.call("list_datasets", {}), wanted, "dataset")


async def case_address(backend: Backend, suite: str, case: str) -> JsonObject:
    """Resolve a suite and a case to the path parameters of the case's routes."""
    suite_id = await suite_id_of(backend, suite)
    cases = (await backend.call("get_suite", {"id": suite_id}))["cases"]
    return {"id": suite_id, "caseId": _id_among(cases, case, f"case of {quote(suite)}")}


async def target_id_of(backend: Backend, kind: str, wanted: str) -> str:
    targets = (await backend.call("list_targets", {}))["targets"]
    try:
        return _id_among([t for t in targets if t["type"] == kind], wanted, f"saved {kind}")
    except NotFound as error:
        raise NotFound(f"{error} `evalgate {kind}s ensure` saves them.") from None


def _id_among(items: list[JsonObject], wanted: str, noun: str) -> str:
    for key in ("id", "name"):
        ids: list[str] = [item["id"] for item in items if item[key] == wanted]
        if len(ids) > 1:
            raise ConfigError(
                f"more than one {noun} is named {quote(wanted)}. Give its id: {', '.join(ids[:20])}"
            )
        if ids:
            return ids[0]
    hint = suggestion(wanted, [item["name"] for item in items])
    raise NotFound(f"no {noun} has the name or id {quote(wanted)}. {hint}")
