"""Finds the nested projects of a monorepo: folders with a [tool.evalgate] of their own."""

import os
from pathlib import Path
from typing import Any

from evalgate.schema.errors import ConfigError


def settings_table(folder: Path) -> dict[str, Any] | None:
    """Read [tool.evalgate] from the folder's pyproject.toml."""
    if not os.path.isfile(path := folder / "pyproject.toml"):
        return None
    import tomllib

    try:
        table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("evalgate")
        return None if table is None else dict(table.items())
    except (OSError, ValueError, AttributeError) as error:
        raise ConfigError(f"{path} cannot be read as UTF-8 TOML: {error}") from None


def project_of(folder: Path, root: Path) -> Path:
    """Find the nearest project at or above `folder`, going no higher than `root`."""
    below = (p for p in (folder, *folder.parents) if root in p.parents)
    return next((p for p in below if settings_table(p) is not None), root)


def own_exclusions(folder: Path) -> list[str]:
    """Read a project's `exclude`. Faults are reported when its settings are loaded."""
    try:
        given = (settings_table(folder) or {}).get("exclude")
    except ConfigError:
        return []
    items = given.split(",") if isinstance(given, str) else given
    return [i.strip() for i in items if isinstance(i, str)] if isinstance(items, list) else []
