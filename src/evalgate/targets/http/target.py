"""`http_target`: a service in any language, tested in its own request and reply shape."""

import asyncio
import json
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from evalgate.llm.meter import current_meter
from evalgate.schema.errors import Aborted, ConfigError, DefinitionError, EvalgateError, Unavailable
from evalgate.schema.jsonpath import JsonPath, NoSuchField, format_path, parse_path, value_at
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import Usage
from evalgate.schema.text import quote, shorten
from evalgate.targets.base import Runtime, TakeTurn, Target, TurnInput, current_runtime
from evalgate.targets.http.address import Address, read_address
from evalgate.targets.http.body import Body, TurnLeftOut, as_body
from evalgate.targets.recording import after_seed, record_context, record_messages
from evalgate.targets.unasked import Unasked
from evalgate.tracing.trace import Trace

if TYPE_CHECKING:
    from evalgate.targets.http.sending import Poster, Reply

_OUTAGES = (429, 502, 503, 504)
_REFUSALS = (401, 403)
_EXCERPT = 400


class HttpTarget(Target):
    """A service that is called over HTTP.

    It has no wire form, so neither a store nor a request to a server can hold one.
    """

    is_remote = True
    serves_mocks = False

    def __init__(
        self,
        name: str,
        address: Address,
        body: Body | None,
        paths: dict[str, JsonPath],
        otel: bool = False,
    ) -> None:
        self.name = name
        self.otel, self.reports_usage = otel, "usage" in paths
        self._address = address
        self._body = body
        self._paths = paths
        self._poster: Poster | None = None

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        self._open()

    def intercepts(self, tool_name: str, runtime: Runtime) -> NoReturn:
        subject = f"the mock for {shorten(tool_name)!r}" if tool_name else "a replay"
        raise DefinitionError(
            f"{subject} cannot be served: {self.name} is an http_target, whose tools run inside "
            "the service. Remove tool_mocks and any checkpoint, and fake the tool there.",
            path="input.toolMocks",
        )

    def refuse_unasked(
        self, variables: JsonObject, messages: list[JsonObject], unasked: Unasked
    ) -> None:
        if self._body is None:
            unasked.refuse_answers(variables, self.name, "send it with body=")
            unasked.refuse_answers_in_metadata(variables, self.name)

    def ignores(self, variable: str) -> bool:
        return self._body is not None and self._body.leaves_out(variable)

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        if self._body:
            self._body.check(variables, messages)
        return []

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        if self._body is None:
            return await self._send(trace, {"variables": variables, "messages": messages})
        return await self._send(trace, await self._body.build(variables, messages, trace.run.id))

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        return self.check_input(variables | {"message": ""}, messages)

    def converse(self, trace: Trace) -> TakeTurn:
        async def speak(turn: TurnInput) -> object:
            return await self._send(trace, await self._request_for(turn, trace))

        return speak

    async def _request_for(self, turn: TurnInput, trace: Trace) -> Json:
        if self._body is None:
            sent = {"variables": turn.variables, "messages": turn.messages}
            return sent | {"sessionId": turn.session_id}
        try:
            return await self._body.for_turn(turn)
        except TurnLeftOut as cause:
            trace.abort(
                Aborted(
                    f"http_target {self.name!r} could not receive the turns of case "
                    f"{shorten(trace.run.case_name)!r}: {cause}. Have it send messages, or "
                    'variables["message"], which holds the turn.'
                )
            )

    async def _send(self, trace: Trace, sent: Json) -> object:
        request, meter = None, current_meter() if self.otel or self.reports_usage else None
        if self.otel:
            from evalgate.targets.remote import begin_request

            request = begin_request(trace)
        elif meter:
            meter.admit_remote()
        poster, headers = self._open(), {"traceparent": request.traceparent} if request else {}
        trace.start_clock()
        try:
            reply = await poster.post(json.dumps(sent).encode(), trace, headers)
        except asyncio.CancelledError:
            if meter:
                meter.charge_remote(None)
            raise
        trace.stop_clock()
        try:
            check_status(reply, self._address, f"the headers= of http_target {self.name!r}", trace)
            value = self._parse(reply)
            output = self._at("output", value) if "output" in self._paths else value
            usage = self._usage(value) if self.reports_usage else None
        except EvalgateError as error:
            # The spans of a request that failed show what it spent, and whose fault it was.
            if request and not isinstance(error, Aborted | Unavailable):
                await request.collect()
            raise
        run = trace.run
        passages, ids = len(run.context), run.context_ids
        if request:
            await request.collect(output, usage=usage)
        elif usage is not None:
            run.usage += usage
            if meter:
                meter.charge_remote(usage)
        if "messages" in self._paths:
            _record_turns(self._at("messages", value), run.messages)
        if "context" in self._paths and (found := self._at("context", value)) is not None:
            # What the reply gives takes the place of what the spans did.
            run.context[passages:], run.context_ids = [], ids
            for part in ("context", "ranking"):
                run.unknown.pop(part, None)
            record_context(found if isinstance(found, list) else [found])
        return output

    def _usage(self, value: Json) -> list[Usage]:
        from evalgate.targets.http.usage import read_usage

        found, path = self._at("usage", value), self._paths["usage"]
        around = [value_at(value, path[:end]) for end in reversed(range(len(path)))]
        return read_usage(found, around, current_runtime().models.prices)

    def _open(self) -> "Poster":
        if self._poster is None:
            from evalgate.targets.http.sending import Poster

            try:
                self._poster = Poster(self._address)
            except ValueError as error:
                raise ConfigError(
                    f"{self._address.shown} cannot be reached: {shorten(str(error))}. "
                    "Check the url, the proxy variables and SSL_CERT_FILE."
                ) from None
        return self._poster

    def _parse(self, reply: "Reply") -> Json:
        try:
            value = json.loads(reply.text.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            if not self._paths:
                return reply.text
            raise EvalgateError(
                f"{next(iter(self._paths))}= is a path into JSON, but {self._address.shown} "
                f"answered with something else: {quote(reply.text, _EXCERPT)}"
            ) from None
        # Plain text such as 1.50 only happens to be JSON, and must stay as it was written.
        meant = self._paths or isinstance(value, dict | list) or "json" in reply.content_type
        return value if meant else reply.text

    def _at(self, argument: str, value: Json) -> Json:
        path = self._paths[argument]
        try:
            return value_at(value, path)
        except NoSuchField as missing:
            raise EvalgateError(
                f"{argument}={format_path(path)!r} is not in the reply: {missing}. "
                f"The reply was {quote(value, _EXCERPT)}"
            ) from None


def check_status(reply: "Reply", address: Address, headers: str, trace: Trace) -> None:
    """Raise unless the request succeeded. `headers` says where a refused key is given."""
    if 200 <= reply.status < 300:
        return
    answered = f"{address.shown} answered {reply.status}"
    if reply.status < 400:
        moved = shorten(reply.location.partition("?")[0]) or "another address"
        raise EvalgateError(
            f"{answered}, a redirect to {moved}. Redirects are not followed: "
            "give http_target the final url."
        )
    if said := " ".join(shorten(reply.text, _EXCERPT).split()):
        answered += f": {said}"
    if reply.status in _REFUSALS:
        trace.abort(Aborted(f"{answered}. Check {headers}."))
    raise (Unavailable if reply.status in _OUTAGES else EvalgateError)(answered)


def _record_turns(found: Json, seeded: list[JsonObject]) -> None:
    turns = found if isinstance(found, list) else [found]
    try:
        record_messages(after_seed(turns, seeded))
    except TypeError:
        raise EvalgateError(
            'messages= must lead to OpenAI- or Anthropic-style messages, such as [{"role": '
            f'"assistant", "content": ...}}], but the reply has {quote(found, _EXCERPT)} there'
        ) from None


def http_target(
    name: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: Callable[..., Any] | Mapping[str, Any] | list[Any] | None = None,
    output: str | None = None,
    messages: str | None = None,
    context: str | None = None,
    usage: str | None = None,
    otel: bool = False,
) -> HttpTarget:
    """A target that POSTs `body(variables, messages)` as JSON, once a run or once a turn.

    `body` may also be JSON with `{{variable}}` placeholders. `output`, `messages`, `context` and
    `usage` are paths into the reply. With `otel`, the service's OpenTelemetry spans become the
    run's trace. Headers are never stored.
    """
    if not isinstance(name, str) or not name.strip() or "://" in name:
        raise DefinitionError('http_target takes a name first: http_target("support", url)')
    given = {"output": output, "messages": messages, "context": context, "usage": usage}
    try:
        address = read_address(url, headers)
        if not isinstance(otel, bool):
            raise DefinitionError("otel must be True or False; the port is the setting otlp_port")
        if otel and "traceparent" in address.headers:
            raise DefinitionError("otel=True sends a traceparent of its own; remove that header")
        builder = None if body is None else as_body(body)
        paths = {key: _path(key, text) for key, text in given.items() if text is not None}
    except DefinitionError as error:
        raise error.within(f"http_target {shorten(name)!r}") from None
    return HttpTarget(name, address, builder, paths, otel)


def _path(argument: str, text: object) -> JsonPath:
    if not isinstance(text, str):
        raise DefinitionError(
            f'{argument} must be a path into the reply, such as "data.{argument}"'
        )
    try:
        return parse_path(text)
    except DefinitionError as error:
        raise error.within(argument) from None
