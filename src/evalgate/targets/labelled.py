"""Defines the target of a calibration, which gives back the output that its case holds."""

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import quote
from evalgate.targets.base import Target
from evalgate.tracing.trace import Trace

OUTPUT = "output"


class LabelledOutput(Target):
    name = "evalgate:calibration"

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        if OUTPUT not in variables:
            others = f"; it has {quote(list(variables))}" if variables else ""
            raise DefinitionError(
                f"it needs the variable {OUTPUT!r}, the output that a person labelled{others}. "
                'Rename the column, or map it with load_cases(variables={"output": ...}).',
                path="input.variables",
            )
        return []

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        return variables[OUTPUT]


LABELLED_OUTPUT = LabelledOutput()
