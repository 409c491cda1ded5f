"""Declares which view answers which address."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable

from starlette.responses import Response

from evalgate.server.dashboard import views
from evalgate.server.dashboard.visit import Visit

View = Callable[[Visit], Awaitable[Response]]

_declared: dict[str, dict[str, View]] = defaultdict(dict)


def page(path: str) -> Callable[[View], View]:
    """Answers GET, for someone signed in."""
    return _declare("GET", path)


def action(path: str) -> Callable[[View], View]:
    """Answers POST, once the form's token and origin have been checked."""
    return _declare("POST", path)


def declared_views() -> dict[str, dict[str, View]]:
    """Import the views, and list them by path, then by method."""
    for module in pkgutil.iter_modules(views.__path__):
        importlib.import_module(f"{views.__name__}.{module.name}")
    return _declared


def in_route_order(paths: Iterable[str]) -> list[str]:
    """Sort a fixed segment before a parameter, which would match it too."""
    return sorted(paths, key=lambda path: ["{" in part for part in path.split("/")])


def _declare(method: str, path: str) -> Callable[[View], View]:
    def declare(view: View) -> View:
        _declared[path][method] = view
        return view

    return declare
