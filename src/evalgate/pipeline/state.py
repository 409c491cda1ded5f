"""Finds the state that a target may change, and what a check reads besides its run."""

import dis
import enum
import functools
import gc
import logging
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sized
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from evalgate.llm.observing.recognising import SDKS
from evalgate.schema.errors import ConfigError
from evalgate.targets.base import Runtime, Target
from evalgate.tracing.background.reach import Reach, is_apps

# Names by which code gets at files, the environment, other programs and the network.
_OUTSIDE_NAMES = frozenset({
    "open", "read_text", "read_bytes", "exists", "is_file", "isfile", "is_dir", "isdir", "listdir",
    "scandir", "iterdir", "glob", "rglob", "walk", "stat", "getsize", "environ", "getenv",
    "urlopen", "read_csv", "read_sql", "read_parquet", "read_json", "read_excel", "execute",
    "connect"
})  # fmt: skip
_OUTSIDE_PACKAGES = frozenset({
    "sqlite3", "dbm", "shelve", "subprocess", "socket", "http", "httpx", "requests", "aiohttp",
    "urllib3", "psycopg", "psycopg2", "asyncpg", "pymysql", "sqlalchemy", "django", "duckdb",
    "redis", "pymongo", "boto3", "botocore"
})  # fmt: skip
_UNCHANGING = (str, bytes, int, float, tuple, frozenset, range, type, ModuleType, re.Pattern)
_WRITES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
_COLLECTIONS = (dict, list, set)
# The instructions and the names by which code changes one of those.
_CHANGING_STEPS = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_IN_PLACE = frozenset({"+=", "-=", "*=", "|=", "&=", "^="})
_CHANGING_NAMES = frozenset({
    "append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse", "update",
    "setdefault", "add", "discard", "difference_update", "intersection_update",
    "symmetric_difference_update", "shuffle", "insort", "heappush", "heappop", "setitem",
    "delitem", "patch", "getattr", "__setitem__", "__delitem__"
})  # fmt: skip


def code_of(target: Target, runtime: Runtime) -> list[object]:
    """List the user's functions that a target may call: its own, its steps' and its tools'."""
    found: list[object] = []
    waiting: list[object] = [target]
    seen = set()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        kind = type(value)
        if kind in (*_COLLECTIONS, tuple) or str(kind.__module__).startswith("evalgate."):
            waiting += gc.get_referents(value)
        elif callable(value) and not isinstance(value, type):
            found.append(value)
    for name in target.tool_names(runtime):
        with suppress(ConfigError):  # Two of one name, of which the target may hold either.
            found.append(runtime.resolver.find_tool(name))
    return found


class Footprint(Reach):
    """The objects that some code can get at, and the names that it assigns to."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.objects: dict[int, object] = {}
        self.assigned: set[str] = set()
        # The last part of each short text, as `patch("shop.stock")` names what it replaces.
        self.quoted: set[str] = set()
        # The app's own functions, and the arguments that are bound to any.
        self.functions: list[FunctionType] = []
        self.partials: list[functools.partial[Any]] = []
        self._is_read: set[tuple[int, int]] = set()
        self.has_code = self.changes_collections = False
        self._named: list[tuple[str, object]] = []
        super().__init__(roots)

    def variables(self) -> Iterator[tuple[str, object]]:
        """Yield the app's globals, attributes and enclosed variables that the code mentions."""
        yield from self._named
        for namespace in self._namespaces:
            yield from ((name, namespace[name]) for name in self.names if name in namespace)

    def _visit(self, found: Any) -> None:
        self.objects[id(found)] = found
        if type(found) is FunctionType and is_apps(found.__globals__):
            self.functions.append(found)
            for name, cell in zip(found.__code__.co_freevars, found.__closure__ or (), strict=True):
                with suppress(ValueError):  # It has no value yet.
                    self._named.append((name, cell.cell_contents))
            defaults = (*(found.__defaults__ or ()), *(found.__kwdefaults__ or {}).values())
            self._named += [("a default argument", each) for each in defaults if each is not None]
        elif type(found) is functools.partial:
            self.partials.append(found)
            self._named += [("an argument", v) for v in (*found.args, *found.keywords.values())]
        super()._visit(found)

    def _read(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if (key := (id(code), id(namespace))) in self._is_read:
            return
        self._is_read.add(key)
        super()._read(code, namespace)
        self.has_code = True
        for each in with_inner(code):
            self._named += [(name, namespace[name]) for name in each.co_names if name in namespace]
            assigned, changes_collections = writes_of(each)
            self.assigned |= assigned
            self.changes_collections |= changes_collections
            texts = (text for text in each.co_consts if isinstance(text, str))
            self.quoted.update(text.rpartition(".")[2] for text in texts)


@functools.lru_cache(maxsize=4096)
def writes_of(code: CodeType) -> tuple[frozenset[str], bool]:
    """List the names that a function assigns to, and say whether it may change a collection."""
    assigned, changes_collections = set(), not _CHANGING_NAMES.isdisjoint(code.co_names)
    for step in dis.get_instructions(code):
        is_local = step.opname == "STORE_DEREF" and step.argval not in code.co_freevars
        if step.opname in _WRITES and not is_local:
            assigned.add(step.argval)
        in_place = step.opname == "BINARY_OP" and step.argrepr in _IN_PLACE
        changes_collections |= in_place or step.opname in _CHANGING_STEPS
    return frozenset(assigned), changes_collections


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


class SharedState:
    """Tells whether a function may read what a target or its fixtures leave behind."""

    def __init__(self, own: Footprint, fixtures: Iterable[object]) -> None:
        around = Footprint(fixtures)
        self._objects = own.objects | around.objects
        self._assigned = own.assigned | around.assigned
        self._changes_collections = own.changes_collections or around.changes_collections
        if not around.names.isdisjoint({"patch", "setattr"}):
            self._assigned |= around.quoted

    def read_by(self, fn: Callable[..., Any]) -> str | None:
        """Name one such thing that the function reads, if there is any."""
        return self.read_in(Footprint([fn]))

    def read_in(self, reach: Footprint, data: Container[int] = ()) -> str | None:
        """Do the same for any code. `data` identifies collections that just happen to be empty."""
        for name, value in sorted(reach.variables(), key=lambda variable: variable[0]):
            if name in self._assigned or self._may_change(value, id(value) in data):
                return name
        # Reading the run itself takes none of these.
        return min(reach.names & (_OUTSIDE_NAMES | _OUTSIDE_PACKAGES), default=None)

    def _may_change(self, value: object, is_data: bool) -> bool:
        kind = type(value)
        owner = value.__name__ if isinstance(value, ModuleType) else str(kind.__module__)
        if owner.partition(".")[0] in _OUTSIDE_PACKAGES or owner == "unittest.mock":
            return True
        if value is None or issubclass(kind, (*_UNCHANGING, enum.Enum, logging.Logger)):
            return False
        if any(f"{owner}.".startswith(f"{sdk}.") for sdk in SDKS) or _is_code(value):
            return False
        # An empty collection is there to be filled, even by code that was not found.
        if isinstance(value, Sized) and not len(value) and not is_data:
            return True
        return id(value) in self._objects and (
            self._changes_collections or kind not in _COLLECTIONS
        )


def _is_code(value: object) -> bool:
    """Whether it is a function or a method, whose own variables are looked at instead."""
    kind = type(value)
    return kind is functools.partial or hasattr(kind, "__get__") or kind is type(len)
