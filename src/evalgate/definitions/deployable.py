"""Finds the flows and agents in the user's code that can be saved."""

from evalgate.definitions.discovery import Workspace
from evalgate.schema.errors import ConfigError
from evalgate.schema.results import TargetType
from evalgate.targets.agents.agent import Agent
from evalgate.targets.base import DefinedTarget, Target
from evalgate.targets.flows.declared import DeclaredFlow, RunAgent
from evalgate.targets.flows.flow import Flow


def deployable_targets(workspace: Workspace, kind: TargetType) -> list[Target]:
    """List the targets of one kind. Flows come after the agents that they run."""
    members = [value for module in workspace.catalog.modules for value in vars(module).values()]
    members += [found.suite.target for found in workspace.suites]
    targets: list[Target] = [m for m in members if issubclass(type(m), DefinedTarget | Flow)]
    flows = [target for target in targets if target.type == "flow"]
    agents = [target for target in targets if target.type == "agent"]
    agents += [agent for flow in flows for agent in held_agents(flow)]
    if kind == "agent":
        return _distinct(agents)
    called = {step.name for flow in flows for step in _agent_steps(flow)}
    return _distinct([agent for agent in agents if agent.name in called] + flows)


def held_agents(target: Target) -> list[Agent]:
    """List the agents that a flow's steps hold as objects. The saved flow has only their names."""
    return list(dict.fromkeys(step.agent for step in _agent_steps(target) if step.agent))


def _agent_steps(target: Target) -> list[RunAgent]:
    steps = target.steps if isinstance(target, DeclaredFlow) else []
    return [step.action for step in steps if isinstance(step.action, RunAgent)]


def _distinct(targets: list[Target]) -> list[Target]:
    by_name: dict[tuple[str, str], Target] = {}
    for target in targets:
        if _content(by_name.setdefault((target.type, target.name), target)) != _content(target):
            raise ConfigError(
                f"two different {target.type}s are named {target.name!r}. Rename one."
            )
    return list(by_name.values())


def _content(target: Target) -> object:
    if not isinstance(target, DefinedTarget):
        return target
    suites = target.evals if isinstance(target, DeclaredFlow) else ()
    return [target.content_hash, *(suite.content_hash for suite in suites)]
