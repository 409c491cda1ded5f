"""`evalgate view`: the dashboard, for the person at this machine."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalgate.cli.extras import require_extra
from evalgate.cli.options import Apps, Cwd, Db
from evalgate.cli.output import echo
from evalgate.cli.serve import until_stopped
from evalgate.pipeline.settings import load_settings

if TYPE_CHECKING:
    from evalgate.service.context import Service


def view(
    db: Db = None,
    apps: Apps = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 0,
    cwd: Cwd = None,
) -> None:
    """Serve the dashboard on loopback, and print a link that signs you in."""
    require_extra("view", "server", "dbos", "fastapi", "uvicorn")
    from evalgate.server.dashboard.access import OneTimeLink
    from evalgate.server.listening import address_of, listen, serve_http

    settings = load_settings(cwd, db=db, apps=apps)
    with listen("127.0.0.1", port) as listener:
        address = address_of(listener)
        link = OneTimeLink(lambda path: echo(f"Open this link, which works once: {address}{path}"))

        async def answer(service: "Service") -> None:
            echo(f"Showing {service.store.label}. Ctrl-C stops.")
            link.renew()
            await serve_http(service, listener, link)

        until_stopped(settings, answer, works=True)
