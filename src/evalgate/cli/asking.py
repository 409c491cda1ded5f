"""Shared by the commands that call a backend: their flags, their calls and their output."""

import asyncio
import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import typer

from evalgate.cli.options import Cwd, Db, Url
from evalgate.cli.output import echo
from evalgate.client.backend import Backend, suite_id_of
from evalgate.definitions.catalog import Catalog
from evalgate.pipeline.session import open_backend
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.secrets import mask_json

_Result = TypeVar("_Result")
_Command = Callable[..., Any]

AsJson = Annotated[bool, typer.Option("--json", help="Print the reply as JSON.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
SuiteRef = Annotated[str, typer.Argument(metavar="SUITE", help="A saved suite's name or id.")]


class Output(NamedTuple):
    """What a command prints: `reply` under --json, and otherwise `text`."""

    reply: Json
    text: str
    exit_code: int = 0


def with_settings(command: _Command, overrides: Sequence[str] = ()) -> _Command:
    """Add --url, --db and --cwd to a command, and pass it the `Settings` as its first argument.

    One that returns an `Output` also gains --json. `overrides` names its own flags that are
    settings too, as --app always is.
    """
    signature = inspect.signature(command)
    prints = signature.return_annotation is Output
    shared: list[tuple[str, object, object]] = [("as_json", AsJson, False)] if prints else []
    shared += [("url", Url, None), ("db", Db, None), ("cwd", Cwd, None)]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=flag)
        for name, flag, default in shared
    ]
    parameters = [*list(signature.parameters.values())[1:], *added]

    @functools.wraps(command)
    def invoke(*, url: Url, db: Db, cwd: Cwd, **given: Any) -> Any:
        flags = {name: given.get(name) for name in ("apps", *overrides)}
        settings = load_settings(cwd, url=url, db=db, **flags)
        if not prints:
            return command(settings, **given)
        as_json = given.pop("as_json")
        reply, text, exit_code = command(settings, **given)
        if as_json:
            echo_json(reply)
        else:
            echo(text)
        return exit_code

    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {each.name: each.annotation for each in parameters}
    return invoke


class BackendCommands(typer.Typer):
    """A group in which every command is wrapped by `with_settings`."""

    def command(
        self, name: str | None = None, *, overrides: Sequence[str] = (), **options: Any
    ) -> Callable[[_Command], Any]:
        register = super().command(name, **options)
        return lambda command: register(with_settings(command, overrides))


def ask(
    settings: Settings,
    work: Callable[[Backend], Awaitable[_Result]],
    catalog: Catalog | None = None,
) -> _Result:
    """Open the backend, run `work` on it, and close it."""

    async def run() -> _Result:
        async with open_backend(settings, catalog) as backend:
            return await work(backend)

    return asyncio.run(run())


def call(settings: Settings, operation: str, request: JsonObject) -> Json:
    return ask(settings, lambda backend: backend.call(operation, mask_json(request)))


def call_on_suite(
    settings: Settings,
    operation: str,
    suite: str,
    request: JsonObject | None = None,
    catalog: Catalog | None = None,
) -> Json:
    """Call an operation on a suite, given by name or id. The request must be masked already."""

    async def perform(backend: Backend) -> Json:
        address = {"id": await suite_id_of(backend, suite)}
        return await backend.call(operation, address | (request or {}))

    return ask(settings, perform, catalog)


def echo_json(value: Json) -> None:
    text = json.dumps(mask_json(value), indent=2)
    # "##" begins a CI runner's commands. It occurs only inside strings, where JSON can escape it.
    echo(text.replace("##", r"\u0023\u0023"))
