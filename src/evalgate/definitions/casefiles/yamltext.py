"""Writes rows into a YAML file's text, leaving its comments and its other rows as typed."""

import sys
import textwrap
from collections.abc import Mapping

import yaml

from evalgate.definitions.casefiles.yamlfile import NUMBER
from evalgate.schema.jsonvalue import JsonObject


class _Dumper(yaml.SafeDumper):
    # A suite file takes "\b" for a slip in a pattern, so a backspace is written as "\x08".
    ESCAPE_REPLACEMENTS = {  # type: ignore[misc]  # noqa: RUF012
        key: letter for key, letter in yaml.SafeDumper.ESCAPE_REPLACEMENTS.items() if letter != "b"
    }

    def ignore_aliases(self, data: object) -> bool:
        return True


def _text_node(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Represent text, also quoting what PyYAML would not but we read as a number: `1e3`."""
    if NUMBER.fullmatch(text) or not text.replace("\n", "").isprintable():
        style = '"'
    elif "\n" in text:
        # A block that ends in blank lines would take in those that follow it in the file.
        style = "|" if text.strip() and not text.endswith("\n\n") else '"'
    elif text.startswith(tuple("“”„«‘’‚")):
        # Unquoted, text in curly quotes looks like a word processor's doing.
        style = "'"
    else:
        style = None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text_node)


def yaml_with(text: str, replaced: Mapping[int, JsonObject], added: list[JsonObject]) -> str:
    text += "\n" if text and not text.endswith("\n") else ""
    documents = [_cases_in(each) for each in yaml.compose_all(text, Loader=yaml.SafeLoader)]
    if added:
        text = _appended(text, documents, added)
    rows = [row for each in documents for row in _rows_in(each)]
    pieces, done = [], 0
    for index in sorted(replaced):
        start = rows[index].start_mark
        block = dump_yaml(replaced[index], start.column).lstrip(" ")
        pieces += [text[done : start.index], block]
        done = text.index("\n", _end_of(rows[index]) - 1) + 1
    return "".join([*pieces, text[done:]])


def _appended(text: str, documents: list[yaml.Node], added: list[JsonObject]) -> str:
    if not documents:
        return text + dump_yaml(added, 0)
    last = documents[-1]
    end = last.end_mark.index
    if not _rows_in(last):
        line_end = text.index("\n", end) + 1
        head = text[: last.start_mark.index].rstrip(" ") + text[end:line_end]
        return head + dump_yaml(added, 0) + text[line_end:]
    if isinstance(last, yaml.SequenceNode) and not last.flow_style:
        end -= last.end_mark.column
        # The list's own mark is that of its anchor, if it has one; a dash is always in place.
        dash = text.rindex("-", 0, last.value[-1].start_mark.index)
        return text[:end] + dump_yaml(added, dash - text.rfind("\n", 0, dash) - 1) + text[end:]
    return f"{text}---\n{dump_yaml(added, 0)}"


def _cases_in(document: yaml.Node) -> yaml.Node:
    fields = document.value if isinstance(document, yaml.MappingNode) else ()
    return next((value for key, value in fields if key.value == "cases"), document)


def _rows_in(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        return list(node.value)
    return [node] if isinstance(node, yaml.MappingNode) else []


def _end_of(node: yaml.Node) -> int:
    """Find where a node's last value ends: its own mark lies past any comments that follow."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)


def dump_yaml(value: object, indent: int = 0) -> str:
    text = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=sys.maxsize)
    return textwrap.indent(text, " " * indent, lambda line: line != "\n")
