"""The keys of a YAML suite. They are the parameters of the functions that it ends in."""

import inspect
from collections.abc import Callable
from typing import Any, get_args

from evalgate.definitions import thresholds
from evalgate.definitions.agent import define_agent
from evalgate.definitions.calibration import define_calibration
from evalgate.definitions.case import Case
from evalgate.definitions.casefiles import load_cases
from evalgate.definitions.suite import define_eval
from evalgate.schema.thresholds import Measure
from evalgate.targets.command import command_target
from evalgate.targets.http.target import http_target


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    parameters = inspect.signature(function).parameters.values()
    return tuple(each.name for each in parameters if each.kind is not each.VAR_KEYWORD)


SUITE_KEYS = _parameters(define_eval)
CALIBRATION_KEYS = _parameters(define_calibration)
CASE_KEYS = (*_parameters(Case), "message")
CASE_FILE_KEYS = _parameters(load_cases)
# By the kind of target: the keys of its long form.
TARGET_KEYS = {
    "python": (),
    "flow": ("name", "steps"),
    "agent": _parameters(define_agent),
    "http": _parameters(http_target),
    "command": _parameters(command_target),
    "promptfoo": ("name", "prompts", "providers", "folder", "env"),
}
# By the builder's name: its arguments.
THRESHOLD_KEYS = {name: _parameters(getattr(thresholds, name)) for name in get_args(Measure)}
THRESHOLD_MODIFIERS = ("at_least", "at_most", "soft", "severity")
