"""Defines the grader that stands in for what an import could not carry over."""

from evalgate.graders.arguments import Text
from evalgate.graders.base import Finding, Grader, miss
from evalgate.schema.run import Run


class not_imported(Grader):
    """Never passes, so that a check that an import left out cannot be taken for a passing one."""

    what: Text

    def grade(self, run: Run) -> Finding:
        return miss(
            f"not carried over by the import: {self.what}. Write an equivalent, "
            "and then remove this grader."
        )
