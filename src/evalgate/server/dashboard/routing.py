"""Routes a request to its view, and builds pages, redirects and assets with safe headers."""

import functools
import hashlib
import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.requests import Request
from starlette.responses import Response

from evalgate.reports.pages.rendering import asset, environment
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Refusal
from evalgate.server.dashboard import views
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
_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
ASSETS = {
    "dashboard.css": "text/css",
    "dashboard.js": "text/javascript",
    "theme.js": "text/javascript",
}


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
        response = html(template, refusal.status if refusal else 200, values)
        if notice:
            clear_notice(self.request, response)
        return response

    def redirect(self, path: str, notice: str | None = None) -> Response:
        """Redirect to a page, which shows the notice once."""
        response = redirect(local_path(path))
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


def _declare(method: str, path: str) -> Callable[[View], View]:
    def declare(view: View) -> View:
        _declared[path][method] = view
        return view

    return declare


# A page answers someone signed in; an action, once the form's token and origin are checked too.
page = functools.partial(_declare, "GET")
action = functools.partial(_declare, "POST")


def declared_views() -> dict[str, dict[str, View]]:
    """Import the views, and list them by path, then by method."""
    for module in pkgutil.iter_modules(views.__path__):
        importlib.import_module(f"{views.__name__}.{module.name}")
    return _declared


def in_route_order(paths: Iterable[str]) -> list[str]:
    """Sort a fixed segment before a parameter, which would match it too."""
    return sorted(paths, key=lambda path: ["{" in part for part in path.split("/")])


def html(template: str, status: int, values: Mapping[str, object]) -> Response:
    page = _templates().get_template(template).render(values, asset_version=_asset_version())
    return Response(page, status, _HEADERS, "text/html")


def redirect(path: str) -> Response:
    return Response(None, 303, _HEADERS | {"Location": path})


def static_file(name: str, request: Request) -> Response:
    current = request.query_params.get("v") == _asset_version()
    caching = {"Cache-Control": "max-age=31536000, immutable"} if current else {}
    return Response(_content(name), 200, _HEADERS | caching, ASSETS[name])


@functools.cache
def _templates() -> Environment:
    """Add the dashboard's templates to those that it shares with the HTML report."""
    packages = ("evalgate.server.dashboard", "evalgate.reports.pages")
    return environment().overlay(loader=ChoiceLoader([PackageLoader(p) for p in packages]))


@functools.cache
def _content(name: str) -> str:
    """Join the static files of one kind. The theme's script loads alone, and first."""
    folder = resources.files(__package__) / "static"
    files = (file for file in folder.iterdir() if file.name.endswith((".css", ".js")))
    parts = {file.name: file.read_text("utf-8") for file in files}
    theme = parts.pop("theme.js")
    if name == "theme.js":
        return theme
    parts |= {shared: asset(shared) for shared in ("base.css", "results.css", "charts.css")}
    names = sorted(parts, key=lambda part: (part != "base.css", part))
    return "\n".join(parts[part] for part in names if part.endswith(name.partition(".")[2]))


@functools.cache
def _asset_version() -> str:
    return hashlib.sha256("".join(map(_content, ASSETS)).encode()).hexdigest()[:12]
