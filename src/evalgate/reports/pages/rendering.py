"""Renders a template. Every value is escaped, and none can break the page's encoding."""

import functools
import json
from datetime import UTC, datetime
from importlib import resources
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evalgate.reports.pages.word_diff import word_diff
from evalgate.reports.spend import dollars
from evalgate.schema.jsonvalue import Json
from evalgate.schema.text import plural, printable, shorten, shorten_middle

_UNKNOWN = "–"


def render(template: str, /, **values: object) -> str:
    return environment().get_template(template).render(values)


@functools.cache
def asset(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return _UNKNOWN if value is None else value


def _pretty(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _percent(share: float | None) -> str:
    """Format a share, rounded down so that a suite run with a miss never reads 100%."""
    return _UNKNOWN if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def _duration(ms: float | None) -> str:
    if ms is None:
        return _UNKNOWN
    return f"{ms / 1000:,.1f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 10 else f"{ms:.1f} ms"


def _usd(amount: float | None) -> str:
    return _UNKNOWN if amount is None else dollars(amount)


def _when(timestamp: str | None) -> str:
    if timestamp is None:
        return _UNKNOWN
    return f"{datetime.fromisoformat(timestamp).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


@functools.cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("evalgate.reports.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters.update(
        pretty=_pretty,
        percent=_percent,
        duration=_duration,
        usd=_usd,
        when=_when,
        plural=plural,
        shorten=shorten,
        clip=shorten_middle,
        word_diff=word_diff,
        segment=lambda text: quote(text, safe="", errors="surrogatepass"),
    )
    return made
