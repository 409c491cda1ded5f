"""`evalgate pull`: a saved definition, read back."""

from contextlib import suppress
from typing import Annotated, Literal

import typer

from evalgate.cli.asking import ask, echo_json
from evalgate.cli.options import Cwd, Db, Url
from evalgate.client.backend import Backend
from evalgate.client.lookup import all_suites
from evalgate.pipeline.settings import load_settings
from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import Json
from evalgate.schema.refusals import NotFound
from evalgate.schema.text import quote


def pull(
    name: Annotated[str, typer.Argument(help="The name of a saved suite, flow or agent.")],
    kind: Annotated[
        Literal["suite", "flow", "agent"] | None,
        typer.Option("--type", help="Which, where they share the name. Default: in this order."),
    ] = None,
    url: Url = None,
    db: Db = None,
    cwd: Cwd = None,
) -> None:
    """Print a saved definition and its hash, as JSON."""
    kinds = [kind] if kind else ["suite", "flow", "agent"]

    async def fetch(backend: Backend) -> Json:
        for each in kinds:
            with suppress(NotFound):
                return await backend.call(f"pull_{each}", {"name": name})
        targets = (await backend.call("list_targets", {}))["targets"]
        names = {t["name"] for t in targets if t["type"] in kinds and t["definition"]}
        if "suite" in kinds:
            names.update(suite["name"] for suite in await all_suites(backend))
        raise NotFound(
            f"no saved {kind or 'suite, flow or agent'} is named {quote(name)}. "
            f"{suggestion(name, names)}"
        )

    echo_json(ask(load_settings(cwd, url=url, db=db), fetch))
