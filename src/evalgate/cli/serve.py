"""`evalgate serve`, `worker`, `view` and `mcp`: the commands that run until they are stopped."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from evalgate.cli.options import Apps, Cwd, Db, Url
from evalgate.cli.output import echo, echo_error, require_extra
from evalgate.cli.workspace import flows_to_run
from evalgate.definitions.discovery import load_apps
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.session import guarded_imports, open_backend
from evalgate.pipeline.settings import Settings, load_settings
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import Interrupted

if TYPE_CHECKING:
    from evalgate.service.context import Service

_Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]


def serve(
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    port: _Port = 8000,
    db: Db = None,
    apps: Apps = None,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave queued runs to `evalgate worker`.")
    ] = False,
    cwd: Cwd = None,
) -> None:
    """Serve the HTTP API and the dashboard, and work through queued runs."""
    require_extra("serve", "server", "dbos", "starlette", "uvicorn")
    from evalgate.server.app import address_of, listen, serve_http

    settings = load_settings(cwd, db=db, apps=apps)
    with listen(host, port) as listener:

        async def answer(service: "Service") -> None:
            echo(f"Serving {service.store.label} at {address_of(listener)}")
            await serve_http(service, listener)

        until_stopped(settings, answer, works=not no_worker)


def worker(db: Db = None, apps: Apps = None, cwd: Cwd = None) -> None:
    """Work through the runs that a server on the same database has queued."""
    require_extra("worker", "server", "dbos")

    async def wait(service: "Service") -> None:
        echo(f"Working on the queue in {service.store.label}")
        await asyncio.Event().wait()

    until_stopped(load_settings(cwd, db=db, apps=apps), wait, works=True)


def until_stopped(
    settings: Settings, main: "Callable[[Service], Awaitable[None]]", *, works: bool
) -> None:
    from evalgate.worker.hosting import hosted_service

    async def host() -> None:
        async with hosted_service(settings, catalog, works=works) as service:
            await main(service)

    os.chdir(settings.folder)
    if flags := settings.metering_flags:
        off = " and ".join(f"EVALGATE_{flag[2:].upper()}=off" for flag in flags.split(" and "))
        echo_error(
            f"The settings put {flags} in force for each run that this process makes. "
            f"If that is meant only for the gate, set {off.replace('-', '_')}."
        )
    # As in the gate, a target that prints, exits or blocks the loop harms only its own case.
    with EventLoop() as session, routed_output(echo_error):
        try:
            with guarded_imports(settings):
                workspace = load_apps(settings.root, settings.folder, settings.apps)
            workspace.require_loaded()
            catalog = workspace.catalog.for_requests()
            session.run(host())
        except Interrupted:
            echo_error("Stopped while loading the apps.")


def view(db: Db = None, apps: Apps = None, port: _Port = 0, cwd: Cwd = None) -> None:
    """Serve the dashboard on loopback, and print a link that signs you in."""
    require_extra("view", "server", "dbos", "starlette", "uvicorn")
    from evalgate.server.app import address_of, listen, serve_http
    from evalgate.server.dashboard.access import OneTimeLink

    settings = load_settings(cwd, db=db, apps=apps)
    with listen("127.0.0.1", port) as listener:
        address = address_of(listener)
        link = OneTimeLink(lambda path: echo(f"Open this link, which works once: {address}{path}"))

        async def answer(service: "Service") -> None:
            echo(f"Showing {service.store.label}. Ctrl-C stops.")
            link.renew()
            await serve_http(service, listener, link)

        until_stopped(settings, answer, works=True)


def mcp(url: Url = None, db: Db = None, apps: Apps = None, cwd: Cwd = None) -> None:
    """Offer runs, scores and datasets to an agent, as MCP tools over stdio."""
    require_extra("mcp", "mcp", "mcp")
    from evalgate.mcp.server import LoadedSources, ToolServer

    settings = load_settings(cwd, url=url, db=db, apps=apps)

    async def serve() -> None:
        async with open_backend(settings, catalog) as backend:
            await ToolServer(backend, stdout, sources).run_stdio_async()

    with open(os.dup(1), "w", encoding="utf-8", newline="\n") as stdout:
        # For good, and before the apps load: C code, children and exit handlers print too.
        os.dup2(2, 1)
        catalog = flows_to_run(settings, apps)
        sources = None if settings.url else LoadedSources()
        with EventLoop() as session, routed_output(echo_error):
            session.run(serve())
