"""Signs people in to the dashboard, and keeps their cookies."""

import hmac
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from evalgate.schema.refusals import Forbidden
from evalgate.schema.text import shorten
from evalgate.server.messages import check_credential
from evalgate.service.accounts.keys import SESSION_SECONDS, caller_of_session
from evalgate.service.context import Caller
from evalgate.store.database import Store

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
    _set(request, response, "key", secret, SESSION_SECONDS)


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


_SOURCE = "dashboard"
# Browsers read a backslash as a slash, and skip tabs and newlines.
_LOCAL_PATH = re.compile(r"/(?!/)[^\\\x00-\x1f\x7f]{0,8000}")


@dataclass(frozen=True)
class Session:
    caller: Caller
    # What the cookie holds.
    secret: str = field(repr=False)

    @property
    def token(self) -> str:
        """A new CSRF token. It is derived, so any server on the database accepts another's.

        Its random end tells a form that is sent twice from one that is filled in twice.
        """
        return f"{signature(self.secret, 'form')}_{secrets.token_hex(8)}"

    def check_token(self, given: str) -> None:
        if not same_secret(given.partition("_")[0], signature(self.secret, "form")):
            raise Forbidden("this form is from another sign-in. Reload its page and send it again.")


class OneTimeLink:
    """Signs in the user of `evalgate view`, with secrets that live in this process alone."""

    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce
        self._code: str | None = None
        self._secret: str | None = None

    def renew(self) -> None:
        """Ends the session, if there is one, and announces the path of a new link."""
        self._code, self._secret = secrets.token_urlsafe(24), None
        self._announce(f"/signin?code={self._code}")

    def redeem(self, code: str) -> str | None:
        if self._code is None or not same_secret(code, self._code):
            return None
        self._code, self._secret = None, secrets.token_urlsafe(24)
        return self._secret

    def gave(self, secret: str) -> bool:
        return self._secret is not None and same_secret(secret, self._secret)


async def find_session(store: Store, link: OneTimeLink | None, secret: str) -> Session | None:
    """Look up a session, on every request, so that a revoked key stops working at once."""
    if not secret:
        return None
    if link and link.gave(secret):
        return Session(Caller(source=_SOURCE), secret)
    caller = await check_credential(caller_of_session, store, secret)
    return None if caller is None else Session(replace(caller, source=_SOURCE), secret)


def check_origin(request: Request) -> None:
    headers = request.headers
    # The browser's own judgement holds even behind a proxy that rewrites Host.
    if site := headers.get("sec-fetch-site"):
        ours = site in ("same-origin", "none")
    else:
        origin = headers.get("origin")
        ours = origin is None or origin.partition("://")[2] == headers.get("host")
    if not ours:
        raise Forbidden(
            "this form was sent from another site, so nothing was changed. "
            "If it was not, have the proxy in front of the server pass the Host header on."
        )


def local_path(address: str) -> str:
    """Return the address if it stays on this server, and otherwise the first page."""
    if not _LOCAL_PATH.fullmatch(address):
        return "/"
    return quote(address, safe="/?#&=%+:@,;", errors="replace")
