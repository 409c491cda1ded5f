"""The gateway to models, and the options for a run, as the settings describe them."""

from evalgate.llm.gateway import Models
from evalgate.pipeline.settings import Settings
from evalgate.targets.runtime import ModelOptions


def open_models(settings: Settings) -> Models:
    return Models(prices=settings.prices, max_retries=settings.max_retries)


def model_options(settings: Settings) -> ModelOptions:
    return ModelOptions(
        settings.model, settings.judge_model, settings.judge_models, settings.store_prompts
    )
