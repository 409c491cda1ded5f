"""Refusals that a door may need to tell apart."""

from evalgate.schema.errors import ConfigError


class NotFound(ConfigError):
    """The account has nothing of that id."""


class Conflict(ConfigError):
    """The request is valid, but not in the state that its subject is in."""
