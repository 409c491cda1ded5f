"""Defines a suite's variants, and lists those that a run is made of."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace

from evalgate.definitions.fields import Fields, inside, is_object
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import JsonObject, canonical, strict_json
from evalgate.schema.text import shorten
from evalgate.schema.variants import on_model

MAX_VARIANTS = 100
_MAX_NAME = 200
_EXAMPLE = '{"short": {"model": "openai:gpt-5.4-mini", "variables": {"style": "short"}}}'


@dataclass(frozen=True)
class Variant:
    name: str
    model: str | None = None
    # Given to every case, in place of any of the same name.
    variables: JsonObject = field(default_factory=dict)
    # Its name in the suite. None if --model alone makes it.
    declared: str | None = None
    # A variant with the same model and variables. Only their names can set the two apart.
    twin: str | None = None

    @property
    def wire(self) -> JsonObject:
        given = {"model": self.model, "variables": self.variables}
        return {key: value for key, value in given.items() if value}


def as_variants(given: object) -> tuple[Variant, ...]:
    """Validate the `variants` of a suite."""
    if given is None:
        return ()
    if not isinstance(given, Mapping):
        raise DefinitionError(
            f"variants must be a dict by name, such as {_EXAMPLE}; got {shorten(repr(given))}",
            path="variants",
        )
    if len(given) > MAX_VARIANTS:
        raise DefinitionError(f"it is past the limit of {MAX_VARIANTS} variants", path="variants")
    return tuple(_variant(name, each) for name, each in given.items())


def _variant(name: object, given: object) -> Variant:
    if not isinstance(name, str) or not _is_name(name):
        raise DefinitionError(
            f"a variant's name must be one line of at most {_MAX_NAME} characters, with no space "
            f"at either end; got {shorten(repr(name))}",
            path="variants",
        )
    with inside(f"variants.{name}", f"variant {name!r}"):
        fields = Fields({} if given is None else given, 'what sets its "model" or "variables"')
        model = fields.text("model")
        variables = fields.take("variables", is_object, "a dict by name") or {}
        fields.finish()
        return Variant(name, model and model.strip(), strict_json(variables, "variables"), name)


def _is_name(name: str) -> bool:
    return 0 < len(name) <= _MAX_NAME and name.isprintable() and name == name.strip()


def variants_on(
    declared: Sequence[Variant], models: Sequence[str], asked: Collection[str] = ()
) -> list[Variant]:
    """List the variants that a suite has on the models of --model. A plain run has none.

    Several models each make a variant of the suite, or of every variant that has no model of its
    own. A single one does so only when `asked` names the result.
    """
    variants = []
    for variant in declared or [Variant("")]:
        on_each = [replace(variant, name=on_model(variant.declared, m), model=m) for m in models]
        if not variant.model and (len(models) > 1 or any(_is_asked(v, asked) for v in on_each)):
            variants += on_each
        elif variant.declared:
            variants.append(variant)
    # Those with no model of their own run on a single --model.
    usual = models[0] if models else None
    alike: dict[str, list[str]] = {}
    keys = [canonical([each.model or usual, each.variables]) for each in variants]
    for key, each in zip(keys, variants, strict=True):
        alike.setdefault(key, []).append(each.name)
    return [
        replace(each, twin=next((name for name in alike[key] if name != each.name), None))
        for key, each in zip(keys, variants, strict=True)
    ]


def _is_asked(variant: Variant, asked: Collection[str]) -> bool:
    return variant.name in asked or variant.model in asked


def refuse_other_model(variant: Variant | None, models: Collection[str]) -> None:
    """Refuse to call a model that a command, by naming others, did not expect to pay for."""
    if variant and variant.model and variant.model not in models:
        raise ConfigError(
            f"--model cannot replace {variant.model}, which the variant {variant.name!r} has as "
            "its own. Leave out --model, or select other suites or variants."
        )
