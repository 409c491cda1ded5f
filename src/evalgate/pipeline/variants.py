"""Chooses the variants that an invocation runs. One that is asked for must exist."""

from collections import Counter
from collections.abc import Sequence

from evalgate.definitions.suite import Suite
from evalgate.definitions.variants import refuse_other_model
from evalgate.pipeline.settings import Settings
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.text import shorten
from evalgate.schema.variants import is_selected, names_of


def choose_variants(
    suites: Sequence[Suite], settings: Settings, asked: Sequence[str] = ()
) -> list[list[Suite]]:
    """List each suite in those of its variants that are selected, or else as it is."""
    every = [suite.in_variants(settings.models, asked) for suite in suites]
    known = {name for runs in every for run in runs for name in names_of(run.variant_name)}
    for name in asked:
        if name not in known:
            hint = "Declare it in define_eval(variants=...), or repeat --model."
            raise ConfigError(
                f"No selected suite has the variant {shorten(name)!r}, so nothing would be checked "
                f"for it. {shorten(suggestion(name, known), 400) if known else hint}"
            )
    for title, count in Counter(run.title for runs in every for run in runs).items():
        if count > 1:
            raise ConfigError(
                f"Two suites or variants would both be reported as {title!r}. Rename one."
            )
    chosen = [[run for run in runs if is_selected(run.variant_name, asked)] for runs in every]
    if "model" in settings.flagged:
        for run in (run for runs in chosen for run in runs):
            refuse_other_model(run.variant, settings.models)
    return chosen
