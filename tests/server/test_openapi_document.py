"""The OpenAPI document, and the handlers' types from which it is built."""

import functools
import inspect
from collections import defaultdict
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import pytest
from jsonschema import Draft202012Validator
from support import replies

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.server.openapi import document
from evalgate.service import dispatch
from evalgate.service.dispatch import reply_type, request_model
from evalgate.service.operations import OPERATIONS

# Generated clients name their classes and methods after these.
RELEASED = {
    "archive": "list_archived restore_cases",
    "cancelling": "cancel_run",
    "capture": "capture_case preview_capture",
    "case_grid": "get_case_grid",
    "cases": "add_cases delete_case get_case list_cases update_case",
    "converge": "ensure_suite",
    "coverage": "get_coverage",
    "criteria": "decompose_criteria",
    "datasets": "add_dataset_item add_dataset_items create_dataset get_dataset"
    " list_dataset_items list_datasets",
    "drift": "get_drift",
    "eval_sets": "compare_eval_sets get_eval_set list_eval_runs run_dataset_eval",
    "export": "export_cases",
    "external_runs": "add_results finish_run start_run",
    "flow_runs": "get_flow_run get_journal list_runs list_steps",
    "forking": "fork_run",
    "generating": "generate_cases",
    "proposals": "accept_proposal get_proposal list_proposals reject_proposal",
    "run_cases": "get_run_case list_run_cases",
    "run_changes": "compare_suite_runs",
    "run_comparison": "compare_runs",
    "run_history": "get_case_results get_run history",
    "run_results": "get_results list_batches",
    "run_scores": "list_scores score_run",
    "running": "run_eval run_suite",
    "scores": "get_scores review_score",
    "suites": "create_suite delete_suite get_suite get_suite_summary"
    " list_suites pull_suite update_suite",
    "targets": "ensure_agent ensure_flow list_targets pull_agent pull_flow",
    "trends": "get_trend list_trends",
    "triggering": "send_event trigger_workflow",
}


def described(name):
    operation = OPERATIONS[name]
    return document()["paths"][operation.path][operation.method.lower()]


def reply_schema(name):
    response = described(name)["responses"][str(OPERATIONS[name].status)]
    return response["content"]["application/json"]["schema"]


@pytest.mark.slow
def test_released_operations_keep_their_ids_and_tags():
    by_tag = defaultdict(set)
    for name in OPERATIONS:
        [tag] = described(name)["tags"]
        by_tag[tag].add(described(name)["operationId"])
    assert {tag: set(names.split()) - by_tag[tag] for tag, names in RELEASED.items()} == {
        tag: set() for tag in RELEASED
    }


def test_the_client_expects_an_array_where_the_handler_returns_one():
    arrays = {name for name, operation in OPERATIONS.items() if operation.array}
    assert arrays == {
        name
        for name, operation in OPERATIONS.items()
        if operation.page_key or get_origin(reply_type(name)) is list
    }


@pytest.mark.slow
def test_every_schema_is_valid():
    for schema in document()["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)


def is_untyped(hint):
    if get_origin(hint) in (list, Annotated, Union, UnionType):
        return any(map(is_untyped, get_args(hint)))
    return hint in (Any, object, dict, list) or get_origin(hint) is dict


def test_no_handler_takes_or_returns_untyped_json():
    assert all(map(is_untyped, (Json, JsonObject, list[JsonObject], JsonObject | None)))
    untyped = [n for n in OPERATIONS if is_untyped(request_model(n)) or is_untyped(reply_type(n))]
    assert untyped == []


def test_replies_are_described_field_by_field():
    schemas = document()["components"]["schemas"]

    def fields(schema):
        return schemas[schema["$ref"].rpartition("/")[2]]["properties"]

    assert "suites" in fields(reply_schema("list_suites"))
    # A page is sent as its array alone.
    assert "workflowName" in fields(reply_schema("list_runs")["items"])


def test_no_two_types_share_a_name():
    """Pydantic would name both after their modules, and generated clients with it."""
    assert [name for name in document()["components"]["schemas"] if "__" in name] == []


def test_the_tests_refuse_a_reply_that_does_not_fit_its_type(backend, monkeypatch):
    real = inspect.unwrap(dispatch.handler_of("list_suites"))
    assert backend.list_suites()["suites"] == []

    @functools.wraps(real)
    def with_an_undeclared_key(*arguments):
        return real(*arguments) | {"undeclared": 1}

    monkeypatch.setattr(f"{real.__module__}.list_suites", with_an_undeclared_key)
    with pytest.raises(AssertionError, match=replies.MISMATCH):
        backend.list_suites()
