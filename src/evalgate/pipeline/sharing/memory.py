"""Finds which objects and variables, of those there before any case runs, some code changes.

Values are followed through variables, attributes, items, arguments and results. No code of the
app runs, so objects are told apart by type and identity alone.
"""

import ast
import functools
import inspect
import io
import queue
import sys
import threading
from asyncio import Event, Queue
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping, MutableSequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from evalgate.pipeline.sharing.source import (
    CHANGING_FUNCTIONS,
    CHANGING_METHODS,
    Source,
    last_name,
    source_of,
)
from evalgate.pipeline.sharing.writes import CONSTRUCTORS
from evalgate.pipeline.state import Footprint, with_inner, writes_of

_CHANGEABLE = (
    MutableMapping, MutableSequence, set, Iterator, Queue, queue.Queue, queue.SimpleQueue,
    io.IOBase, Event, threading.Event
)  # fmt: skip
_PLAIN = (str, bytes, int, float, bool, type(None))
_MOST_ITEMS = 500
_BY_ANY_NAME = frozenset({"globals", "vars", "__dict__"})


@dataclass
class Reads:
    """The objects, by identity, that code may look into, and the names that it reads in them."""

    objects: set[int] = field(default_factory=set)
    names: set[str] = field(default_factory=set)

    def add(self, other: "Reads") -> None:
        self.objects |= other.objects
        self.names |= other.names

    def sees(self, changes: Iterable["Change"]) -> bool:
        any_name = not self.names.isdisjoint(_BY_ANY_NAME)
        return any(
            holder in self.objects and (not name or any_name or name in self.names)
            for holder, name in changes
        )


class Change(NamedTuple):
    """A variable of a module, a closure or an object. With no name, anything that it holds."""

    holder: int
    name: str = ""


class _New(NamedTuple):
    """An object that a case makes, which shares only what its class holds."""

    kind: type


class Memory:
    """What the code of a footprint changes and reads. Sources are parsed only when needed."""

    def __init__(self, code: Footprint) -> None:
        self._code = code
        self._known: dict[object, list[Any]] = {}

    @functools.cached_property
    def changes(self) -> set[Change]:
        try:
            return self._find_changes()
        except RecursionError:  # Its values take too many steps to follow.
            return set(map(Change, self._code.objects))

    def _find_changes(self) -> set[Change]:
        code = self._code
        changed = [
            method.__self__
            for method in code.objects.values()
            if type(method) is BuiltinMethodType and method.__name__ in CHANGING_METHODS
        ]
        found: set[Change] = set()
        names = CHANGING_METHODS | CHANGING_FUNCTIONS | {"setattr", "delattr"}
        if code.assigned or code.changes_collections or not names.isdisjoint(code.names):
            for fn, source in self._sources.items():
                changed += [value for each in source.changed for value in self._values(fn, each)]
                augmented = (v for each in source.augmented for v in self._values(fn, each))
                changed += filter(_is_changeable, augmented)
                found.update(change for each in source.set for change in self._set_by(fn, each))
            for fn in code.functions:  # One with no source may change whatever it mentions.
                if fn not in self._sources and writes_of(fn.__code__)[1]:
                    changed += [value for _, value in Footprint([fn]).variables()]
        found.update(each for each in changed if type(each) is Change)
        return found | {Change(id(each)) for each in changed if _is_changeable(each)}

    @functools.cached_property
    def reads(self) -> Reads:
        code = self._code
        names, added_to = set(code.names & _BY_ANY_NAME), set[str]()
        for fn in code.functions:
            source = self._sources.get(fn)
            outer = {name for each in with_inner(fn.__code__) for name in each.co_names}
            outer.update(fn.__code__.co_freevars)
            names |= (source.read & outer) | source.quoted if source else outer
            added_to |= source.added_to if source else set()
        objects = {*code.objects, *(id(fn.__globals__) for fn in code.functions)}
        objects.update(id(vars(each)) for each in self._modules)
        objects.update(id(base) for kind in self._classes for base in kind.__mro__)
        if (logs := added_to - names) and names.isdisjoint(_BY_ANY_NAME):
            variables = [
                (name, id(each)) for name, each in code.variables() if _is_changeable(each)
            ]
            unread = {each for name, each in variables if name in logs}
            unread -= {each for name, each in variables if name not in logs}
            unread -= {id(item) for each in code.objects.values() for item in _items(each)}
            objects -= unread
        return Reads(objects, names)

    @functools.cached_property
    def _sources(self) -> dict[FunctionType, Source]:
        return {fn: source for fn in self._code.functions if (source := source_of(fn.__code__))}

    @functools.cached_property
    def _modules(self) -> list[Any]:
        return [each for each in self._code.objects.values() if type(each) is ModuleType]

    @functools.cached_property
    def _classes(self) -> list[Any]:
        return [each for each in self._code.objects.values() if issubclass(type(each), type)]

    @functools.cached_property
    def _selves(self) -> dict[str, list[object]]:
        """List what the methods of each class, by its qualified name, may be called on."""
        found = defaultdict(list)
        for each in self._code.objects.values():
            is_class = issubclass(type(each), type)
            kind: Any = each if is_class else type(each)
            for base in kind.__mro__[:-1]:
                found[base.__qualname__].append(_New(kind) if is_class else each)
        return found

    @functools.cached_property
    def _named(self) -> dict[str, list[FunctionType]]:
        found = defaultdict(list)
        for fn in self._sources:
            found[fn.__code__.co_name].append(fn)
        return found

    @functools.cached_property
    def _calls(self) -> dict[str, list[tuple[FunctionType, ast.Call]]]:
        found = defaultdict(list)
        for fn, source in self._sources.items():
            for call in source.calls:
                found[last_name(call.func)].append((fn, call))
        return found

    def _set_by(self, fn: FunctionType, target: ast.Name | ast.Attribute) -> Iterator[Change]:
        if isinstance(target, ast.Name):
            if target.id in fn.__code__.co_freevars or target.id in self._code.assigned:
                yield from _variable(fn, target.id)
            return
        for holder in self._values(fn, target.value):
            if type(holder) is Change:
                yield holder
            elif type(holder) is ModuleType:
                yield Change(id(vars(holder)), target.attr)
            elif type(holder) is not _New:
                yield Change(id(holder), target.attr)

    def _values(self, fn: FunctionType, node: ast.expr) -> list[Any]:
        """List what an expression may stand for. A `Change` is what a variable gets later."""
        match node:
            case ast.Name(name):
                return self._once((fn, name), lambda: self._of_name(fn, name))
            case ast.Call(ast.Name("globals"), []):
                return [fn.__globals__]
            case ast.Call(ast.Name("vars"), [holder]) | ast.Attribute(holder, "__dict__"):
                return [_variables_of(v) for v in self._values(fn, holder) if type(v) is not _New]
            case ast.Call(ast.Name("getattr"), [holder, ast.Constant(str() as name), *_]):
                return self._once((fn, node), lambda: self._of_attribute(fn, holder, name))
            case ast.Attribute(holder, name):
                return self._once((fn, node), lambda: self._of_attribute(fn, holder, name))
            case ast.Subscript(_, ast.Slice()):
                return []
            case ast.Subscript(whole, key):
                return [part for each in self._values(fn, whole) for part in _parts(each, key)]
            case ast.Call(ast.Attribute(whole, "get" | "setdefault" as method), [key, *_]):
                item = ast.Subscript(whole, key, ast.Load())
                return self._values(fn, item) + self._results(method)
            case ast.Call(ast.Attribute(whole, "values" | "items"), []) | ast.Await(whole):
                return self._values(fn, whole)
            case ast.Call(function):
                return self._results(last_name(function))
            case ast.IfExp(_, one, other):
                return self._values(fn, one) + self._values(fn, other)
            case ast.BoolOp(_, choices):
                return [value for each in choices for value in self._values(fn, each)]
        return []

    def _once(self, key: object, find: Callable[[], Iterable[object]]) -> list[Any]:
        if key not in self._known:
            self._known[key] = []  # What a value that leads back to itself finds.
            self._known[key] = [*{id(v): v for v in find() if type(v) not in _PLAIN}.values()]
        return self._known[key]

    def _of_name(self, fn: FunctionType, name: str) -> Iterator[object]:
        source, code = self._sources[fn], fn.__code__
        for given in source.given.get(name, ()):
            yield from self._values(fn, given)
        if imported := source.imported.get(name):
            yield from (sys.modules.get(each) for each in (name, imported))
            yield from (vars(module).get(imported) for module in self._modules)
        if name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            yield from self._of_parameter(fn, name)
        for variable in _variable(fn, name):
            value = fn.__globals__.get(name, "")
            if fn.__closure__ and name in code.co_freevars:
                with suppress(ValueError):  # It has no value yet.
                    value = fn.__closure__[code.co_freevars.index(name)].cell_contents
            yield variable if value is None else value

    def _of_parameter(self, fn: FunctionType, name: str) -> Iterator[object]:
        code = fn.__code__
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (fn.__defaults__ or ())[::-1], strict=False))
        yield (defaults | (fn.__kwdefaults__ or {})).get(name)
        owner, called = code.co_qualname.rpartition(".")[0], code.co_name
        if owner in self._selves and positional[:1] in (("self",), ("cls",)):
            if name == positional[0]:
                for each in self._selves[owner]:
                    if type(each) is _New:
                        yield each.kind if name == "cls" else each
                    elif called not in CONSTRUCTORS:
                        yield each
            positional = positional[1:]
            called = owner.rpartition(".")[2] if called == "__init__" else called
        yield from self._passed(called, positional, name)
        for each in self._code.partials:
            if getattr(each.func, "__func__", each.func) is fn:
                yield (dict(zip(positional, each.args, strict=False)) | each.keywords).get(name)

    def _passed(self, called: str, positional: Iterable[str], name: str) -> Iterator[object]:
        for caller, call in self._calls.get(called, ()):
            arguments: dict[str | None, ast.expr] = dict(zip(positional, call.args, strict=False))
            arguments |= {each.arg: each.value for each in call.keywords}
            if name in arguments:
                yield from self._values(caller, arguments[name])

    def _of_attribute(self, fn: FunctionType, holder: ast.expr, name: str) -> Iterator[object]:
        for each in self._values(fn, holder):
            if type(each) is Change:
                yield each
                continue
            value = inspect.getattr_static(each.kind if type(each) is _New else each, name, "")
            if type(value) is MemberDescriptorType and type(each) is not _New:
                with suppress(AttributeError, TypeError):  # The slot is empty, or of a class.
                    value = value.__get__(each)
            if type(value) is property:
                yield from self._results(name)
            elif value is None and type(each) is not _New:
                yield Change(id(vars(each) if type(each) is ModuleType else each), name)
            else:
                yield value
        yield from self._once(f".{name}", lambda: self._of_field(name))

    def _of_field(self, name: str) -> Iterator[object]:
        """Yield what any object is given under this name, as `Agent(history=HISTORY)` is."""
        for fn, source in self._sources.items():
            for given in source.given.get(f".{name}", ()):
                yield from self._values(fn, given)
        for kind in self._classes:
            fields = vars(kind).get("__match_args__", ())
            if name in fields:
                yield from self._passed(kind.__name__, fields, name)

    def _results(self, name: str) -> list[Any]:
        def find() -> Iterator[object]:
            for fn in self._named.get(name, ()):
                if self._sources[fn].is_memoized:
                    yield Change(id(fn))
                for returned in self._sources[fn].returned:
                    yield from self._values(fn, returned)

        return self._once(f"{name}()", find)


def _variable(fn: FunctionType, name: str) -> Iterator[Change]:
    """Yield the variable outside the function that a name stands for, if it stands for one."""
    code = fn.__code__
    if fn.__closure__ and name in code.co_freevars:
        yield Change(id(fn.__closure__[code.co_freevars.index(name)]), name)
    elif name not in code.co_varnames and name not in code.co_cellvars:
        yield Change(id(fn.__globals__), name)


def _variables_of(holder: object) -> Change:
    if type(holder) is Change:
        return holder
    return Change(id(vars(holder) if type(holder) is ModuleType else holder))


def _is_changeable(value: object) -> bool:
    return issubclass(type(value), _CHANGEABLE)


def _items(whole: Any) -> Iterable[object]:
    for kind in (dict, list, tuple, deque):
        if issubclass(type(whole), kind):
            items = dict.values(whole) if kind is dict else kind.__iter__(whole)
            return list(islice(items, _MOST_ITEMS))
    return ()


def _parts(whole: Any, key: ast.expr) -> list[object]:
    """List what an item may be. One that is not there yet is known only by what will hold it."""
    if type(whole) is dict and isinstance(key, ast.Constant):
        item = whole.get(key.value)
        return [Change(id(whole)) if item is None else item]
    if type(whole) is Change:
        return [whole]
    items = [item for item in _items(whole) if type(item) not in _PLAIN]
    return [*items, Change(id(whole))] if _is_changeable(whole) else items
