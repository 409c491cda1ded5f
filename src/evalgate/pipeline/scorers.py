"""Runs the project's deferred scorers on the runs that an invocation stored."""

import dataclasses
from typing import TYPE_CHECKING

from evalgate.definitions.catalog import Catalog
from evalgate.pipeline.backends import open_service
from evalgate.pipeline.job import Observer
from evalgate.pipeline.settings import Settings
from evalgate.schema.errors import EvalgateError
from evalgate.schema.results import Results
from evalgate.schema.text import plural, shorten

if TYPE_CHECKING:
    from evalgate.llm.metering import Metering


async def run_scorers(
    settings: Settings,
    catalog: Catalog,
    metering: "Metering | None",
    results: Results,
    observer: Observer,
) -> None:
    """Score the runs in the local store. A failure is a warning, never part of the verdict."""
    stored = [suite.run_id for suite in results.suites if suite.run_id]
    if settings.url or not stored or not catalog.scorers():
        return
    from evalgate.service.jobs import InlineQueue
    from evalgate.service.runs.events import announce_suite_run
    from evalgate.store.lifecycle import errors_of_runs

    # --model is the target's, and never a scorer's.
    service = open_service(dataclasses.replace(settings, model=None), catalog, InlineQueue)
    try:
        if metering:
            metering.enter_aftermath()
        for suite_run_id in stored:
            started = await announce_suite_run(service, suite_run_id)
            with service.store.read() as connection:
                errors = errors_of_runs(connection, started)
            for name, listed in errors.items():
                failed = plural(len(listed), "run")
                observer.warn(f"the scorer {name!r} failed on {failed}: {shorten(listed[0])}")
    except EvalgateError as error:
        observer.warn(f"the scorers did not finish: {error}")
    finally:
        await service.session.close()
        service.store.close()
