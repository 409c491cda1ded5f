"""Pages, redirects and assets, each with the headers that keep a browser safe."""

import functools
import hashlib
from collections.abc import Mapping
from importlib import resources

from fastapi import Request, Response

from evalgate.reports.pages.rendering import asset, render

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
    page = render(template, **values, asset_version=_asset_version())
    return Response(page, status, _HEADERS, "text/html")


def redirect(path: str) -> Response:
    return Response(None, 303, _HEADERS | {"Location": path})


def static_file(name: str, request: Request) -> Response:
    current = request.query_params.get("v") == _asset_version()
    caching = {"Cache-Control": "max-age=31536000, immutable"} if current else {}
    return Response(_content(name), 200, _HEADERS | caching, ASSETS[name])


@functools.cache
def _content(name: str) -> str:
    """The theme's script loads alone, and first. The other files are joined by kind."""
    if name == "theme.js":
        return asset(name)
    kind = name.partition(".")[2]
    folder = resources.files("evalgate.reports.pages") / "static"
    names = {file.name for file in folder.iterdir() if file.name.endswith(f".{kind}")} - {
        "theme.js"
    }
    return "\n".join(map(asset, sorted(names, key=lambda part: (part != "base.css", part))))


@functools.cache
def _asset_version() -> str:
    return hashlib.sha256("".join(map(_content, ASSETS)).encode()).hexdigest()[:12]
