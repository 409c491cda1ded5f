"""Calls models, with retries, errors that end the invocation, and usage."""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import field, replace
from typing import TYPE_CHECKING, TypeVar

from evalgate.llm import aws, fitting
from evalgate.llm.billing import current_bill
from evalgate.llm.deployments import usage_of
from evalgate.llm.exchange import Message, Reply, Request
from evalgate.llm.failures import LONGEST_RETRY_AFTER, Failure, ModelError, classify
from evalgate.llm.loading import load_httpx
from evalgate.llm.meter import Exchange, current_meter
from evalgate.llm.names import ModelName, parse_model
from evalgate.llm.prices import Prices
from evalgate.llm.providers import Providers, all_providers, claude
from evalgate.llm.providers.base import MALFORMED, Embedded, Parsed, Tokens
from evalgate.llm.providers.endpoints import Api, Endpoint, Use, find_endpoint
from evalgate.llm.providers.openai import OpenAI
from evalgate.llm.providers.responses import Responses
from evalgate.schema.conversation import Turn
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import Aborted, ConfigError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import Usage
from evalgate.schema.text import plural
from evalgate.schema.thinking import without_thinking
from evalgate.tracing.model_calls import ModelCall, ModelCalls
from evalgate.tracing.time_limits import clocks_stopped
from evalgate.tracing.trace import current_span, current_trace
from evalgate.tracing.transcript import Completion
from evalgate.tracing.waits import Waiting

if TYPE_CHECKING:
    from evalgate.llm.budget import Budget
    from evalgate.llm.pacing import Pacer, Slot
    from evalgate.llm.sending import Pool, Sender

_Answer = TypeVar("_Answer", Parsed, Embedded)

# Doubled each time, so four retries wait about 5 s in all.
_FIRST_BACKOFF = 0.35
_LONGEST_BACKOFF = 8.0
# How long a call may go on being refused with no retry used, while others are served.
_PATIENCE_SECONDS = 600
# After this many calls in a row gave up, retrying would only slow the run down.
_GIVEN_UP_WHEN_DOWN = 16
# How long a refusal stands without asking again. A server outlives a spent quota.
_REFUSAL_SECONDS = 30
_OPENAI_HOSTS = (".openai.com", ".azure.com")

_REMEDIES = {
    "key": "The key was refused: check {key}.",
    "quota": "The quota or credit behind {key} is spent.",
    "model": "The model is unknown there: check its name, and {url} if it is set.",
    "address": "Check {url}, the proxy variables and SSL_CERT_FILE; redirects are not followed.",
}


@dataclass(slots=True)
class _Route:
    """One model, and what has been learned of it."""

    model: ModelName
    endpoint: Endpoint
    sender: "Sender"
    pacer: "Pacer"
    refused: set[str] = field(default_factory=set)
    # The kinds of request for which Chat Completions pointed to Responses.
    moved: set[tuple[bool, str]] = field(default_factory=set)
    fatal: str | None = None
    fatal_until: float = 0.0


class _Moved(Exception):
    """The model takes this request only over Responses."""


class Models:
    def __init__(
        self,
        *,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        max_retries: int = 4,
        budget: "Budget | None" = None,
        providers: Providers | None = None,
        offline: bool = False,
    ) -> None:
        """`providers` are the settings' tables. When `offline`, none needs credentials."""
        self.providers = all_providers(providers)
        self.prices = Prices(prices, providers)
        self._offline = offline
        self._max_retries = max_retries
        self._budget = budget
        self._routes: dict[tuple[ModelName, Api], _Route] = {}
        self._given_up: Counter[str] = Counter()
        self._pool: Pool | None = None

    def check(self, model: str, api: Api = "chat") -> None:
        """Check a model's name, credentials and address, and raise ConfigError if one is unusable.

        Under a budget, the price must be known too.
        """
        name = parse_model(model, self.providers)
        endpoint = self._endpoint(name, api)
        if self._budget:
            self._budget.require_price(str(name), endpoint.url)
        if endpoint.sign_in and not self._offline:
            endpoint.sign_in()

    def is_available(self, model: str) -> bool:
        try:
            self._endpoint(parse_model(model, self.providers), "chat")
        except ConfigError:
            return False
        return True

    async def generate(self, request: Request) -> Reply:
        """Call a model, and retry through an outage.

        Raises Aborted, Unavailable or ModelError. Inside a run, the call joins its trace.
        """
        trace = current_trace()
        waiting = trace.waiting if trace else Waiting()
        calls = trace.model_calls if trace else ModelCalls()
        span = current_span.get()
        made = calls.begin(request.model, span.step_id if span else None)
        try:
            route, (message, stop, tokens, reason) = await self._generate(request, waiting, made)
        except Aborted as error:
            if trace:
                trace.abort(error)
            raise
        except (Unavailable, ModelError) as error:
            calls.end(made, None if isinstance(error, ModelError) and error.filtered else error)
            raise
        except BaseException:
            calls.give_up(made)
            raise
        calls.end(made)
        for index, call in enumerate(message.calls):
            call.id = call.id or f"call_{len(request.messages)}_{index}"
        usage = self._bill(route, tokens)
        if trace and not trace.closed:
            trace.run.usage.append(usage)
            trace.seen = True
            trace.dialogue.completions.append(_completion(made.began, request, message))
        return Reply(message, stop, usage, reason)

    async def is_recorded(self, request: Request) -> bool:
        """Whether the case's recording holds a reply to this request that is yet to be served."""
        meter, trace = current_meter(), current_trace()
        if not (meter and meter.has_recording):
            return False
        route = await self._route(request.model, trace.waiting if trace else Waiting())
        return meter.holds(route.endpoint.url, json.dumps(_build(route, request, set())).encode())

    async def _generate(
        self, request: Request, waiting: Waiting, made: ModelCall
    ) -> tuple[_Route, Parsed]:
        """Call a model over the API that takes the request."""
        route = await self._route(request.model, waiting)
        endpoint, meter = route.endpoint, current_meter()
        name = endpoint.provider.model_behind(route.model.name)
        is_recording = meter is not None and meter.has_recording
        if is_recording and claude.version(name) and request.params.get("max_tokens") is None:
            # A recording that was made with no room for thinking stays valid.
            tight = replace(request, params=request.params | {"max_tokens": claude.ANSWER_TOKENS})
            request = tight if await self.is_recorded(tight) else request
        if not isinstance(endpoint.protocol, OpenAI):
            return route, await self._complete(route, request, waiting, made)
        kind = bool(request.tools), str(request.params.get("reasoning_effort"))
        # Another host may translate for the model, and may have no Responses API.
        is_openais = endpoint.provider.kind == "azure" or endpoint.host.endswith(_OPENAI_HOSTS)
        if not (
            (is_openais and fitting.needs_responses(name, request))
            or fitting.continues_responses(request)
            or (kind in route.moved and not is_recording)
        ):
            try:
                return route, await self._complete(route, request, waiting, made, can_move=True)
            except _Moved:
                route.moved.add(kind)
        route = await self._route(request.model, waiting, "responses")
        return route, await self._complete(route, request, waiting, made)

    async def _complete(
        self,
        route: _Route,
        request: Request,
        waiting: Waiting,
        made: ModelCall,
        *,
        can_move: bool = False,
    ) -> Parsed:
        protocol = route.endpoint.protocol
        left_out = {"stop"} if isinstance(protocol, Responses) else set()

        def build(refused: Set[str]) -> JsonObject:
            if can_move and "chat" in refused:
                raise _Moved
            left_out.update(refused)
            return _build(route, fitting.without_refused(request, refused), refused)

        reply = await self._call_with_retries(route, build, protocol.parse, waiting, made)
        return fitting.cut_at_stop(reply, request) if "stop" in left_out else reply

    async def embed(self, model: str, texts: Sequence[str]) -> list[Json]:
        """Call an embedding model for a grader, and return its vectors unchecked.

        Retries and raises as `generate` does. Its usage goes on the current bill.
        """
        waiting = Waiting()
        route = await self._route(model, waiting, "embeddings")
        adapter = route.endpoint.embeddings
        assert adapter

        async def embed_batch(batch: Sequence[str]) -> list[Json]:
            vectors, tokens = await self._call_with_retries(
                route, lambda _: adapter.build(route.model.name, batch), adapter.parse, waiting
            )
            self._bill(route, tokens)
            return vectors

        size = route.endpoint.most_texts or len(texts) or 1
        batches = (texts[start : start + size] for start in range(0, len(texts), size))
        return [vector for batch in batches for vector in await embed_batch(batch)]

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    def _bill(self, route: _Route, tokens: Tokens) -> Usage:
        usage = usage_of(self.prices, route.model, tokens, route.endpoint.url)
        if (bill := current_bill()) is not None:
            bill.append(usage)
        return usage

    async def _route(self, text: str, waiting: Waiting, api: Api = "chat") -> _Route:
        try:
            model = parse_model(text, self.providers)
            if (model, api) not in self._routes:
                # Loading httpx and the prices is no case's latency. Yielding first lets the
                # cases that started together all stop their clocks.
                with waiting.backing_off(f"preparing to call {model}"):
                    await asyncio.sleep(0)
                    if (model, api) not in self._routes:
                        self._routes[model, api] = self._open(model, api)
        except ConfigError as error:
            raise Aborted(str(error)) from None
        return self._routes[model, api]

    def _endpoint(self, model: ModelName, api: Api) -> Endpoint:
        return find_endpoint(self.providers[model.provider], Use(model.name, api, self._offline))

    def _open(self, model: ModelName, api: Api) -> _Route:
        load_httpx()
        from evalgate.llm.pacing import pacer_of
        from evalgate.llm.sending import Pool, Sender

        endpoint = self._endpoint(model, api)
        self._pool = self._pool or Pool()
        try:
            sender = Sender(self._pool, endpoint)
        except ValueError as error:
            failure = Failure("address", f"cannot be reached: {error}")
            raise ConfigError(_explain(model, endpoint, failure)) from None
        self.prices.cost(str(model), 0, 0, url=endpoint.url)
        return _Route(model, endpoint, sender, pacer_of(endpoint.provider, endpoint.url))

    async def _call_with_retries(
        self,
        route: _Route,
        build: Callable[[Set[str]], JsonObject],
        parse: Callable[[Json], _Answer],
        waiting: Waiting,
        made: ModelCall | None = None,
    ) -> _Answer:
        """Send what `build` makes, without the features that the model turns out to refuse."""
        provider = route.model.provider
        is_down = self._given_up[provider] >= _GIVEN_UP_WHEN_DOWN
        tries = retries = 0
        began = last_tried = time.monotonic()
        # A recording must not depend on what other cases had learned by then.
        meter = current_meter()
        refused = set() if meter and meter.has_recording else set(route.refused)
        body = build(refused)
        while time.monotonic() >= route.fatal_until:
            payload = json.dumps(body).encode()
            with route.pacer.slot(str(route.model), payload, self._max_retries, made) as slot:
                result = await self._attempt(route, slot, parse, waiting)
                if not isinstance(result, Failure):
                    slot.answered()
                    self._given_up[provider] = 0
                    route.refused |= refused - fitting.PASSING_REFUSALS
                    return result
                reason = _explain(route.model, route.endpoint, result)
                waiting.lost(slot.seconds_in_flight, reason)
                only_waits = result.throttled and slot.refused(result, reason, last_tried)
            tries, last_tried = tries + 1, time.monotonic()
            if result.kind in _REMEDIES and not result.feature:
                route.fatal, route.fatal_until = reason, time.monotonic() + _REFUSAL_SECONDS
            elif result.kind != "outage":
                refused.update([result.feature] if result.feature else [])
                sent, body = body, build(refused)
                if body == sent:
                    too_long, filtered = result.kind == "too_long", result.kind == "filtered"
                    raise ModelError(reason, too_long=too_long, filtered=filtered)
            elif (result.retry_after or 0) > LONGEST_RETRY_AFTER:
                raise Unavailable(f"{reason} (it asks for a wait of {result.retry_after:,.0f} s)")
            elif only_waits and self._max_retries and last_tried - began < _PATIENCE_SECONDS:
                continue
            elif is_down or retries >= self._max_retries:
                self._given_up[provider] += 1
                raise Unavailable(f"{reason} (tried {plural(tries, 'time')})")
            else:
                if not result.throttled:  # Else the provider's pause is the wait.
                    with waiting.backing_off(reason), clocks_stopped():
                        await asyncio.sleep(_backoff(retries, result.retry_after))
                retries += 1
        raise Aborted(route.fatal)

    async def _attempt(
        self, route: _Route, slot: "Slot", parse: Callable[[Json], _Answer], waiting: Waiting
    ) -> _Answer | Failure:
        body = slot.body
        name, url = str(route.model), route.endpoint.url
        meter = current_meter()
        ticket = meter.begin(url, body, name) if meter else None
        if ticket and (recorded := ticket.recorded):
            return _read(parse, recorded.status, recorded.headers, recorded.body)
        await slot.wait(waiting)
        if time.monotonic() < route.fatal_until:
            raise Aborted(route.fatal)
        if not slot.was_given:
            raise Unavailable(f"{route.pacer.last_refusal} (it keeps refusing every call)")
        started = time.perf_counter()
        with waiting.calling(route.endpoint.host):
            response = await route.sender.send(body)
        if isinstance(response, Failure):
            return response
        seconds = time.perf_counter() - started
        result = _read(parse, *response)
        if ticket and (not isinstance(result, Failure) or result.kind != "outage"):
            tokens = None if isinstance(result, Failure) else result.tokens
            cost = usage_of(self.prices, route.model, tokens, url).cost_usd if tokens else None
            content_type = response.headers.get("content-type", "")
            kept = aws.kept_headers(response.headers)
            exchange = Exchange(response.status, content_type, response.body, seconds, kept)
            ticket.finish(exchange, cost)
        return result


def _build(route: _Route, request: Request, refused: Set[str]) -> JsonObject:
    """Build a request that suits the model behind a deployment, and names the deployment."""
    name, endpoint = route.model.name, route.endpoint
    behind = endpoint.provider.model_behind(name)
    body = endpoint.protocol.build(behind, request, refused)
    return body | {"model": name} if behind != name and "model" in body else body


def _completion(began: int, request: Request, reply: Message) -> Completion:
    spoken = (message for message in request.messages if message.role in ("user", "assistant"))
    history = [
        Turn(m.role, (m.text if m.role == "user" else without_thinking(m.text)).strip())
        for m in spoken
    ]
    if request.messages and request.messages[-1].role == "assistant":
        return Completion(
            began, history[:-1], without_thinking(request.messages[-1].text + reply.text).strip()
        )
    return Completion(began, history, without_thinking(reply.text).strip())


def _read(
    parse: Callable[[Json], _Answer], status: int, headers: Mapping[str, str], body: bytes
) -> _Answer | Failure:
    text = body.decode(errors="replace")
    if 200 <= status < 300:
        with suppress(*MALFORMED):
            reply = json.loads(text)
            answer = parse(reply)
            counted = aws.tokens_in(headers) if answer.tokens.input is None else None
            return answer._replace(tokens=(counted or answer.tokens)._replace(reply=reply))
    return classify(status, headers, text)


# Its own generator, so that a retry does not disturb a target that seeded the global one.
_jitter = random.Random().uniform


def _backoff(retries: int, retry_after: float | None) -> float:
    if retry_after is not None:
        return retry_after + _jitter(0, 0.1 + retry_after / 10)
    return min(_FIRST_BACKOFF * 2.0 ** min(retries, 10), _LONGEST_BACKOFF) * _jitter(0.7, 1.3)


def _explain(model: ModelName, endpoint: Endpoint, failure: Failure) -> str:
    happened = f"{model}: {endpoint.host} {failure.detail}"
    if failure.kind not in _REMEDIES:
        return happened
    remedy = _REMEDIES[failure.kind].format(key=endpoint.key_source, url=endpoint.url_source)
    return f"{happened.rstrip('.')}. {remedy}"
