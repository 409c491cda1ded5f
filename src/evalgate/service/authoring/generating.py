"""Generates proposals for a suite, within its daily cap and the key's."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.graders.judging.asking import ask
from evalgate.graders.judging.routing import default_judges
from evalgate.llm.gateway import Models
from evalgate.schema.errors import EvalgateError, ExitCode, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid, LimitReached, ModelFailed, Refusal
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.authoring.candidates import (
    Brief,
    Candidate,
    Cell,
    cells,
    input_key,
    read_candidate,
)
from evalgate.service.authoring.inventory import target_outline
from evalgate.service.authoring.prompts import draft_question, review_question
from evalgate.service.authoring.proposals import Proposal, proposal_reply
from evalgate.service.authoring.requests import Generate
from evalgate.service.context import Caller, Service
from evalgate.service.suites.saved import (
    invalid,
    open_suite,
    suite_graders,
)
from evalgate.service.suites.targets import target_from_wire
from evalgate.store import authoring as proposals
from evalgate.store import cases
from evalgate.store.columns import new_id

_DAILY_CAP = 50
_SECONDS_A_DAY = 86_400
_DEFAULT_COUNT, _DEFAULT_GAP_COUNT = 8, 3
_CASES_A_QUESTION = 10
_EXAMPLES = 8
_TIMEOUT_SECONDS = 300


class GeneratedProposals(TypedDict):
    proposals: list[Proposal]
    model: str
    generatedCount: int
    droppedCount: int
    duplicateCount: int
    overLimitCount: int


class _Plan(NamedTuple):
    suite_id: str
    brief: Brief
    first_cell: int
    # What was asked for, and how much of it the cap has room for.
    wanted: int
    allowed: int


class _Batch(NamedTuple):
    model: str
    valid: list[Candidate]


async def generate_cases(service: Service, caller: Caller, request: Generate) -> GeneratedProposals:
    plan = await asyncio.to_thread(_plan, service, caller, request)
    options = service.options
    try:
        judges = default_judges(service.models, options.judge_model, options.judge_models)
    except EvalgateError as error:
        raise _refusal(error) from None
    async with quota.counted(service.store, caller, new_id("slot")):
        batches = await _draft_all(service.models, judges, plan)
        return await asyncio.to_thread(_save, service, caller, plan, batches)


def _plan(service: Service, caller: Caller, request: Generate) -> _Plan:
    gap = request.gap.model_dump(by_alias=True, exclude_none=True) if request.gap else {}
    with open_suite(service, caller, request.id) as (connection, suite):
        outline = target_outline(service, connection, suite)
        room = _room(connection, suite.id)
        first_cell = proposals.matrix_cursor(connection, suite.id)
        known = [case.definition for case in cases.all_cases(connection, suite.id)[:_EXAMPLES]]
        latest = max(proposals.count_since(connection, suite.id, 0) - _EXAMPLES, 0)
        earlier, _ = proposals.page_of_proposals(connection, suite.id, None, _EXAMPLES, latest)
    target = target_from_wire(outline.type, outline.definition)
    examples = [case.get("input", {}) for case in known + [row.proposed_case for row in earlier]]
    brief = Brief(outline, target, suite_graders(suite), examples, request.hint or "", gap)
    if (tool := gap.get("toolName")) and tool not in brief.tool_names:
        nearest = suggestion(tool, brief.tool_names)
        raise invalid("gap.toolName", f"{quote(outline.name)} has no tool {quote(tool)}. {nearest}")
    wanted = request.count or (_DEFAULT_GAP_COUNT if gap else _DEFAULT_COUNT)
    return _Plan(suite.id, brief, first_cell, wanted, min(wanted, room))


async def _draft_all(models: Models, judges: Sequence[str], plan: _Plan) -> list[_Batch]:
    assigned = cells(plan.first_cell, plan.allowed)
    tasks = [
        asyncio.create_task(
            _draft(models, judges, plan.brief, assigned[start : start + _CASES_A_QUESTION])
        )
        for start in range(0, len(assigned), _CASES_A_QUESTION)
    ]
    try:
        return await asyncio.gather(*tasks)
    except EvalgateError as error:
        raise _refusal(error) from None
    finally:
        for task in tasks:
            task.cancel()


async def _draft(
    models: Models, judges: Sequence[str], brief: Brief, assigned: list[Cell]
) -> _Batch:
    question = draft_question(brief, assigned)
    drafts, model = await ask(models, judges, question, timeout=_TIMEOUT_SECONDS)
    read = (read_candidate(brief, *pair) for pair in zip(assigned, drafts, strict=True))
    candidates = [candidate for candidate in read if candidate]
    if not candidates:
        return _Batch(model, [])
    # Those that came before the author have just failed to answer.
    reviewers = judges[judges.index(model) :]
    review = review_question(brief, candidates)
    gradeable, _ = await ask(models, reviewers, review, timeout=_TIMEOUT_SECONDS)
    return _Batch(model, [each for each, kept in zip(candidates, gradeable, strict=True) if kept])


def _save(
    service: Service, caller: Caller, plan: _Plan, batches: list[_Batch]
) -> GeneratedProposals:
    valid = [candidate for batch in batches for candidate in batch.valid]
    with open_suite(service, caller, plan.suite_id, write=True) as (connection, suite):
        # Asked again under the lock: other calls may have stored theirs while the model wrote.
        room = _room(connection, suite.id)
        seen = proposals.input_keys(connection, suite.id)
        seen.update(input_key(case.definition) for case in cases.all_cases(connection, suite.id))
        fresh = []
        for candidate in valid:
            if (key := input_key(candidate.case)) not in seen:
                seen.add(key)
                fresh.append(_row(candidate, plan.brief.gap) | {"input_key": key})
        rows = proposals.insert_proposals(connection, suite.id, fresh[:room])
        proposals.move_matrix_cursor(connection, suite.id, plan.first_cell + plan.allowed)
    return {
        "proposals": [proposal_reply(row) for row in rows],
        "model": batches[0].model,
        "generatedCount": plan.allowed,
        "droppedCount": plan.allowed - len(valid),
        "duplicateCount": len(valid) - len(fresh),
        "overLimitCount": plan.wanted - plan.allowed + len(fresh) - len(rows),
    }


def _row(candidate: Candidate, gap: dict[str, str]) -> JsonObject:
    category, persona = candidate.cell
    return {
        "source": "coverage_gap" if gap else "definition",
        "source_refs": {"category": category, "persona": persona} | mask_json(gap),
        "rationale": candidate.rationale or f"Covers {category} for a {persona}.",
        "graders": candidate.graders,
        "proposed_case": candidate.case,
    }


def _room(connection: Connection, suite_id: str) -> int:
    """Count the proposals that the suite may still take today. Raise LimitReached for none."""
    room = _DAILY_CAP - proposals.count_since(connection, suite_id, time.time() - _SECONDS_A_DAY)
    if room <= 0:
        raise LimitReached(
            f"the suite has had its limit of {_DAILY_CAP} new proposals in the last 24 hours. "
            "Try again once the oldest of them is a day old.",
            "PROPOSAL_LIMIT_REACHED",
        )
    return room


def _refusal(error: EvalgateError) -> Refusal:
    refusal = Invalid if error.exit_code == ExitCode.MISCONFIGURED else ModelFailed
    return refusal(f"no cases were generated: {mask(str(error))}")
