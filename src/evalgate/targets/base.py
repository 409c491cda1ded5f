"""What the runner needs of anything that can be tested."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container
from dataclasses import dataclass

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import TargetType
from evalgate.schema.trace import Trace
from evalgate.targets.runtime import Runtime
from evalgate.targets.tools import declared_tool_names


class Target(ABC):
    name: str
    type: TargetType = "flow"
    app: str | None = None

    def prepare(self, runtime: Runtime, replay: bool) -> None:  # noqa: B027
        """Raises ConfigError for what would stop every run, such as a missing key.

        With `replay`, every case has mocks, so tools need no implementation.
        """

    def tool_names(self, runtime: Runtime) -> Collection[str]:
        """List the tools that it is known to have. Code may call any `@tool`, and others too."""
        return declared_tool_names()

    def intercepts(self, tool_name: str, runtime: Runtime) -> bool:
        """Whether a mock of this name would be served in place of the real tool."""
        return tool_name in self.tool_names(runtime)

    def refuse_misspelt(  # noqa: B027
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> None:
        """Raise DefinitionError for a near miss of a name that the input leaves unfilled.

        `meant` names the variables that something else reads.
        """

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
