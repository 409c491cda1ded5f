"""Adds to a run's reply what surrounds it: its scorers, its webhooks and its dataset."""

from contextlib import suppress

from sqlalchemy import Connection

from evalgate.schema.errors import DefinitionError
from evalgate.schema.secrets import MARKER
from evalgate.service.context import Service
from evalgate.service.runs.events import deployed_scorers, unstarted_scorers
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.vendors.duraton import (
    DatasetPlace,
    RunReply,
    ScorerState,
    UndeliveredWebhook,
    run_reply,
)
from evalgate.store import datasets, events
from evalgate.store.datasets import EvalSet
from evalgate.store.events import Delivery
from evalgate.store.run_search import ListedRun
from evalgate.store.runs import QUEUED
from evalgate.targets.http.address import shown_url


def whole_reply(service: Service, connection: Connection, run: ListedRun) -> RunReply:
    reply = run_reply(run)
    reply["scorers"] = _scorers(service, connection, run)
    reply["undeliveredWebhooks"] = [*map(_webhook, events.webhooks_of(connection, run.id))]
    set_id = run.eval_set_id
    eval_set = datasets.eval_set_by_id(connection, run.account, set_id) if set_id else None
    if eval_set and run.item_id:
        reply["dataset"] = _place(connection, run.account, eval_set, run.item_id)
    return reply


def count_awaiting_scores(service: Service, connection: Connection, set_id: str) -> int:
    """Count an eval set's finished runs that a deferred scorer has yet to score."""
    count = events.count_scored(connection, set_id, "pending")
    if deployed := deployed_scorers(service, connection):
        unheard = events.unannounced_runs(connection, set_id, min(deployed.values()))
        count += sum(bool(unstarted_scorers(run, deployed)) for run in unheard)
    return count


def _scorers(service: Service, connection: Connection, run: ListedRun) -> list[ScorerState]:
    """Give the state of each deferred scorer. A trace that has grown is scored again."""
    states = {
        (each.app, each.target_name): ScorerState(
            workflow=each.target_name,
            runId=each.id,
            status=each.status,
            error=each.result.error or each.result.undecided,
        )
        for each in events.scorer_runs(connection, run.id)
    }
    for flow in unstarted_scorers(run, deployed_scorers(service, connection)):
        states[flow.app, flow.name] = ScorerState(
            workflow=flow.name, runId=None, status=QUEUED, error=None
        )
    return list(states.values())


def _webhook(delivery: Delivery) -> UndeliveredWebhook:
    url = MARKER
    # Masking can leave an address that is no URL.
    with suppress(DefinitionError):
        url = shown_url(delivery.destination)
    return {
        "id": delivery.id,
        "url": url,
        "rounds": delivery.attempts,
        "problem": delivery.problem,
        "nextTryAt": None if delivery.due_at is None else timestamp(delivery.due_at),
    }


def _place(connection: Connection, account: str, eval_set: EvalSet, item_id: str) -> DatasetPlace:
    dataset = datasets.dataset_by_id(connection, account, eval_set.dataset_id)
    assert dataset is not None
    sets = [each.id for each in datasets.eval_sets_of(connection, dataset.id)]
    at = sets.index(eval_set.id)

    def counterpart(index: int) -> str | None:
        is_set = 0 <= index < len(sets)
        return datasets.run_of_item(connection, sets[index], item_id) if is_set else None

    return {
        "id": dataset.id,
        "name": dataset.name,
        "setLabel": eval_set.label,
        "itemPosition": datasets.items_by_id(connection, [item_id])[item_id].position,
        "previousRunId": counterpart(at + 1),
        "nextRunId": counterpart(at - 1),
    }
