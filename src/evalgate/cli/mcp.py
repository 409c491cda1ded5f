"""`evalgate mcp`."""

import os

from evalgate.cli.options import Apps, Cwd, Db, Url
from evalgate.cli.output import echo_error, require_extra
from evalgate.cli.workspace import flows_to_run
from evalgate.pipeline.backends import open_backend
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.settings import load_settings
from evalgate.runner.capture import routed_output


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
