"""Calls a service as promptfoo's HTTP provider does."""

from collections.abc import Mapping
from urllib.parse import urlencode

from evalgate.definitions.fields import Fields, is_object
from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.nunjucks import render, render_all
from evalgate.schema.errors import DefinitionError, EvalgateError
from evalgate.schema.jsonpath import NoSuchField, parse_path, value_at
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.text import quote
from evalgate.targets.http.address import read_address
from evalgate.targets.http.sending import Poster
from evalgate.targets.http.target import check_status
from evalgate.tracing.trace import Trace

_JSON = "application/json"
_FORM = "application/x-www-form-urlencoded"
# The service's answer to a bad request is graded. These are about the caller or the load instead.
_NOT_ANSWERS = (401, 403, 429)


class Service:
    def __init__(self, name: str, given: object) -> None:
        fields = Fields(given, "http")
        self._name = name
        self._url: str = fields.text("url", required=True)
        self._method: str = (fields.text("method") or "GET").upper()
        headers = fields.take("headers", is_object, "a map") or {}
        self._headers = {key.lower(): js.to_text(value) for key, value in headers.items()}
        self._query = fields.take("query", is_object, "a map") or {}
        self._body = fields.take("body", lambda _: True, "text or JSON")
        self._output: str | None = fields.text("output")
        fields.finish()
        if self._output not in (None, "text") and parse_path(str(self._output))[:1] != ("json",):
            raise DefinitionError(
                "output must be text, or a path such as json.answer", path="output"
            )
        self._posters: dict[str, Poster] = {}

    def request(
        self, variables: JsonObject, env: Mapping[str, str]
    ) -> tuple[str, dict[str, str], bytes]:
        """Build the url, the headers and the body. `variables` includes `prompt`."""
        url = render(self._url, variables, env)
        if query := render_all(self._query, variables, env):
            url += "&" if "?" in url else "?"
            url += urlencode({key: js.to_text(value) for key, value in query.items()})
        headers = {"content-type": _FORM if isinstance(self._body, str) else _JSON}
        headers |= render_all(self._headers, variables, env)
        if self._body is None or self._method == "GET":
            return url, headers, b""
        if _JSON in headers["content-type"]:
            body = _json_body(self._body, variables, env)
        else:
            body = js.to_text(render_all(self._body, variables, env)).strip(js.SPACE)
        return url, headers, (body if isinstance(body, str) else js.stringify(body)).encode()

    async def call(self, trace: Trace, variables: JsonObject, env: Mapping[str, str]) -> Json:
        url, headers, body = self.request(variables, env)
        address = read_address(url, headers)
        poster = self._posters.get(address.url) or Poster(address)
        # Only the first url keeps its connections: each case may have a url of its own.
        if not self._posters:
            self._posters[address.url] = poster
        try:
            reply = await poster.post(body, trace, address.headers, self._method)
        finally:
            if address.url not in self._posters:
                await poster.close()
        if reply.status // 100 != 4 or reply.status in _NOT_ANSWERS:
            check_status(reply, address, f"the headers of the provider {self._name!r}", trace)
        return self._read(reply.text)

    def _read(self, text: str) -> Json:
        value = js.parsed(text)
        value = None if value is js.NOT_JSON else value
        if self._output in (None, "text"):
            return value if self._output is None and js.is_truthy(value) else text
        try:
            found = value_at({"json": value}, parse_path(str(self._output)))
        except NoSuchField as missing:
            raise EvalgateError(
                f"{self._output} is not in the reply: {missing}. The reply was {quote(text, 400)}"
            ) from None
        # promptfoo takes an object with one of these keys for a provider's whole answer.
        if isinstance(found, dict) and found.get("error"):
            raise EvalgateError(f"{self._name} answered with the error {quote(found['error'])}")
        return found["output"] if isinstance(found, dict) and found.get("output") else found


def _json_body(body: Json, variables: JsonObject, env: Mapping[str, str]) -> Json:
    if isinstance(body, str) and (value := js.parsed(body)) is not js.NOT_JSON:
        body = value
    filled = render_all(body, variables, env)
    if not isinstance(filled, str):
        return _with_nested_json(filled)
    if (value := js.parsed(filled)) is js.NOT_JSON:
        escaped = {k: readable(v)[1:-1] if isinstance(v, str) else v for k, v in variables.items()}
        value = js.parsed(render(body, escaped, env))
    return filled if value is js.NOT_JSON else value


def _with_nested_json(value: Json) -> Json:
    """Parse each text that is a JSON object or list, such as a chat prompt."""
    if isinstance(value, dict):
        return {key: _with_nested_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_with_nested_json, value)]
    inner = js.parsed(value) if isinstance(value, str) else None
    return inner if isinstance(inner, dict | list) else value
