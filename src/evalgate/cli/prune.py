"""`evalgate prune`: deletes old runs and finished jobs from the store."""

import math
import time
from collections import Counter
from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from evalgate.cli.options import Cwd, Db
from evalgate.cli.output import echo, echo_error
from evalgate.pipeline.settings import load_settings
from evalgate.schema.errors import ConfigError
from evalgate.schema.limits import MIB
from evalgate.schema.text import plural

if TYPE_CHECKING:
    from evalgate.store.database import Store

_SECONDS_A_DAY = 86_400
# Rewriting a larger store could keep a run's writes waiting until they give up.
_QUICK_TO_REWRITE = 256 * MIB


def prune(
    keep: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Keep the newest N runs of each suite and flow."),
    ] = None,
    older_than: Annotated[
        float | None,
        typer.Option(min=0, metavar="DAYS", help="Delete only what began longer ago than this."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count what would go, and delete nothing.")
    ] = False,
    cwd: Cwd = None,
    db: Db = None,
) -> None:
    """Delete old runs and finished jobs, and free their space.

    Runs that are still going, baselines, and runs that a review, a human score or a case refers
    to are kept.
    """
    from evalgate.store import retention, space
    from evalgate.store.database import Store

    if keep is None and older_than is None:
        raise ConfigError(
            "prune must be told what is old. Give --keep N, --older-than DAYS or both."
        )
    if older_than is not None and not math.isfinite(older_than):
        raise ConfigError(f"--older-than must be a number of days; got {older_than}")
    settings = load_settings(cwd, db=db)
    if settings.url and not settings.db:
        raise ConfigError(
            "prune works on a database, and this project's runs go to a server. Give the server's "
            "database with --db URL, or --db sqlite:///.evalgate/evalgate.db for the local store."
        )
    before = None if older_than is None else time.time() - older_than * _SECONDS_A_DAY
    with closing(Store(settings.root, settings.db)) as store:
        with store.read() as connection:
            choice = retention.choose(connection, keep, before, [settings.baseline or ""])
            has_jobs = space.has_job_tables(connection)
        size = space.size_of(store)
        counts: Counter[str] = Counter()
        for kind, ids in retention.in_transactions(choice.unwanted):
            if dry_run:
                counts[kind] += len(ids)
                continue
            with store.write(ids[0]) as connection:
                counts[kind] += retention.delete(connection, kind, ids)
        counts["finished job"] = _prune_jobs(store, before, dry_run) if has_jobs else 0
        _clear_spans(store, counts, dry_run)
        gone = ", ".join(plural(count, kind) for kind, count in counts.items() if count)
        echo(f"{'Would delete' if dry_run else 'Deleted'} {gone or 'nothing'} from {store.label}.")
        for reason, count in choice.spared.most_common():
            echo(f"Kept {plural(count, 'older run')}: {reason}.")
        if size and not dry_run:
            _free_space(store, size, is_busy=choice.is_busy)


def _clear_spans(store: "Store", counts: Counter[str], dry_run: bool) -> None:
    from evalgate.store import traces

    with store.read() as connection:
        stale = traces.accounts_to_clear(connection, abandoned=True)
    counts["trace buffer"] = sum(stale.values())
    for account in () if dry_run else stale:
        with store.write(traces.lock(account)) as connection:
            traces.clear_spans(connection, account, abandoned=True)


def _prune_jobs(store: "Store", before: float | None, dry_run: bool) -> int:
    if find_spec("dbos") is None:
        echo_error("warning: finished jobs were left. Deleting them needs the extra `server`.")
        return 0
    from evalgate.worker.finished import prune_jobs

    return prune_jobs(store, before, dry_run=dry_run)


def _free_space(store: "Store", size: int, *, is_busy: bool) -> None:
    from evalgate.store import space

    in_use = is_busy and size > _QUICK_TO_REWRITE
    if fault := "a run is still going" if in_use else space.compact(store):
        echo_error(
            f"warning: the store did not shrink: {fault}. New runs will reuse the space, and "
            "the same command frees it later."
        )
    else:
        store.close()
        echo(f"The store went from {size / MIB:,.2f} to {space.size_of(store) / MIB:,.2f} MiB.")
