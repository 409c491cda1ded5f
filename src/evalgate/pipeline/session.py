"""Opens the session that the settings describe."""

from evalgate.llm.gateway import Models
from evalgate.pipeline.settings import Settings
from evalgate.runner.session import Session
from evalgate.targets.base import ModelOptions


def open_session(settings: Settings, *, metered: bool = True) -> Session:
    """Open a session, before suites load: under --replay, an app may need a key on import."""
    metering, flags = None, settings.metering_flags if metered else ""
    if flags:
        from evalgate.pipeline.metering import start_metering

        metering = start_metering(settings)
    budget = metering.budget if metering else None
    return Session(
        Models(prices=settings.prices, max_retries=settings.max_retries, budget=budget),
        ModelOptions(
            settings.model, settings.judge_model, settings.judge_models, settings.store_prompts
        ),
        settings.concurrency,
        settings.timeout,
        metering,
        flags,
    )
