"""Reads YAML from the parser's events: scalars mean what they mean in JSON, and nothing runs.

PyYAML's own composer recurses without a limit (in C, until the process dies) and does not count
what aliases expand to.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TextIO

import yaml

from evalgate.definitions.casefiles.faults import (
    NOT_A_LIST,
    ODD_SPACE,
    TOO_DEEP,
    TOO_LARGE,
    TOO_MANY,
    Fault,
    check_wrapper,
    finite_float,
    look_alike,
    not_finite,
    repeated_key,
)
from evalgate.definitions.casefiles.shapes import in_dataset
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_CASES, MAX_DEPTH, MIB
from evalgate.schema.text import shorten

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
# As indentation, after a list's dash or after a key's colon.
_ODD_LAYOUT = re.compile(rf"[ -]*+(?:[\w-]++:)?({ODD_SPACE})")
_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_CORE}str")
_VALUE_TAGS = tuple(_CORE + kind for kind in ("int", "float", "bool", "null"))
_TAGS = {None, *_TEXT_TAGS, *_VALUE_TAGS, f"{_CORE}seq", f"{_CORE}map"}
# The list of cases, and an object around it, are not part of any case.
_WRAPPERS = 2
# All of a file's aliases together may stand for this much, plus this many times its length.
_ALIAS_BYTES = 64 * MIB
_ALIAS_RATIO = 100


class Node(NamedTuple):
    """A parsed value and its line. `size` and `height` count aliases as expanded."""

    value: Json
    line: int
    size: int
    height: int = 0
    items: Sequence["Node"] = ()
    # The line of its key, if it is a value of an object.
    key_line: int | None = None
    # The event of an anchored value, or of a number or a boolean, whose text it has as typed.
    origin: Any = None


def yaml_rows(text: str) -> Iterator[tuple[int, Json]]:
    with yaml_faults(text):
        rows = Builder(text).rows()
    for row in rows:
        if row.size > MAX_CASE_BYTES:
            raise Fault(row.line, TOO_LARGE)
    return ((row.line, row.value) for row in rows)


@contextmanager
def yaml_faults(text: str) -> Iterator[None]:
    """Turn the parser's errors into faults."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        # The parser reads ahead, so its own limit on depth can be met before ours.
        if mark and "nesting depth" in str(error.problem):
            raise Fault(mark.line + 1, TOO_DEEP) from None
        if mark:
            _refuse_odd_layout(text, start.line if start else 0, mark.line)
        context = f" ({error.context} from line {start.line + 1})" if start else ""
        remedy = "Indent with spaces, and quote text that holds ': ' or starts with a symbol."
        if "escape" in str(error.problem):
            remedy = "Put text with backslashes, such as a pattern, in single quotes."
        elif "expected ':'" in str(error.problem):
            remedy = f"Put a colon and a space after each key. {remedy}"
        raise Fault(
            mark.line + 1 if mark else None, f"not valid YAML: {error.problem}{context}. {remedy}"
        ) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character) if isinstance(error.character, int) else error.character
        raise Fault(
            text.count("\n", 0, max(text.find(character), 0)) + 1,
            f"YAML cannot hold the character {character!r}. Escape it, inside double quotes.",
        ) from None


def check_yaml_count(stream: TextIO) -> None:
    """Refuse too many cases without holding the file. Other faults are left for later."""
    # The items so far in each open collection, starting with the file's documents.
    counts: list[int | None] = [0]
    with suppress(yaml.YAMLError):
        for event in yaml.parse(stream, Loader=_LOADER):
            if isinstance(event, yaml.CollectionEndEvent):
                counts.pop()
            elif isinstance(event, yaml.CollectionStartEvent):
                if counts[-1] == MAX_CASES:
                    raise Fault(event.start_mark.line + 1 if event.start_mark else None, TOO_MANY)
                if len(counts) > MAX_DEPTH + _WRAPPERS:
                    return
                if counts[-1] is not None:
                    counts[-1] += 1
                counted = isinstance(event, yaml.SequenceStartEvent) and len(counts) <= _WRAPPERS
                counts.append(0 if counted else None)


def _refuse_odd_layout(text: str, first: int, last: int) -> None:
    """Report a non-ASCII space used as layout, which the parser fails on some lines later."""
    lines = text.split("\n", last + 1)[: last + 1]
    for number in reversed(range(first, len(lines))):
        if found := _ODD_LAYOUT.match(lines[number]):
            raise Fault(number + 1, f"not valid YAML: {look_alike(found[1])}") from None


class Builder:
    """Builds nodes from the parser's events."""

    def __init__(self, text: str) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self.anchors: dict[str, Node] = {}
        self.alias_room = _ALIAS_BYTES + _ALIAS_RATIO * len(text)

    def documents(self) -> list[Node]:
        documents: list[Node] = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                document = self.node(next(self.events), 0)
                if document.value is not None:
                    documents.append(document)
                if len(documents) > MAX_CASES:
                    raise Fault(document.line, TOO_MANY)
        return documents

    def rows(self) -> list[Node]:
        documents = self.documents()
        return [row for each in documents for row in self.rows_in(each, len(documents) == 1)]

    def rows_in(self, document: Node, alone: bool) -> Sequence[Node]:
        wrapper = document.value if isinstance(document.value, dict) else {}
        if isinstance(document.value, dict):
            if not alone and "cases" not in document.value:
                return [document]
            fields = dict(zip(document.value, document.items, strict=False))
            # A key that holds an anchor is there to be used by the cases.
            anchored = {id(node.origin) for node in self.anchors.values()}
            check_wrapper(
                (
                    k
                    for k, node in fields.items()
                    if k == "cases" or id(node.origin) not in anchored
                ),
                document.line,
            )
            document = fields["cases"]
        if document.value is not None and not isinstance(document.value, list):
            raise Fault(document.line, NOT_A_LIST)
        if not wrapper:
            return document.items
        return [row._replace(value=in_dataset(row.value, wrapper)) for row in document.items]

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), line, depth)
        if event.tag not in _TAGS:
            tag = shorten(event.tag.replace(_CORE, "!!"), 60)
            raise Fault(line, f"the tag {tag} is not supported. Remove it, or quote the text.")
        if isinstance(event, yaml.ScalarEvent):
            node = Node(self.scalar(event, line), line, len(event.value) or 1)
        elif depth >= MAX_DEPTH + _WRAPPERS:
            raise Fault(line, TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self.sequence(line, depth)
        else:
            node = self.mapping(line, depth)
        if event.anchor or type(node.value) in (int, float, bool):
            node = node._replace(origin=event)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def scalar(self, event: Any, line: int) -> Json:
        return _scalar(event, line)

    def check_key(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if not isinstance(event, yaml.ScalarEvent):
            raise Fault(line, "a key must be text. Quote a value that starts with '{'.")
        if not event.style and re.match(ODD_SPACE, event.value):
            raise Fault(line, look_alike(event.value[0]))

    def alias(self, anchor: str, line: int, depth: int) -> Node:
        node = self.anchors.get(anchor)
        if node is None:
            raise Fault(
                line,
                f"the alias *{shorten(anchor, 60)} has no anchor above it, or is inside its own. "
                "If it is text, quote it.",
            )
        if depth + node.height > MAX_DEPTH + _WRAPPERS:
            raise Fault(line, f"{TOO_DEEP} once aliases are expanded")
        if node.size > MAX_CASE_BYTES:
            raise Fault(line, f"{TOO_LARGE} once aliases are expanded")
        self.alias_room -= node.size
        if self.alias_room < 0:
            raise Fault(
                line,
                f"aliases expand past the limit of {_ALIAS_BYTES // MIB} MiB plus {_ALIAS_RATIO} "
                "times the file's size. Give large shared values to the target in code.",
            )
        return node._replace(line=line)

    def sequence(self, line: int, depth: int) -> Node:
        items: list[Node] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            if depth < _WRAPPERS and len(items) == MAX_CASES:
                raise Fault(event.start_mark.line + 1, TOO_MANY)
            items.append(self.node(event, depth + 1))
        return _collection([item.value for item in items], line, items, 0)

    def mapping(self, line: int, depth: int) -> Node:
        fields: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key_line = event.start_mark.line + 1
            self.check_key(event)
            if event.value in fields:
                raise Fault(key_line, repeated_key(event.value))
            node = self.node(next(self.events), depth + 1)
            if event.value != "<<" or event.style:
                fields[event.value] = node._replace(key_line=key_line)
                continue
            for source in node.items if isinstance(node.value, list) else [node]:
                if not isinstance(source.value, dict):
                    raise Fault(key_line, "<< merges objects, as in <<: *defaults")
                for key, item in zip(source.value, source.items, strict=True):
                    merged.setdefault(key, item)
        fields = merged | fields
        value: JsonObject = {key: node.value for key, node in fields.items()}
        return _collection(value, line, list(fields.values()), sum(map(len, fields)))


def _collection(value: Json, line: int, items: list[Node], key_size: int) -> Node:
    size = 2 + key_size + len(items) + sum(item.size for item in items)
    return Node(value, line, size, 1 + max((item.height for item in items), default=0), items)


def _scalar(event: Any, line: int) -> Json:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.style and event.tag not in _VALUE_TAGS):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if number := NUMBER.fullmatch(text):
        try:
            return finite_float(text) if number.lastindex else int(text)
        except ValueError:
            raise Fault(line, not_finite(text)) from None
    if event.tag in _VALUE_TAGS:
        raise Fault(line, f"{shorten(text, 40)!r} does not fit its tag. Write it as JSON would.")
    return text
