"""A CI gate for LLM flows and agents.

Names load on first use, so that the command line and the pytest plugin start at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalgate.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        api = importlib.import_module("evalgate.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'evalgate' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
