"""Defines `Reply`, the dict that the client's methods return."""

from typing import Any

from evalgate.graders.base import camel_case
from evalgate.schema.jsonvalue import Json


class Reply(dict[str, Any]):
    """The wire's JSON object. `reply["suiteId"]` also reads as `reply.suite_id`, at any depth."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        if not name.startswith("_") and (key := camel_case(name)) in self:
            return self[key]
        raise AttributeError(f"this reply has no {name!r}; it has {', '.join(self) or 'nothing'}")


def as_reply(value: Json) -> Any:
    if isinstance(value, dict):
        return Reply({key: as_reply(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return [as_reply(item) for item in value]
    return value
