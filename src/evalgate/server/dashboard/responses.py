"""Builds pages, redirects and assets, each with the headers that keep a browser safe."""

import functools
import hashlib
from collections.abc import Mapping
from importlib import resources

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.requests import Request
from starlette.responses import Response

from evalgate.reports.pages.rendering import asset, environment
from evalgate.server.dashboard.plots import why_aside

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
    templates = environment().overlay(loader=ChoiceLoader([PackageLoader(p) for p in packages]))
    templates.filters = templates.filters | {"why_aside": why_aside}
    return templates


@functools.cache
def _content(name: str) -> str:
    """Join the static files of one kind. The theme's script loads alone, and first."""
    folder = resources.files(__package__) / "static"
    files = (file for file in folder.iterdir() if file.name.endswith((".css", ".js")))
    parts = {file.name: file.read_text("utf-8") for file in files}
    theme = parts.pop("theme.js")
    if name == "theme.js":
        return theme
    parts |= {shared: asset(shared) for shared in ("base.css", "results.css")}
    names = sorted(parts, key=lambda part: (part != "base.css", part))
    return "\n".join(parts[part] for part in names if part.endswith(name.partition(".")[2]))


@functools.cache
def _asset_version() -> str:
    return hashlib.sha256("".join(map(_content, ASSETS)).encode()).hexdigest()[:12]
