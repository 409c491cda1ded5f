"""Names a suite in one of its variants, and a variant on one of several models."""

from collections.abc import Collection

_ON_MODEL = " / "


def variant_title(suite: str, variant: str | None) -> str:
    """Name a suite run. Baselines, recordings and reports all know it by this."""
    return f"{suite} [{variant}]" if variant else suite


def variant_in(title: str, suite: str) -> str | None:
    """Find the variant of `suite` that a title names, if it names one."""
    opening = f"{suite} ["
    return title[len(opening) : -1] if title.startswith(opening) and title.endswith("]") else None


def on_model(declared: str | None, model: str) -> str:
    """Name the variant that --model makes of a suite, or of a variant that the suite declares."""
    return f"{declared}{_ON_MODEL}{model}" if declared else model


def without_model(variant: str | None, model: str | None) -> str | None:
    """Undo `on_model`. A variant that is not named after its model stays as it is."""
    if not (variant and model):
        return variant
    return None if variant == model else variant.removesuffix(_ON_MODEL + model)


def names_of(variant: str | None) -> list[str]:
    """List the names that select a variant: its own, then those that `on_model` joined."""
    return [*dict.fromkeys([variant, *variant.rsplit(_ON_MODEL, 1)])] if variant else []


def is_selected(variant: str | None, asked: Collection[str] | None) -> bool:
    return not asked or any(name in asked for name in names_of(variant))
