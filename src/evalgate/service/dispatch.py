"""Performs an operation by name. Every door comes through here."""

import asyncio
import importlib
import inspect
import threading

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.operations import OPERATIONS
from evalgate.schema.refusals import Forbidden, Invalid
from evalgate.service.context import Caller, Service

_building = threading.Lock()


async def perform(
    service: Service, caller: Caller, name: str, request: JsonObject, *, trusted: bool = False
) -> Json:
    """A handler is `(service, caller, request) -> reply`; a sync one runs off the event loop.

    A `trusted` request was built by evalgate from objects that it has already validated.
    """
    operation = OPERATIONS[name]
    if not caller.has_any(operation.scopes):
        raise Forbidden(
            f"this key lacks the scope {' or '.join(operation.scopes)}. "
            "Make one that has it with `evalgate keys create --scope`.",
            "MISSING_SCOPE",
        )
    handler = getattr(importlib.import_module(f"evalgate.service.{operation.module}"), name)
    try:
        if not trusted:
            request = await asyncio.to_thread(_validated, name, request)
        if inspect.iscoroutinefunction(handler):
            return await handler(service, caller, request)
        return await asyncio.to_thread(handler, service, caller, request)
    except DefinitionError as error:
        raise Invalid(str(error), details=[{"path": error.path, "message": str(error)}]) from None


def request_model(name: str) -> Json:
    module, _, model = OPERATIONS[name].request.partition(".")
    found = getattr(importlib.import_module(f"evalgate.service.requests.{module}"), model)
    # A model is built on first use, which older pydantic cannot do in two threads at once.
    with _building:
        found.model_rebuild()
    return found


def _validated(name: str, request: JsonObject) -> JsonObject:
    from evalgate.service.requests.base import validate

    return validate(request_model(name), request)
