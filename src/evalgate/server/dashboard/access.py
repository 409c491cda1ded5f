"""Checks who is signed in, and whether a write came from one of our own pages."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from starlette.requests import Request

from evalgate.schema.refusals import Forbidden, Unauthorized
from evalgate.server.callers import caller_of
from evalgate.server.dashboard.cookies import same_secret, signature
from evalgate.service.context import Caller
from evalgate.store.database import Store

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
        """The CSRF token. It is derived, so any server on the database accepts another's."""
        return signature(self.secret, "form")

    def check_token(self, given: str) -> None:
        if not same_secret(given, self.token):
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
    try:
        caller = await caller_of(store, secret)
    except Unauthorized:
        return None
    return Session(replace(caller, source=_SOURCE), secret)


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
