"""Performs an operation by name, for the server, the dashboard, commands and `Client` alike."""

import asyncio
import functools
import importlib
import inspect
import typing
from types import ModuleType
from typing import Any

from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Forbidden, Invalid, Refusal
from evalgate.schema.secrets import mask
from evalgate.service.context import Caller, Service
from evalgate.service.operation import LAST
from evalgate.service.operations import OPERATIONS, asks_a_model


async def perform(service: Service, caller: Caller, name: str, request: object) -> Json:
    """Call the operation's handler, `(service, caller, request) -> reply`, off the loop if sync.

    A request given as JSON is validated. One that has the handler's own type already is not.
    """
    require_scope(caller, name)
    handler = handler_of(name)
    try:
        if isinstance(request, dict):
            if LAST in request.values():
                from evalgate.service.last import with_last_resolved

                request = await asyncio.to_thread(
                    with_last_resolved, service, caller, name, request
                )
            request = await asyncio.to_thread(_validated, name, request)
        if asks_a_model(name, getattr(request, "cached", False)):
            return await _perform_metered(service, caller, name, request)
        if inspect.iscoroutinefunction(handler):
            return await handler(service, caller, request)
        return await asyncio.to_thread(handler, service, caller, request)
    except DefinitionError as error:
        raise Invalid(str(error), details=[{"path": error.path, "message": str(error)}]) from None


def require_scope(caller: Caller, name: str) -> None:
    scopes = OPERATIONS[name].scopes
    if not caller.has_any(scopes):
        raise Forbidden(
            f"this key lacks the scope {' or '.join(scopes)}. "
            "Make one that has it with `evalgate keys create --scope`.",
            "MISSING_SCOPE",
        )


async def _perform_metered(service: Service, caller: Caller, name: str, request: object) -> Json:
    try:
        with service.session.unrecorded("this request"):
            return await handler_of(name)(service, caller, request)
    except (Refusal, DefinitionError):
        raise
    except ConfigError as error:
        raise Invalid(mask(str(error))) from None


def handler_of(name: str) -> Any:
    return getattr(_module_of(name), name)


@functools.cache
def _module_of(name: str) -> ModuleType:
    return importlib.import_module(OPERATIONS[name].module)


@functools.cache
def request_model(name: str) -> Any:
    return typing.get_type_hints(handler_of(name))["request"]


def reply_type(name: str) -> Any:
    return typing.get_type_hints(handler_of(name), include_extras=True)["return"]


def _validated(name: str, request: JsonObject) -> object:
    from evalgate.service.request import validate

    return validate(request_model(name), request)
