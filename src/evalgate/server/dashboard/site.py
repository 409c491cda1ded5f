"""Answers the dashboard's requests: signing in and out, guarding each view, and error pages."""

import asyncio
import functools
import logging
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import quote, urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from evalgate.schema.errors import EvalgateError, Unavailable
from evalgate.schema.limits import MIB
from evalgate.schema.refusals import Forbidden, Refusal
from evalgate.server.dashboard import routing
from evalgate.server.dashboard.access import (
    OneTimeLink,
    Session,
    check_origin,
    clear_secret,
    find_session,
    keep_secret,
    local_path,
    read_secret,
    signature,
)
from evalgate.server.dashboard.routing import View, Visit
from evalgate.server.dashboard.submissions import Submissions
from evalgate.server.messages import check_credential, read_form, routing_error_reply, status_of
from evalgate.service.accounts.keys import end_session, start_session
from evalgate.service.context import Service

_API_ROOTS = ("v1", "health", "openapi.json")
_MAX_FORM_BYTES = 8 * MIB
_MAX_SIGN_IN_BYTES = MIB // 16
_MAX_UNSENT_BYTES = MIB
_KEY_FIELD = "sign_in_key"
_UNKNOWN_KEY = "That key is unknown or revoked."
_SESSION_ENDED = "Your session ended while this form was open."
_OTHER_SIGN_IN = "This form is from another sign-in. Send it only if you filled it in."
_TITLES = {
    403: "Not allowed",
    404: "Not found",
    413: "Too large",
    429: "Limit reached",
    500: "Something went wrong",
    502: "A model failed",
    503: "Unavailable",
}

_log = logging.getLogger(__name__)

_Answer = Callable[[Request, Session | None], Awaitable[Response]]


class Site:
    def __init__(self, service: Service, link: OneTimeLink | None) -> None:
        self._service = service
        self._link = link
        self._submissions = Submissions()

    def add_to(self, app: Starlette) -> None:
        app.add_exception_handler(HTTPException, self._no_route)
        for name in routing.ASSETS:
            app.add_route(f"/static/{name}", functools.partial(routing.static_file, name))
        app.add_route("/signin", functools.partial(self._answer, self._sign_in), ["GET", "POST"])
        by_path = dict(routing.declared_views())
        by_path["/signout"] = {"POST": self._sign_out}
        for path in routing.in_route_order(by_path):
            guarded = functools.partial(self._guard, by_path[path])
            app.add_route(path, functools.partial(self._answer, guarded), list(by_path[path]))

    async def _answer(self, answer: _Answer, request: Request) -> Response:
        if _is_for_api(request):
            return routing_error_reply(request, HTTPException(404))
        session = None
        try:
            session = await find_session(self._service.store, self._link, read_secret(request))
            return await answer(request, session)
        except asyncio.CancelledError:
            problem: Exception = Unavailable("the server is stopping. Try again.")
        except Exception as error:
            problem = error
        return self._error_page(request, session, *_explained(problem, request))

    async def _guard(
        self, views: dict[str, View], request: Request, session: Session | None
    ) -> Response:
        if request.method != "POST":
            if session is None:
                return routing.redirect(_sign_in_path(request))
            return await views["GET"](Visit(self._service, request, session))
        if session is None:
            return await self._sign_in_and_act(views["POST"], request)
        check_origin(request)
        form = await read_form(request, _MAX_FORM_BYTES)
        token = form.pop("token", "")
        form.pop(_KEY_FIELD, None)
        try:
            session.check_token(token)
        except Forbidden:
            if not (token and form):
                raise
            return self._unsent_page(request, session, form, _OTHER_SIGN_IN)
        sent = (token, request.scope["path"], request.scope["query_string"], form)
        act = functools.partial(views["POST"], Visit(self._service, request, session, form))
        return await self._submissions.once(signature(session.secret, repr(sent)), act)

    async def _sign_in_and_act(self, view: View, request: Request) -> Response:
        """Hold a form whose session has ended, until it comes back with a key."""
        try:
            check_origin(request)
            form = await read_form(request, _MAX_UNSENT_BYTES)
        except Refusal:
            form = {}
        token, key = form.pop("token", ""), form.pop(_KEY_FIELD, "").strip()
        if not (token and form):
            return routing.redirect(_sign_in_path(request))
        if not key:
            return self._unsent_page(request, None, form, _SESSION_ENDED)
        act = functools.partial(self._act_with_key, view, request, form, key)
        sent = (token, _address(request), form)
        return await self._submissions.once(signature(key, repr(sent)), act)

    async def _act_with_key(
        self, view: View, request: Request, form: dict[str, str], key: str
    ) -> Response:
        secret = await check_credential(start_session, self._service.store, key)
        if not secret or not (session := await find_session(self._service.store, None, secret)):
            return self._unsent_page(request, None, form, _UNKNOWN_KEY)
        try:
            response = await view(Visit(self._service, request, session, form))
        except EvalgateError as error:
            response = self._error_page(request, session, *_explained(error, request))
        keep_secret(request, response, secret)
        return response

    def _unsent_page(
        self, request: Request, session: Session | None, form: dict[str, str], cause: str
    ) -> Response:
        values = {"address": local_path(_address(request)), "fields": form, "cause": cause}
        if session:
            response = Visit(self._service, request, session).render("unsent.html", "", **values)
            response.status_code = Forbidden.status
            return response
        values |= {"token": secrets.token_hex(8), "key_field": _KEY_FIELD}
        frame = {"visit": None, "local": bool(self._link)}
        return routing.html("unsent.html", Forbidden.status, values | frame)

    async def _sign_in(self, request: Request, session: Session | None) -> Response:
        if request.method == "POST":
            return await self._sign_in_with_key(request, session)
        wanted = local_path(request.query_params.get("next", "/"))
        code = request.query_params.get("code") if request.method == "GET" else None
        if code and self._link and (secret := self._link.redeem(code)):
            return _signed_in(request, secret, wanted)
        if session:
            return routing.redirect(wanted)
        if code:
            return self._sign_in_page(wanted, "This link was already used, or is out of date.")
        return self._sign_in_page(wanted)

    async def _sign_in_with_key(self, request: Request, before: Session | None) -> Response:
        check_origin(request)
        form = await read_form(request, _MAX_SIGN_IN_BYTES)
        key, wanted = form.get("key", "").strip(), local_path(form.get("next", "/"))
        if secret := await check_credential(start_session, self._service.store, key):
            if before:  # Its cookie is replaced, so its owner could never sign it out.
                await asyncio.to_thread(end_session, self._service.store, before.secret)
            return _signed_in(request, secret, wanted)
        return self._sign_in_page(wanted, _UNKNOWN_KEY)

    def _sign_in_page(self, wanted: str, problem: str | None = None) -> Response:
        values = {"visit": None, "next": wanted, "problem": problem, "local": bool(self._link)}
        return routing.html("signin.html", 403 if problem else 200, values)

    async def _sign_out(self, visit: Visit) -> Response:
        if self._link and self._link.gave(visit.session.secret):
            self._link.renew()
        else:
            await asyncio.to_thread(end_session, self._service.store, visit.session.secret)
        response = routing.redirect("/signin")
        clear_secret(visit.request, response)
        return response

    async def _no_route(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        if _is_for_api(request):
            return routing_error_reply(request, error)

        async def explain(request: Request, session: Session | None) -> Response:
            message = "there is no page at this address."
            response = self._error_page(request, session, error.status_code, message)
            response.headers.update(error.headers or {})
            return response

        return await self._answer(explain, request)

    def _error_page(
        self, request: Request, session: Session | None, status: int, message: str
    ) -> Response:
        values = {
            "title": _TITLES.get(status, "That did not work"),
            "code": status,
            "message": message,
            "back": _came_from(request),
        }
        if session is None:
            return routing.html("error.html", status, values | {"visit": None})
        response = Visit(self._service, request, session).render("error.html", "", **values)
        response.status_code = status
        return response


def _is_for_api(request: Request) -> bool:
    """Whether to answer in JSON, as for a client whose base URL is wrong."""
    headers = request.headers
    client = headers.get("authorization", "").lower().startswith("bearer ")
    root = request.scope["path"].removeprefix("/").partition("/")[0]
    return root in _API_ROOTS or (client and "text/html" not in headers.get("accept", ""))


def _explained(error: Exception, request: Request) -> tuple[int, str]:
    if isinstance(error, EvalgateError):
        return status_of(error), str(error)
    path = request.scope["path"]
    _log.error("evalgate itself failed at %r; please report this.", path, exc_info=error)
    return 500, "the server failed; its log says why."


def _signed_in(request: Request, secret: str, wanted: str) -> Response:
    response = routing.redirect(wanted)
    keep_secret(request, response, secret)
    return response


def _sign_in_path(request: Request) -> str:
    wanted = _came_from(request) if request.method == "POST" else _address(request)
    return "/signin" if wanted == "/" else f"/signin?{urlencode({'next': wanted})}"


def _address(request: Request) -> str:
    query = request.scope["query_string"].decode(errors="replace")
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


def _came_from(request: Request) -> str:
    host, slash, path = request.headers.get("referer", "").partition("://")[2].partition("/")
    return local_path(slash + path) if host == request.headers.get("host") else "/"
