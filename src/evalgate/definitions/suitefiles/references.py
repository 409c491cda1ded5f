"""Imports the Python that a suite file names, as in "support:triage"."""

import functools
import importlib
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from evalgate.definitions.imports import Importer
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.text import quote, shorten, shorten_middle
from evalgate.schema.tracebacks import user_traceback
from evalgate.tracing.debugging import post_mortem
from evalgate.tracing.trace import describe_exception

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"(.+\.py|[\w-]+(?:\.[\w-]+)*):({_DOTTED})")


class References:
    """Resolves names as an import in a Python file at the suite file's place would."""

    def __init__(self, file: Path, importer: Importer) -> None:
        self._file = file
        self._importer = importer
        # Holds what was named, as a Python suite file holds what it imports.
        self.module = ModuleType(file.name)
        self.module.__file__ = str(file)

    def load(self, reference: object) -> Any:
        parts = _REFERENCE.fullmatch(reference.strip()) if isinstance(reference, str) else None
        if parts is None:
            raise DefinitionError(
                'Python is named as "module:function" or "folder/file.py:function"; '
                f"got {quote(reference, 80)}"
            )
        place, names = parts.groups()
        value: Any = self._import(place)
        for name in names.split("."):
            if not hasattr(value, name):
                known = [each for each in dir(value) if not each.startswith("_")]
                where = getattr(value, "__file__", None) or place
                raise DefinitionError(f"{where} has no {name!r}. {suggestion(name, known)}")
            value = getattr(value, name)
        self.keep(name, value)
        return value

    def keep(self, name: str, value: object) -> None:
        members = vars(self.module)
        if members.setdefault(name, value) is not value:
            members[f"{name}-{id(value)}"] = value

    def _import(self, place: str) -> ModuleType:
        load = functools.partial(importlib.import_module, place)
        if place.endswith(".py"):
            file = self._file.parent / place
            if not os.path.isfile(file):
                raise DefinitionError(
                    f"there is no file {file}. A path starts at the suite file's folder."
                )
            load = functools.partial(self._importer.import_file, file.resolve())
        try:
            return load()
        except (Exception, SystemExit) as error:
            post_mortem(error)
            raise DefinitionError(self._failure(place, error)) from None
        finally:
            self._importer.activate(self._file)

    def _failure(self, place: str, error: BaseException) -> str:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{place}.".startswith(f"{missing}."):
            beside = [path.stem for path in self._file.parent.glob("*.py")]
            hint = f" {suggestion(missing, beside)}" if beside else ""
            return (
                f"no module {shorten(missing)!r} is beside the suite file, at the project's root "
                f"or installed.{hint}"
            )
        cause = shorten_middle(describe_exception(error), 2000)
        if missing:
            cause += ". Install it where evalgate runs, or check its name and folder."
        return f"{place} did not load: {cause}\n{user_traceback(error)}".rstrip()
