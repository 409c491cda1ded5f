"""Parses a suite file into values that know their lines, and refuses YAML's silent slips."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evalgate.definitions.casefiles.faults import TOO_LARGE, Fault
from evalgate.definitions.casefiles.formats import refuse_non_data
from evalgate.definitions.casefiles.streams import open_text
from evalgate.definitions.casefiles.yamlfile import Builder, Node, check_yaml_count, yaml_faults
from evalgate.definitions.fields import camel_case
from evalgate.definitions.suitefiles.wording import reworded
from evalgate.graders.base import snake_case
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.limits import MAX_CASE_BYTES, MIB
from evalgate.schema.text import quote, shorten

# From this size on, a file's cases are counted before it is parsed whole.
_LARGE = 8 * MIB
_CURLY = re.compile(r"[“”„«][^“”„«»]*[“”»]|[‘’‚].*[‘’]", re.DOTALL)
_CUT_OFF = re.compile(r" #\d[^\n]{0,40}")
_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")


class SuiteParser(Builder):
    """Also refuses what is valid YAML, and is almost never what its writer meant."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._lines = re.split("[\n\x85\u2028\u2029]", text)
        self._aliased: set[int] = set()

    def is_reused(self, node: Node) -> bool:
        """Whether an alias refers to the node, or to a part of it."""
        return id(node.origin) in self._aliased or any(map(self.is_reused, node.items))

    def alias(self, anchor: str, line: int, depth: int) -> Node:
        node = super().alias(anchor, line, depth)
        self._aliased.add(id(node.origin))
        return node

    def check_key(self, event: Any) -> None:
        super().check_key(event)
        if event.style:
            return
        self._refuse_curly_quotes(event)
        if self._after(event).lstrip()[:1] in (",", "}"):
            raise Fault(
                event.start_mark.line + 1,
                f"{quote(event.value, 60)} has no value. Inside {{...}}, put text that holds a "
                "comma in quotes, and a space after each colon.",
            )

    def scalar(self, event: Any, line: int) -> Any:
        value = super().scalar(event, line)
        if event.style == '"' and "\b" in event.value and "\\b" in self._source(event):
            raise Fault(
                line,
                "in double quotes, \\b is a backspace. Put a pattern in single quotes, where a "
                "backslash is itself.",
            )
        if not event.style and isinstance(value, str):
            self._refuse_curly_quotes(event)
            if cut := _CUT_OFF.match(self._after(event)):
                raise Fault(
                    event.end_mark.line + 1,
                    f"{quote(cut[0].strip())} would be read as a comment. Put the whole text in "
                    "quotes, or a space after the # of a comment.",
                )
        return value

    def _refuse_curly_quotes(self, event: Any) -> None:
        if _CURLY.fullmatch(event.value):
            raise Fault(
                event.start_mark.line + 1,
                f"{shorten(event.value, 60)} is in curly quotes, which YAML takes as part of the "
                "text. Type straight quotes in their place, or around them if they belong to it.",
            )

    def _after(self, event: Any) -> str:
        mark = event.end_mark
        line = self._lines[mark.line] if mark.line < len(self._lines) else ""
        return line[mark.column : mark.column + 80]

    def _source(self, event: Any) -> str:
        start, end = event.start_mark, event.end_mark
        lines = self._lines[start.line : end.line + 1]
        lines[-1] = lines[-1][: end.column]
        return "\n".join(lines)[start.column :].replace("\\\\", "")


def read_documents(file: Path) -> tuple[list[Node], SuiteParser]:
    """Parse a file's documents, or raise `Fault`."""
    try:
        with open_text(file, packed=False) as stream:
            refuse_non_data(stream, "the suite is")
            if file.stat().st_size > _LARGE:
                check_yaml_count(stream)
                stream.seek(0)
            text = stream.read()
    except OSError as error:
        raise Fault(None, f"cannot be read: {error.strerror}") from None
    with yaml_faults(text):
        parser = SuiteParser(text)
        return parser.documents(), parser


def children(node: Node) -> dict[str, Node]:
    """An object's values by key. Anything else has none."""
    return dict(zip(node.value, node.items, strict=True)) if isinstance(node.value, dict) else {}


def listed(node: Node | None) -> list[Node]:
    """A list's items. A single value stands for a list of one."""
    if node is None or node.value is None:
        return []
    return list(node.items) if isinstance(node.value, list) else [node]


def fields(node: Node, allowed: Collection[str], hint: str = "") -> dict[str, Node]:
    """An object's values by their keys in snake_case. Other keys than `allowed` are refused."""
    found: dict[str, Node] = {}
    for key, child in children(node).items():
        name = snake_case(key) if key[:1].islower() else key
        if name not in allowed:
            nearest = suggestion(key.lower(), allowed)
            raise Fault(child.key_line, f"unknown key {shorten(key)!r}. {nearest}{hint}")
        if found.setdefault(name, child) is not child:
            raise Fault(child.key_line, f"{name!r} is given twice, in two spellings. Remove one.")
    return found


def require_small(node: Node) -> None:
    if node.size > MAX_CASE_BYTES:
        raise Fault(node.line, TOO_LARGE)


def find(node: Node, path: str) -> Node:
    """Follow an error's path as far as the file has it. The wire form has levels that it lacks."""
    for index, key in _STEP.findall(path):
        if index:
            is_there = isinstance(node.value, list) and int(index) < len(node.items)
            node = node.items[int(index)] if is_there else node
            continue
        own = children(node)
        # In a short form, the arguments are one level down.
        deeper = [each for child in own.values() for each in children(child).items()]
        named = (c for k, c in (*own.items(), *deeper) if camel_case(k) == camel_case(key))
        node = next(named, node)
    return node


def fault_at(node: Node, message: str) -> Fault:
    return Fault(node.key_line or node.line, reworded(message, node))


@contextmanager
def at(node: Node) -> Iterator[None]:
    """Give a definition's error the line of the value, within `node`, that it is about."""
    try:
        yield
    except DefinitionError as error:
        raise fault_at(find(node, error.path), str(error)) from None
