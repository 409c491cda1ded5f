"""`define_flow`, and the same flow read from its wire form."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evalgate.definitions.case import Source, caller_source
from evalgate.definitions.fields import Fields, inside, is_list
from evalgate.definitions.steps import read_steps
from evalgate.definitions.suite import Suite, define_eval, forget_definition
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import strict_json
from evalgate.schema.text import shorten
from evalgate.targets.base import TargetName
from evalgate.targets.flows.declared import DeclaredFlow


def define_flow(
    *,
    name: str,
    steps: Sequence[Mapping[str, Any]],
    evals: Sequence[Suite | Mapping[str, Any]] = (),
    **unknown: object,
) -> DeclaredFlow:
    """Validates a flow and returns it. `evals` are suites whose target defaults to this flow."""
    refuse_unknown_keys(unknown, ("name", "steps", "evals"))
    flow = _flow({"name": name, "steps": steps})
    source = caller_source()
    suites: dict[str, Suite] = {}
    with inside("evals", f"flow {shorten(name)!r}"):
        if not is_list(evals):
            raise DefinitionError('evals must be a list, such as [{"cases": [...]}]')
        for index, given in enumerate(evals):
            with inside(f"[{index}]", f"evals[{index}]"):
                suite = _inline_suite(given, flow, source)
                if suites.setdefault(suite.name, suite) is not suite:
                    raise DefinitionError(
                        f"two suites are named {suite.name!r}; give one its own name", path="name"
                    )
    flow.evals = tuple(suites.values())
    return flow


def flow_from_wire(definition: Mapping[str, Any]) -> DeclaredFlow:
    """Its tools and agents are names, to be bound where it runs."""
    return _flow(strict_json(definition, "the flow"))


def _flow(given: object) -> DeclaredFlow:
    fields = Fields(given, "a flow")
    name = fields.text("name", required=True)
    with inside("", f"flow {shorten(name)!r}"):
        labels = fields.labels("description")
        steps = fields.take("steps", is_list, "a list of steps", required=True)
        fields.finish()
        return DeclaredFlow(name, read_steps(steps), labels)


def _inline_suite(given: object, flow: DeclaredFlow, source: Source) -> Suite:
    if isinstance(given, Suite):
        suite, source = given, given.source or source
    elif isinstance(given, Mapping):
        arguments = {re.sub("([A-Z])", r"_\1", str(k)).lower(): v for k, v in given.items()}
        arguments["target"] = arguments.get("target") or flow
        suite = define_eval(**arguments)
    else:
        raise DefinitionError(f"an eval is a dict or a suite, not a {type(given).__name__}")
    forget_definition(suite)
    target = flow if suite.target == TargetName("flow", flow.name) else suite.target
    return dataclasses.replace(suite, target=target, source=source)
