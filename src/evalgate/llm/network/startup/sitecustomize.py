"""Guards a Python process that the app starts, which finds this folder on its PYTHONPATH."""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any, NoReturn

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(name: str, folders: list[str]) -> Any:
    spec = PathFinder.find_spec(name, folders)
    if spec is None or spec.loader is None:
        return None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _guard(hosts: list[tuple[str, int | None]] | None, report: str) -> None:
    def refuse(what: str, where: str) -> NoReturn:
        with open(report, "a", encoding="utf-8") as file:
            file.write(json.dumps([what, where]) + "\n")
        raise RuntimeError(f"evalgate refused a {what} to {where}")

    sockets = _load("sockets", [os.path.dirname(_HERE)])
    rules = sockets.Rules(hosts, refuse, lambda: False)
    sockets.install(lambda: rules)


if __name__ == "sitecustomize":
    if _given := os.environ.get("EVALGATE_NETWORK_GUARD"):
        _guard(*json.loads(_given))
    # The interpreter's own, which this file hides.
    _load("sitecustomize", [folder for folder in sys.path if os.path.abspath(folder) != _HERE])
