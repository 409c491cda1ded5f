"""What the runner needs of anything that can be tested."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import TargetType
from evalgate.schema.trace import Trace
from evalgate.targets.runtime import Runtime
from evalgate.targets.tools import is_tool_name


class Target(ABC):
    name: str
    type: TargetType = "flow"
    app: str | None = None

    def prepare(self, runtime: Runtime, replay: bool) -> None:  # noqa: B027
        """Raises ConfigError for what would stop every run, such as a missing key.

        With `replay`, every case has mocks, so tools need no implementation.
        """

    def intercepts(self, tool_name: str, runtime: Runtime) -> bool:
        """Whether a mock of this name would be served in place of the real tool."""
        return is_tool_name(tool_name)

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
