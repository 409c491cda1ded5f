"""A target that is data: it has a canonical definition and a hash, and can be stored."""

import functools
from abc import abstractmethod

from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.secrets import mask_json
from evalgate.targets.base import Target


class DefinedTarget(Target):
    @property
    @abstractmethod
    def definition(self) -> JsonObject:
        """The wire definition."""

    @functools.cached_property
    def content_hash(self) -> str:
        return self._hash(self.definition)

    def stored_form(self) -> tuple[JsonObject, str]:
        """The definition with its secrets masked, and the hash of that."""
        masked = mask_json(self.definition)
        return masked, self._hash(masked)

    def _hash(self, definition: JsonObject) -> str:
        return content_hash(definition)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
