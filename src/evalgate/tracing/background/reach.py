"""Finds the tools that some code can get at, without running it.

This decides what gets the longer wait, and what is in doubt once the wait is over.
"""

import asyncio
import contextvars
import dis
import functools
import gc
import logging
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from itertools import islice
from types import (
    BuiltinMethodType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any

from evalgate.schema.tracebacks import is_project_file

# Stands for every tool, where their names are unknown.
ANY = ""
TOOL_MARK = "__evalgate_tool__"

# The top-level packages that define a tool. They are the app's, even if they are installed.
tool_packages: set[str] = set()

_MAX_OBJECTS = 20_000
_MAX_ITEMS = 500
_PLAIN = (str, bytes, int, float, type(None))
# These lead to everything else in the process.
_HUBS = (asyncio.AbstractEventLoop, Future, logging.Logger, contextvars.Context)
_WRITTEN = (FunctionType, MethodType, functools.partial)
_BY_ANY_NAME = frozenset({"getattr", "globals", "vars"})
_FINDS_CODE = frozenset({"import_module", "__import__", "resolve_name"})
# These run nothing that they are given, unless the app has its own of the same name.
_TIDYING = frozenset({"clear", "pop", "popitem", "discard", "cancel", "debug", "info", "warning"})
_IMPLIED = ("__enter__", "__iter__", "__getitem__", "__setitem__", "__delitem__", "__del__")


def is_apps(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a module of the app, rather than of a library."""
    package = str(namespace.get("__name__")).partition(".")[0]
    return package in tool_packages or _is_in_project(str(namespace.get("__file__") or ""))


@functools.lru_cache(maxsize=4096)
def _is_in_project(file: str) -> bool:
    return bool(file) and is_project_file(file) and "dist-packages" not in file


class Reach:
    """What can be got at from `roots`: objects, functions, and frames in progress."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.tools: set[str] = set()
        # The names that the app's code mentions.
        self.names = {"run", "__call__", "__init__", "__enter__", "__exit__"}
        # False if there were too many objects to follow them all.
        self.is_whole = True
        self._waiting = list(roots)
        self._namespaces: list[Any] = []
        seen: dict[int, object] = {}
        while self._waiting:
            while self._waiting:
                found = self._waiting.pop()
                if type(found) not in _PLAIN and id(found) not in seen:
                    seen[id(found)] = found
                    self._visit(found)
                if len(seen) > _MAX_OBJECTS:
                    self.tools.add(ANY)
                    self.is_whole = False
                    return
            takes_any = not self.names.isdisjoint(_BY_ANY_NAME)
            self._waiting = [
                value
                for namespace in self._namespaces
                for name, value in namespace.copy().items()
                if (takes_any or name in self.names)
                and type(value) not in _PLAIN
                and id(value) not in seen
            ]

    def is_only_held_by(self, fn: Any) -> bool:
        """Whether `fn` calls nothing but the likes of `dict.clear`, and so none of the tools."""
        if type(fn) is BuiltinMethodType:
            return fn.__name__ in _TIDYING
        code = getattr(fn, "__code__", None)
        return (
            type(code) is CodeType
            and _only_tidies(code)
            and not any(
                callable(value := namespace.get(name)) or hasattr(type(value), "__get__")
                for namespace in self._namespaces
                for name in (*code.co_names, *_IMPLIED)
            )
        )

    def _visit(self, found: Any) -> None:
        # By type alone, since a lazy proxy would run the app's code for `isinstance`.
        kind = type(found)
        if kind is FunctionType:
            self._visit_function(found)
        elif kind is FrameType:
            if is_apps(found.f_globals):
                self._read(found.f_code, found.f_globals)
                self._waiting += list(found.f_locals.values())
        elif issubclass(kind, ModuleType):
            if is_apps(namespace := object.__getattribute__(found, "__dict__")):
                self._namespaces.append(namespace)
        elif issubclass(kind, type):
            self._namespaces += [vars(base) for base in found.__mro__ if _is_apps_class(base)]
        elif _is_apps_class(kind) and kind.__dictoffset__ and not issubclass(kind, dict | list):
            self._waiting.append(kind)
            self._namespaces.append(object.__getattribute__(found, "__dict__"))
        elif issubclass(kind, asyncio.Future):
            # A built-in callback wakes another task, which is work of its own.
            self._waiting += [fn for fn, _ in found._callbacks or () if type(fn) in _WRITTEN]
        elif kind is CoroutineType:
            self._waiting.append(found.cr_frame)
        elif issubclass(kind, dict):
            self._waiting += list(islice(dict.values(found), _MAX_ITEMS))
        elif not issubclass(kind, (*_HUBS, threading.Thread)) and not _is_ours(kind):
            self._waiting += gc.get_referents(found)[:_MAX_ITEMS]

    def _visit_function(self, fn: FunctionType) -> None:
        if tool := fn.__dict__.get(TOOL_MARK):
            self.tools.add(tool.name)
            self._waiting.append(tool.fn)
            return
        if is_apps(fn.__globals__):
            self._read(fn.__code__, fn.__globals__)
        self._waiting += [fn.__closure__, fn.__defaults__, fn.__kwdefaults__]

    def _read(self, code: CodeType, namespace: dict[str, Any]) -> None:
        names, imported = _mentions(code)
        self.names |= names
        self._waiting += [namespace[name] for name in names if name in namespace]
        if names & _FINDS_CODE or names >= {"sys", "modules"}:
            self.tools.add(ANY)
        if "globals" in names:
            self._namespaces.append(namespace)
        for name in imported:
            relative = f"{namespace.get('__package__')}.{name}".rstrip(".")
            if module := sys.modules.get(name) or sys.modules.get(relative):
                self._waiting += [module, sys.modules.get(name.partition(".")[0])]
            elif name.partition(".")[0] not in sys.stdlib_module_names:
                self.tools.add(ANY)


def _is_apps_class(kind: type) -> bool:
    module = sys.modules.get(str(kind.__module__))
    return module is not None and is_apps(vars(module))


@functools.lru_cache(maxsize=4096)
def _only_tidies(code: CodeType) -> bool:
    """Whether each call in the code is accounted for by a harmless name, or by a `with`."""
    calls = 0
    for step in dis.get_instructions(code):
        is_method = step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr
        if step.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX", "IMPORT_NAME"):
            calls += 1
        elif step.opname == "LOAD_GLOBAL":
            calls -= step.argval in ("print", "len")
        elif is_method or step.opname == "LOAD_ATTR":
            calls -= step.argval == "sleep" or (is_method and step.argval in _TIDYING)
        else:
            calls -= step.opname == "BEFORE_WITH"
    return calls <= 0


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).startswith("evalgate.")


@functools.lru_cache(maxsize=4096)
def _mentions(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Lists the names in a function and those inside it, and the modules that they import."""
    names = set(code.co_names)
    imported = {step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_names, inner_imported = _mentions(constant)
            names |= inner_names
            imported |= inner_imported
    return frozenset(names), frozenset(imported)
