"""Graders: the checks and judges that score a run. Each class is its own builder."""

# Importing a module registers its graders by kind, which reading a wire form relies on.
from evalgate.graders import (  # noqa: F401
    calibration,
    combining,
    custom,
    labels,
    metrics,
    not_imported,
    numbers,
    output,
    retrieval,
    scores,
    similarity,
    structured,
    tool_calls,
    trace,
)
from evalgate.graders.judging import judge  # noqa: F401
