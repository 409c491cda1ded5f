"""What the runner needs of anything that can be tested."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import TargetType
from evalgate.schema.trace import Trace


class Target(ABC):
    name: str
    type: TargetType = "flow"

    @abstractmethod
    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        """Names what nothing takes of an input. Raises DefinitionError if it cannot run."""

    @abstractmethod
    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        """Runs once on its own copy of the input, and returns the output."""


@dataclass(frozen=True)
class TargetName:
    """A target given by name, to be resolved where the run happens."""

    type: TargetType
    name: str
