"""A case that was read from a file, and the check that its answer stays away from the model."""

from evalgate.definitions.case import Case
from evalgate.schema.errors import DefinitionError
from evalgate.targets.base import Target
from evalgate.targets.unasked import Unasked


class FileCase(Case):
    """A case from a file, which knows the variables that `variables=` did not ask for."""

    __slots__ = ("unasked",)
    unasked: Unasked


def refuse_unasked(case: Case, target: Target, *, stored: bool = False) -> None:
    """Refuse what `target` would pass on unasked. A `stored` case may have come from a file."""
    if case.checkpoint is not None or not (stored or isinstance(case, FileCase)):
        return
    variables = case.variables | {"message": ""} if case.is_conversation else case.variables
    if isinstance(case, FileCase) and case.unasked.names:
        try:
            target.refuse_unasked(variables, case.messages, case.unasked)
        except DefinitionError as error:
            source = case.source
            raise (error.within(f"{source.file}:{source.line}") if source else error) from None
    elif stored:
        unasked = Unasked(case.variables, are_columns=False)
        target.refuse_unasked(variables, case.messages, unasked)
