"""The gateway to models, and the options for a run, as the settings describe them."""

from typing import TYPE_CHECKING

from evalgate.llm.gateway import Models
from evalgate.pipeline.settings import Settings
from evalgate.targets.base import ModelOptions

if TYPE_CHECKING:
    from evalgate.llm.metering import Metering


def open_metering(settings: Settings) -> "Metering | None":
    """None, and nothing imported, without --record, --replay and --max-cost."""
    if not settings.metering_flags:
        return None
    from evalgate.pipeline.metering import start_metering

    return start_metering(settings)


def open_models(settings: Settings, metering: "Metering | None" = None) -> Models:
    budget = metering.budget if metering else None
    return Models(prices=settings.prices, max_retries=settings.max_retries, budget=budget)


def model_options(settings: Settings) -> ModelOptions:
    return ModelOptions(
        settings.model, settings.judge_model, settings.judge_models, settings.store_prompts
    )
