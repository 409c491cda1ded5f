"""Applies a variant to a plan, and refuses one that would change nothing."""

import copy
import dataclasses
import inspect
from collections.abc import Sequence

from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.definitions.variants import Variant
from evalgate.llm.names import parse_model
from evalgate.runner.misspellings import names_read
from evalgate.schema.errors import DefinitionError
from evalgate.schema.text import shorten
from evalgate.targets.base import ModelOptions, Runtime, Target
from evalgate.targets.binding import names_in_code


def options_in(variant: Variant, options: ModelOptions) -> ModelOptions:
    if variant.model:
        parse_model(variant.model)
    model, name = variant.model or options.model, variant.declared or variant.name
    return dataclasses.replace(options, model=model, variant=name)


def entries_in(variant: Variant, entries: Sequence[SuiteCase]) -> Sequence[SuiteCase]:
    """Give the cases the variant's variables.

    Their fingerprints stay, so that a changed prompt is compared with the baseline as changed code
    is, and a case pairs with itself in another variant.
    """

    def changed(entry: SuiteCase) -> SuiteCase:
        case = copy.copy(entry.case)
        case.variables = case.variables | variant.variables
        return dataclasses.replace(entry, case=case)

    return [*map(changed, entries)] if variant.variables else entries


def names_read_by_fixture(suite: Suite) -> frozenset[str]:
    fixture = suite.around_case
    return names_in_code(fixture) if inspect.isfunction(fixture) else frozenset()


def refuse_unread(
    variant: Variant, suite: Suite, entries: Sequence[SuiteCase], target: Target
) -> None:
    """Refuse a variable that neither the target, in any case, nor `around_case` reads."""

    def ignored(entry: SuiteCase) -> list[str]:
        case = entry.case
        if case.is_conversation:
            return target.check_turns(case.variables, case.messages, names_read(suite, entry))
        return target.check_input(case.variables, case.messages)

    for name in variant.variables if entries else ():
        if name not in names_read_by_fixture(suite) and (
            target.ignores(name) or all(name in ignored(entry) for entry in entries)
        ):
            raise DefinitionError(
                f"{target.name} never reads the variant's variable {shorten(name)!r}, so nothing "
                "would be compared. Use it as a parameter or a {{placeholder}}, or remove it.",
                path=f"variants.{variant.declared}.variables.{name}",
            )


def took_effect(variant: Variant, runtime: Runtime) -> bool:
    """Whether code read what sets the variant apart: its model and, beside a twin, its name."""
    # The name of a variant that --model alone makes is its model.
    knew_model = runtime.override_was_read or (runtime.variant_was_read and not variant.declared)
    return (knew_model or not variant.model) and (runtime.variant_was_read or not variant.twin)


def without_effect(variant: Variant | None) -> str | None:
    """Say what is wrong if `took_effect` is false. None if it cannot be."""
    if variant is None or not (variant.model or variant.twin):
        return None
    faults = []
    if variant.model:
        faults.append("the target never read its model, which code gets from current_model()")
    if variant.twin:
        faults.append(
            f"it has the same model and variables as {variant.twin!r}, and no code told the two "
            "apart with current_variant()"
        )
    remedy = "" if variant.declared else " If this suite takes no model, select the others."
    return f"the variant had no effect, so nothing was compared: {', or '.join(faults)}.{remedy}"
