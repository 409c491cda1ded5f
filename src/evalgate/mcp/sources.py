"""Notices when the project's code on disk is no longer what this process loaded."""

import sys
from pathlib import Path

from evalgate.schema.errors import ConfigError
from evalgate.schema.tracebacks import is_project_file


class LoadedSources:
    def __init__(self) -> None:
        self._loaded: dict[str, bytes | None] = {}
        self.note()

    def note(self) -> None:
        """Takes in the modules that were imported since the last call."""
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file not in self._loaded and is_project_file(file):
                self._loaded[file] = _read(file)

    def require_unchanged(self) -> None:
        for file, content in self._loaded.items():
            if _read(file) != content:
                raise ConfigError(
                    f"{file} has changed since it was loaded, so this would run the old code. "
                    "Restart the MCP server, or use the command `datasets run` or `runs fork`."
                )


def _read(file: str) -> bytes | None:
    try:
        return Path(file).read_bytes()
    except OSError:
        return None
