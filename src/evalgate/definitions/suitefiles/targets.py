"""Builds the target of a YAML suite."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from evalgate.definitions.agent import define_agent
from evalgate.definitions.casefiles.faults import Fault
from evalgate.definitions.casefiles.yamlfile import Node
from evalgate.definitions.flow import define_flow
from evalgate.definitions.suitefiles.document import at, children, fault_at, fields
from evalgate.definitions.suitefiles.keys import TARGET_KEYS
from evalgate.definitions.suitefiles.references import References
from evalgate.definitions.suitefiles.unset import UnsetTarget, UnsetVariable
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, strings_in
from evalgate.schema.text import quote
from evalgate.targets.base import Target
from evalgate.targets.command import command_target
from evalgate.targets.http.target import http_target

_KINDS = (
    'one of {python: "module:function"}, {flow: NAME}, {agent: NAME}, {http: URL} and '
    "{command: [PROGRAM, ...]}"
)
_REQUIRED = {
    "flow": "steps",
    "agent": "model",
    "http": "url",
    "command": "argv",
    "promptfoo": "prompts",
}
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_TOOL_KEYS = ("tools", "tool", "toolId", "tool_id", "toolName", "tool_name")


def read_target(node: Node, name: str, references: References) -> Any:
    """Give what `define_eval` takes as its target. `name` is for a definition that has none."""
    own = children(node)
    kind = next((key for key in own if key in TARGET_KEYS), None)
    for key in own.keys() - {kind}:
        if key in TARGET_KEYS.get(kind or "", ()):
            raise fault_at(own[key], f"{key!r} is beside {kind!r}. Indent it under {kind!r}.")
    if len(fields(node, TARGET_KEYS)) != 1 or kind is None:
        raise fault_at(node, f"target must be {_KINDS}; got {quote(node.value, 80)}")
    given = own[kind]
    with at(given):
        if kind == "python":
            return _callable(references.load(given.value), given.value)
        if kind in ("flow", "agent") and isinstance(given.value, str):
            return _named(kind, given.value)
        target = _defined(kind, given, name, references)
    references.keep("target", target)
    return target


def _callable(value: object, reference: str) -> object:
    if not (callable(value) or isinstance(value, Target)):
        raise DefinitionError(
            f"{reference} is a {type(value).__name__}, and not a function, a flow or an agent"
        )
    return value


def _named(kind: str, name: str) -> dict[str, str]:
    if not name.strip():
        raise DefinitionError(f"the {kind}'s name is empty")
    return {kind: name}


def _defined(kind: str, node: Node, name: str, references: References) -> Target:
    required = _REQUIRED[kind]
    given = fields(node, TARGET_KEYS[kind]) if isinstance(node.value, dict) else {required: node}
    arguments = {key: each.value for key, each in given.items() if each.value is not None}
    if required not in arguments:
        raise DefinitionError(f"{kind} needs the key {required!r}")
    arguments.setdefault("name", name)
    if kind == "promptfoo":
        from evalgate.definitions.promptfoo.target import promptfoo_target

        return promptfoo_target(arguments, Path(str(references.module.__file__)).parent)
    if kind == "agent":
        return define_agent(**_with_tools(arguments, references))
    if kind == "flow":
        arguments["steps"] = _with_tools(arguments["steps"], references)
        return define_flow(**arguments)
    if kind == "command":
        with at(given["argv"]):
            arguments["argv"] = _argv(given["argv"])
        return command_target(**arguments)
    unset = None
    for key in [key for key in arguments if key in ("url", "headers", "body")]:
        with at(given[key]):
            try:
                arguments[key] = _request_part(key, given[key], references)
            except UnsetVariable as variable:
                place = f"{Path(str(references.module.__file__)).name}:{given[key].key_line}"
                unset = unset or UnsetTarget(str(arguments["name"]), str(variable), place)
    return unset or http_target(**arguments)


def _with_tools(given: Any, references: References) -> Any:
    """Import the tools of an agent, or of a flow's steps, that are named as Python."""

    def tool(name: Any) -> Any:
        if isinstance(name, list):
            return [*map(tool, name)]
        is_python = isinstance(name, str) and ":" in name and not name.startswith("tool:")
        return references.load(name) if is_python else name

    if isinstance(given, list):
        return [_with_tools(step, references) for step in given]
    if not isinstance(given, dict):
        return given
    loaded = given | {key: tool(given[key]) for key in _TOOL_KEYS if key in given}
    if "config" in given:
        loaded["config"] = _with_tools(given["config"], references)
    return loaded


def _argv(node: Node) -> Json:
    if not isinstance(node.value, str):
        is_list = isinstance(node.value, list)
        return [*map(_as_typed, node.items)] if is_list else node.value
    lexer = shlex.shlex(node.value, posix=False, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        argv, words = shlex.split(node.value), list(lexer)
    except ValueError:
        raise DefinitionError("the command has an unclosed quote") from None
    if any(re.match(r"[|&;<>]|[^'\"]*\$", word) for word in words):
        raise DefinitionError(
            'no shell reads the command. For pipes or variables, write [sh, -c, "..."].'
        )
    return argv


def _as_typed(node: Node) -> Json:
    """Keep `1.10` and `true` as the text that they are in an argument or a header."""
    return node.origin.value if isinstance(node.value, int | float) else node.value


def _request_part(key: str, node: Node, references: References) -> Any:
    value = node.value
    if key == "body" and isinstance(value, str):
        if not re.fullmatch(r"[^\s{}]+:[\w.]+", value):
            raise DefinitionError(
                'body is an object, as in {question: "{{message}}"}, or names Python, as in '
                '"module:function"'
            )
        return references.load(value)
    if key == "headers" and isinstance(value, dict):
        value = {header: _as_typed(each) for header, each in children(node).items()}
    if key != "body" and any(re.search(r"\{\{|^(\w+ )?\$[A-Z_]+$", t) for t in strings_in(value)):
        raise Fault(
            node.key_line,
            f"in {key}, an environment variable is written ${{NAME}}. A case's {{{{variables}}}} "
            "are filled only in body.",
        )
    return _expanded(value)


def _expanded(value: Json) -> Json:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment."""
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_expanded, value)]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    escaped, name, default = found.groups()
    if escaped:
        return found[0][1:]
    if value := os.environ.get(name):
        return value
    if default is None:
        raise UnsetVariable(name)
    return default
