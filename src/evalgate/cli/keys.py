"""`evalgate keys`: who may use a server."""

from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalgate.cli.options import Cwd, Db
from evalgate.cli.output import echo, echo_error
from evalgate.pipeline.settings import load_settings
from evalgate.reports.terminal import table
from evalgate.service.operation import SCOPES

if TYPE_CHECKING:
    from evalgate.store.accounts import ApiKey
    from evalgate.store.database import Store

commands = typer.Typer(help="Create, list and revoke a server's API keys.", no_args_is_help=True)


@commands.command()
def create(
    account: Annotated[
        str, typer.Option(metavar="NAME", help="The only account that the key sees.")
    ] = "default",
    scopes: Annotated[
        list[str] | None,
        typer.Option(
            "--scope", metavar="SCOPE", help=f"{', '.join(SCOPES)}. Repeatable. Default: all."
        ),
    ] = None,
    daily_limit: Annotated[
        int | None, typer.Option(min=0, max=2**31 - 1, metavar="N", help="Suite runs a UTC day.")
    ] = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Print a new key. Only its hash is stored, so it is never shown again."""
    from evalgate.service.accounts.keys import create_key

    with closing(_open_store(cwd, db)) as store:
        echo(create_key(store, account, scopes or (), daily_limit))


@commands.command("list")
def list_(db: Db = None, cwd: Cwd = None) -> None:
    """List the keys, oldest first."""
    from evalgate.service.accounts.keys import all_keys

    with closing(_open_store(cwd, db)) as store:
        keys = all_keys(store)
    headers = ("ID", "ENDS IN", "ACCOUNT", "CREATED", "STATUS", "DAILY LIMIT", "SCOPES")
    none = f"{store.label} has no keys. `evalgate keys create` makes one."
    echo(table(headers, map(_row, keys)) if keys else none)


@commands.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="ID", help="A key's id, or the key itself.")],
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Refuse a key from now on."""
    from evalgate.service.accounts.keys import revoke_key

    with closing(_open_store(cwd, db)) as store:
        echo(f"{revoke_key(store, key)}: revoked")


def _open_store(cwd: Path | None, db: str | None) -> "Store":
    from evalgate.store.database import Store

    settings = load_settings(cwd, db=db)
    store = Store(settings.root, settings.db)
    if settings.url and not settings.db:
        echo_error(f"warning: these are the keys of {store.label}. A server's need its --db.")
    return store


def _row(key: "ApiKey") -> list[object]:
    created = f"{datetime.fromtimestamp(key.created_at):%Y-%m-%d %H:%M}"
    status = "active" if key.revoked_at is None else "revoked"
    limit = "none" if key.daily_limit is None else key.daily_limit
    return [key.id, key.ending, key.account, created, status, limit, ",".join(key.scopes)]
