"""Sets and reads two cookies: who is signed in, and a notice for the next page."""

import hmac
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from evalgate.schema.text import shorten

_SESSION_SECONDS = 30 * 24 * 3600
_NOTICE_SECONDS = 60
# At twelve bytes for a quoted character, this fits the 4,096 bytes of a cookie.
_MAX_NOTICE_CHARACTERS = 300


def signature(secret: str, text: str) -> str:
    return hmac.new(ascii(secret).encode(), ascii(text).encode(), "sha256").hexdigest()


def same_secret(given: str, wanted: str) -> bool:
    return hmac.compare_digest(ascii(given), ascii(wanted))


def read_secret(request: Request) -> str:
    return request.cookies.get(_name(request, "key"), "")


def keep_secret(request: Request, response: Response, secret: str) -> None:
    _set(request, response, "key", secret, _SESSION_SECONDS)


def clear_secret(request: Request, response: Response) -> None:
    _set(request, response, "key", "", 0)


def leave_notice(request: Request, response: Response, secret: str, notice: str) -> None:
    text = quote(shorten(notice, _MAX_NOTICE_CHARACTERS), safe="", errors="replace")
    signed = f"{signature(secret, f'notice:{text}')}.{text}"
    _set(request, response, "notice", signed, _NOTICE_SECONDS)


def read_notice(request: Request, secret: str) -> str | None:
    signed, _, text = request.cookies.get(_name(request, "notice"), "").partition(".")
    return unquote(text) if same_secret(signed, signature(secret, f"notice:{text}")) else None


def clear_notice(request: Request, response: Response) -> None:
    _set(request, response, "notice", "", 0)


def _name(request: Request, purpose: str) -> str:
    """Name a cookie by port, so that two servers on a host do not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"evalgate_{purpose}" + (f"_{port}" if port.isdecimal() else "")


def _set(request: Request, response: Response, purpose: str, value: str, seconds: int) -> None:
    # TLS ends at a proxy, so only the proxy's or the browser's word shows that it was there.
    secure = any(
        request.headers.get(header, "").lower().startswith("https")
        for header in ("x-forwarded-proto", "origin")
    )
    # Lax, not Strict: a link from a CI log should open signed in.
    response.set_cookie(
        _name(request, purpose), value, seconds, secure=secure, httponly=True, samesite="lax"
    )
