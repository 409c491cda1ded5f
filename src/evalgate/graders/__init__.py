"""What is said of a run. Each class is its own builder."""

from evalgate.graders.custom import check
from evalgate.graders.judging.judge import judge, judges
from evalgate.graders.output import (
    contains,
    latency,
    length,
    matches_expected,
    no_error,
    not_contains,
    numeric,
    regex,
)
from evalgate.graders.scores import scored
from evalgate.graders.structured import json_field, json_schema, valid_json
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

__all__ = [
    "called_tool",
    "check",
    "completed",
    "contains",
    "cost",
    "json_field",
    "json_schema",
    "judge",
    "judges",
    "latency",
    "length",
    "matches_expected",
    "max_tokens",
    "max_tool_calls",
    "no_error",
    "not_called_tool",
    "not_contains",
    "numeric",
    "ran_step",
    "regex",
    "scored",
    "step_order",
    "tool_calls",
    "tool_order",
    "used_no_tools",
    "valid_json",
]
