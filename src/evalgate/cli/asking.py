"""What the commands that read or edit saved things share."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

import typer

from evalgate.cli.output import echo
from evalgate.client.backend import Backend
from evalgate.client.lookup import suite_id_of
from evalgate.definitions.catalog import Catalog
from evalgate.pipeline.backends import open_backend
from evalgate.pipeline.settings import Settings
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.secrets import mask_json

_Answer = TypeVar("_Answer")

AsJson = Annotated[bool, typer.Option("--json", help="Print the reply as JSON.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
SuiteRef = Annotated[str, typer.Argument(metavar="SUITE", help="A saved suite's name or id.")]


def ask(
    settings: Settings,
    question: Callable[[Backend], Awaitable[_Answer]],
    catalog: Catalog | None = None,
) -> _Answer:
    async def asked() -> _Answer:
        async with open_backend(settings, catalog) as backend:
            return await question(backend)

    return asyncio.run(asked())


def call(settings: Settings, operation: str, request: JsonObject) -> Json:
    return ask(settings, lambda backend: backend.call(operation, mask_json(request)))


def call_on_suite(
    settings: Settings,
    operation: str,
    suite: str,
    request: JsonObject | None = None,
    catalog: Catalog | None = None,
) -> Json:
    """`suite` is a name or an id. The request must be masked already."""

    async def perform(backend: Backend) -> Json:
        address = {"id": await suite_id_of(backend, suite)}
        return await backend.call(operation, address | (request or {}))

    return ask(settings, perform, catalog)


def echo_json(value: Json) -> None:
    text = json.dumps(mask_json(value), indent=2)
    # "##" begins a CI runner's commands. It occurs only inside strings, where JSON can escape it.
    echo(text.replace("##", r"\u0023\u0023"))


def answer(reply: Json, as_json: bool, text: str) -> None:
    if as_json:
        echo_json(reply)
    else:
        echo(text)
