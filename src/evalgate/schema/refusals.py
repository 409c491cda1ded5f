"""How an operation is refused, the same in process and over HTTP."""

from typing import ClassVar

from evalgate.schema.errors import ConfigError, EvalgateError, Unavailable
from evalgate.schema.jsonvalue import JsonObject


class Refusal(EvalgateError):
    status: ClassVar[int]

    def __init__(
        self, message: str, code: str | None = None, *, details: list[JsonObject] | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.details = details


class Invalid(Refusal, ConfigError):
    status = 400


class Unauthorized(Refusal, ConfigError):
    status = 401


class Forbidden(Refusal, ConfigError):
    status = 403


class NotFound(Refusal, ConfigError):
    """The account has nothing of that id."""

    status = 404


class Conflict(Refusal, ConfigError):
    """The request is valid, but not in the state that its subject is in."""

    status = 409


class Oversized(Refusal, ConfigError):
    status = 413


class LimitReached(Refusal, Unavailable):
    status = 429


class ModelFailed(Refusal, Unavailable):
    """A model that the operation needs is down, or answered nonsense."""

    status = 502
