"""Watches the model calls that an app makes through its own SDK."""

from evalgate.llm.observing.patching import observing_models

__all__ = ["observing_models"]
