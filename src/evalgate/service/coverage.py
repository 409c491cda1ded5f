"""Reports which of a target's tools and instruction clauses a suite exercises."""

import asyncio
from dataclasses import dataclass

from evalgate.graders.judging.routing import default_judges
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.operations.base import WRITE
from evalgate.schema.refusals import Forbidden
from evalgate.schema.text import shorten
from evalgate.service.clauses import list_clauses
from evalgate.service.context import Caller, Service
from evalgate.service.exercised import Exercise, clause_coverage, tool_coverage
from evalgate.service.inventory import Outline, target_outline
from evalgate.service.saved import find_suite, full_case, suite_graders
from evalgate.store import cases, inventories

_MODEL_SECONDS = 120


@dataclass(frozen=True)
class _Inventory:
    clauses: list[JsonObject]
    refreshed: bool = False
    # Why the clauses are not known.
    problem: str | None = None


async def get_coverage(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    only_cached = bool(request.get("cached"))
    if not only_cached and not caller.has_any(WRITE):
        raise Forbidden(
            f"this key lacks the scope {' or '.join(WRITE)}, which coverage needs as it may call "
            "a model. Ask with cached=true, or make a key with `evalgate keys create --scope`.",
            "MISSING_SCOPE",
        )
    outline, exercises, saved = await asyncio.to_thread(
        _read, service, caller.account, request["id"]
    )
    if saved is not None or not outline.instructions.strip():
        inventory = _Inventory(saved or [])
    elif only_cached:
        inventory = _Inventory([], problem="no model has read this version's instructions yet")
    else:
        inventory = await _refresh(service, caller.account, outline, request.get("judgeModel"))
    return await asyncio.to_thread(_report, outline, exercises, inventory)


def _read(
    service: Service, account: str, suite_id: str
) -> tuple[Outline, list[Exercise], list[JsonObject] | None]:
    with service.store.read() as connection:
        outline = target_outline(service, connection, account, suite_id)
        if outline.definition is None:
            raise outline.undefined()
        shared = suite_graders(find_suite(connection, account, suite_id))
        enabled = [case for case in cases.all_cases(connection, suite_id) if case.enabled]
        saved = inventories.saved_clauses(connection, account, _cache_key(outline))
    return outline, [Exercise(full_case(case, shared), case.notes) for case in enabled], saved


async def _refresh(
    service: Service, account: str, outline: Outline, model: str | None
) -> _Inventory:
    models, options = service.models, service.options
    try:
        candidates = default_judges(models, model or options.judge_model, options.judge_models)
        clauses = await list_clauses(
            models, candidates, outline.instructions, timeout=service.timeout or _MODEL_SECONDS
        )
    except EvalgateError as error:
        return _Inventory([], problem=shorten(str(error), 1000))

    def keep() -> list[JsonObject]:
        with service.store.write(f"inventories {account}") as connection:
            return inventories.keep_clauses(connection, account, _cache_key(outline), clauses)

    return _Inventory(await asyncio.to_thread(keep), refreshed=True)


def _cache_key(outline: Outline) -> str:
    """A flow's hash holds only the names of the agents that it runs."""
    return content_hash([outline.definition_hash, outline.instructions])


def _report(outline: Outline, exercises: list[Exercise], inventory: _Inventory) -> JsonObject:
    tools = tool_coverage(outline.tools, exercises)
    instructions = clause_coverage(inventory.clauses, exercises)
    return {
        "definitionHash": outline.definition_hash,
        "tools": tools,
        "instructions": instructions,
        "summary": {
            "toolsCovered": sum(tool["covered"] for tool in tools),
            "toolsTotal": len(tools),
            "instructionsCovered": sum(clause["covered"] for clause in instructions),
            "instructionsTotal": len(instructions),
        },
        "inventoryRefreshed": inventory.refreshed,
        "inventoryDegraded": inventory.problem is not None,
        "inventoryProblem": inventory.problem,
    }
