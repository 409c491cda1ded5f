"""The public names. Each is kept working in every later release."""

import importlib
from typing import TYPE_CHECKING, Any

from evalgate.definitions.agent import define_agent
from evalgate.definitions.case import Case
from evalgate.definitions.flow import define_flow
from evalgate.definitions.simulated_user import SimulatedUser, simulated_user
from evalgate.definitions.suite import Suite, define_eval
from evalgate.definitions.thresholds import (
    accuracy,
    f1,
    kappa,
    mean,
    pass_rate,
    percentile,
    precision,
    recall,
)
from evalgate.definitions.turns import Turn
from evalgate.graders.combining import negate, weighted
from evalgate.graders.custom import check
from evalgate.graders.judging.judge import judge, judges
from evalgate.graders.labels import label
from evalgate.graders.metrics import metric
from evalgate.graders.not_imported import not_imported
from evalgate.graders.numbers import numeric
from evalgate.graders.output import (
    contains,
    contains_all,
    contains_any,
    equals,
    latency,
    length,
    matches_expected,
    no_error,
    not_contains,
    not_regex,
    regex,
    starts_with,
)
from evalgate.graders.retrieval import (
    average_precision,
    mrr,
    ndcg_at_k,
    precision_at_k,
    recall_at_k,
)
from evalgate.graders.scores import scored
from evalgate.graders.similarity import similarity
from evalgate.graders.structured import contains_json, json_field, json_schema, valid_json
from evalgate.graders.tool_calls import called_tool, tool_calls
from evalgate.graders.trace import (
    completed,
    cost,
    max_tokens,
    max_tool_calls,
    not_called_tool,
    ran_step,
    step_order,
    tool_order,
    used_no_tools,
)
from evalgate.schema.alternatives import one_of
from evalgate.schema.errors import DefinitionError, EvalgateError, Unavailable
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.refusals import (
    Conflict,
    Forbidden,
    Invalid,
    LimitReached,
    NotFound,
    Refusal,
    Unauthorized,
)
from evalgate.schema.run import Expected, Run
from evalgate.schema.version import __version__
from evalgate.targets.flows.context import FlowContext
from evalgate.targets.flows.flow import flow
from evalgate.targets.model import current_model, current_variant
from evalgate.targets.recording import record_context, record_messages, record_usage
from evalgate.targets.tools.tool import tool

if TYPE_CHECKING:
    from evalgate.definitions.calibration import define_calibration
    from evalgate.definitions.casefiles import load_cases
    from evalgate.definitions.suitefiles import load_suites
    from evalgate.sdk.client import Client
    from evalgate.targets.command import command_target
    from evalgate.targets.http.target import http_target
    from evalgate.targets.tools.mockable import mockable
else:
    # The modules that a run does not import anyway.
    _LAZY = {
        "define_calibration": "definitions.calibration",
        "load_cases": "definitions.casefiles",
        "load_suites": "definitions.suitefiles",
        "Client": "sdk.client",
        "command_target": "targets.command",
        "http_target": "targets.http.target",
        "mockable": "targets.tools.mockable",
    }

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"evalgate.{_LAZY[name]}"), name)


__all__ = [
    "RUN_FINISHED",
    "Case",
    "Client",
    "Conflict",
    "DefinitionError",
    "EvalgateError",
    "Expected",
    "FlowContext",
    "Forbidden",
    "Invalid",
    "LimitReached",
    "NotFound",
    "Refusal",
    "Run",
    "SimulatedUser",
    "Suite",
    "Turn",
    "Unauthorized",
    "Unavailable",
    "__version__",
    "accuracy",
    "average_precision",
    "called_tool",
    "check",
    "command_target",
    "completed",
    "contains",
    "contains_all",
    "contains_any",
    "contains_json",
    "cost",
    "current_model",
    "current_variant",
    "define_agent",
    "define_calibration",
    "define_eval",
    "define_flow",
    "equals",
    "f1",
    "flow",
    "http_target",
    "json_field",
    "json_schema",
    "judge",
    "judges",
    "kappa",
    "label",
    "latency",
    "length",
    "load_cases",
    "load_suites",
    "matches_expected",
    "max_tokens",
    "max_tool_calls",
    "mean",
    "metric",
    "mockable",
    "mrr",
    "ndcg_at_k",
    "negate",
    "no_error",
    "not_called_tool",
    "not_contains",
    "not_imported",
    "not_regex",
    "numeric",
    "one_of",
    "pass_rate",
    "percentile",
    "precision",
    "precision_at_k",
    "ran_step",
    "recall",
    "recall_at_k",
    "record_context",
    "record_messages",
    "record_usage",
    "regex",
    "scored",
    "similarity",
    "simulated_user",
    "starts_with",
    "step_order",
    "tool",
    "tool_calls",
    "tool_order",
    "used_no_tools",
    "valid_json",
    "weighted",
]
