"""Routes a request to its view, and gives the view its caller, form and templates."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import Response

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Refusal
from evalgate.server.dashboard import responses, views
from evalgate.server.dashboard.access import (
    Session,
    clear_notice,
    leave_notice,
    local_path,
    read_notice,
)
from evalgate.service.context import Service
from evalgate.service.dispatch import perform
from evalgate.service.operations import OPERATIONS

_MAX_DIGITS = 9


@dataclass
class Visit:
    service: Service
    request: Request
    session: Session
    form: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> dict[str, Any]:
        return self.request.path_params

    def query(self, name: str, default: str = "") -> str:
        return self.request.query_params.get(name, default)

    def number(self, name: str) -> int:
        """Read a count or an offset from the query. Anything else there reads as 0."""
        text = self.query(name)
        return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else 0

    async def call(self, operation: str, /, **fields: Json) -> Json:
        """Perform an operation with the fields that are not None."""
        return await self.send(operation, {k: v for k, v in fields.items() if v is not None})

    async def send(self, operation: str, request: JsonObject) -> Json:
        return await perform(self.service, self.session.caller, operation, request)

    def can(self, operation: str) -> bool:
        return self.session.caller.has_any(OPERATIONS[operation].scopes)

    def render(
        self, template: str, section: str, refusal: Refusal | None = None, /, **values: object
    ) -> Response:
        """Render a page of a section. With a refusal, the page shows it and has its status."""
        notice = read_notice(self.request, self.session.secret)
        frame = {"visit": self, "token": self.session.token, "section": section, "flash": notice}
        values = {"problem": refusal and str(refusal)} | values | frame
        response = responses.html(template, refusal.status if refusal else 200, values)
        if notice:
            clear_notice(self.request, response)
        return response

    def redirect(self, path: str, notice: str | None = None) -> Response:
        """Redirect to a page, which shows the notice once."""
        response = responses.redirect(local_path(path))
        if notice:
            leave_notice(self.request, response, self.session.secret, notice)
        return response

    def link(self, **changed: object) -> str:
        """Link to this page with another query. None or an empty text removes a parameter."""
        merged = dict(self.request.query_params) | changed
        kept = {name: value for name, value in merged.items() if value not in (None, "")}
        query = urlencode(kept, errors="replace")
        return quote(self.request.scope["path"]) + (f"?{query}" if query else "")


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
