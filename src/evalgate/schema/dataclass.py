"""The standard `dataclass` decorator, except that each method is compiled on first use.

Compiling every method of every class at import would be a quarter of a small run's time, and most
are never called. `dataclasses` still collects the fields and writes the methods.
"""

import dataclasses
import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

__all__ = ["compile_constructors", "dataclass"]

# The options with which `dataclasses` writes each method, and as few others as it can.
_OPTIONS = {
    "__init__": ("init", "frozen", "slots"),
    "__repr__": ("repr",),
    "__eq__": ("eq",),
    "__hash__": ("unsafe_hash",),
    "__getstate__": ("frozen", "slots"),
    "__setstate__": ("frozen", "slots"),
}
_NO_METHODS: dict[str, Any] = {"init": False, "repr": False, "eq": False}
_thawing = threading.RLock()


class _Deferred:
    """Stands in for a method until it is looked up, and then puts the real one in its place."""

    def __init__(self, cls: type, name: str, options: dict[str, Any]) -> None:
        self._cls, self._name, self._options = cls, name, options

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        cls, name = self._cls, self._name
        namespace = {"__doc__": cls.__name__, "__qualname__": cls.__qualname__}
        if hasattr(cls, "__post_init__"):
            namespace["__post_init__"] = cls.__post_init__
        options = _NO_METHODS | {option: self._options[option] for option in _OPTIONS[name]}
        fields = dataclasses.fields(cls)
        if name == "__init__" and all(field.init for field in fields):
            options["slots"] = False  # They would change nothing, and build the twin twice.
        twin = dataclasses.make_dataclass(
            cls.__name__,
            [(field.name, field.type, field) for field in fields],
            namespace=namespace | {"__module__": cls.__module__},
            **options,
        )
        setattr(cls, name, method := vars(twin)[name])
        return method.__get__(instance, owner)


def _freeze(cls: Any) -> None:
    def refuse(self: object, verb: str, name: str) -> None:
        if type(self) is cls or name in cls.__dataclass_fields__:
            raise dataclasses.FrozenInstanceError(f"cannot {verb} field {name!r}")

    def __setattr__(self: Any, name: str, value: object) -> None:
        refuse(self, "assign to", name)
        super(cls, self).__setattr__(name, value)

    def __delattr__(self: Any, name: str) -> None:
        refuse(self, "delete", name)
        super(cls, self).__delattr__(name)

    cls.__setattr__, cls.__delattr__ = __setattr__, __delattr__


@contextmanager
def _thawed(bases: tuple[type, ...]) -> Iterator[None]:
    """Hide that the bases are frozen, or `dataclasses` would insist on compiling `__setattr__`."""
    marks = [mark for base in bases if (mark := vars(base).get("__dataclass_params__"))]
    with _thawing:
        if not all(mark.frozen for mark in marks):
            raise TypeError("cannot inherit frozen dataclass from a non-frozen one")
        for mark in marks:
            mark.frozen = False
        try:
            yield
        finally:
            for mark in marks:
                mark.frozen = True


def _dataclass(
    cls: Any = None,
    /,
    *,
    repr: bool = True,
    eq: bool = True,
    frozen: bool = False,
    slots: bool = False,
    **others: bool,
) -> Any:
    """Make `cls` a dataclass. It takes `kw_only` and `match_args` too, but no `InitVar`."""
    options = {"repr": repr, "eq": eq, "frozen": frozen, "slots": slots}
    if cls is None:
        return functools.partial(_dataclass, **options, **others)
    own, doc = {name for name, value in vars(cls).items() if value is not None}, cls.__doc__
    # Without a docstring, `dataclasses` would work out a signature to serve as one.
    cls.__doc__ = cls.__name__
    with _thawed(cls.__mro__[1:] if frozen else ()):
        cls = dataclasses.dataclass(**_NO_METHODS, slots=slots, **others)(cls)
    cls.__doc__ = doc
    params = cls.__dataclass_params__
    params.init, params.repr, params.eq, params.frozen = True, repr, eq, frozen
    if frozen:
        _freeze(cls)
    if eq and "__hash__" not in own:
        cls.__hash__ = None
    wanted = {"__init__": True, "__repr__": repr, "__eq__": eq, "__hash__": eq and frozen}
    wanted |= dict.fromkeys(("__getstate__", "__setstate__"), frozen and slots)
    for name, is_wanted in wanted.items():
        if is_wanted and name not in own:
            setattr(cls, name, _Deferred(cls, name, options | {"init": True, "unsafe_hash": True}))
    return cls


def compile_constructors(*classes: type) -> None:
    """Compile each `__init__` now, where its first use would be timed as a case's latency."""
    for cls in classes:
        getattr(cls, "__init__")  # noqa: B009


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _dataclass
