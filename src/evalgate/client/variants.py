"""Runs a saved suite in each of its variants."""

import os
from collections.abc import Awaitable, Callable, Sequence

from evalgate.client.backend import Backend
from evalgate.definitions.variants import Variant, as_variants, refuse_other_model, variants_on
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.schema.text import shorten
from evalgate.schema.variants import is_selected, names_of

Run = tuple[Variant | None, JsonObject]


async def run_saved_variants(
    backend: Backend,
    suite_id: str,
    send: Callable[[JsonObject], Awaitable[JsonObject]],
    models: Sequence[str],
    asked: Sequence[str],
    *,
    are_typed: bool,
) -> list[Run]:
    """Have `send` run each variant, given the fields that choose it. Returns their records.

    A plain run is tried first, so that it needs no key that may read the suite. Unless the
    models `are_typed`, they are a project's setting, and give way to a variant's own.
    """
    plain: JsonObject = {"modelOverride": models[0]} if len(models) == 1 else {}
    if len(models) < 2 and not asked:
        try:
            return [(None, await send(plain))]
        except Invalid as refusal:
            if refusal.code != "VARIANT_REQUIRED":
                raise
    saved = await backend.call("get_suite_summary", {"id": suite_id})
    variants = variants_on(as_variants(saved["variants"]), models, asked)
    known = {name for variant in variants for name in names_of(variant.name)}
    for name in asked:
        if name not in known:
            hint = suggestion(name, known) if known else "It declares none."
            raise ConfigError(f"the suite has no variant {shorten(name)!r}. {hint}")
    variants = [variant for variant in variants if is_selected(variant.name, asked)]
    for variant in variants if are_typed else ():
        refuse_other_model(variant, models)
    runs: list[Run] = []
    shared = plain | {"invocation": os.urandom(12).hex()}
    for variant in variants:
        model = {"modelOverride": variant.model} if variant.model else {}
        runs.append((variant, await send(shared | model | {"variant": variant.name})))
    return runs
