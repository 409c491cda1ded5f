"""Where each case is written, for reports to point at."""

import functools
import re
from collections.abc import Sequence

from evalgate.definitions.discovery import FoundSuite, Workspace
from evalgate.definitions.suite import SuiteCase
from evalgate.schema.results import CaseResult

_NAME_KEY = re.compile(r"""["']name["']\s*:\s*(["'])(.*?)\1""")


def blank_results(
    workspace: Workspace, found: FoundSuite, entries: Sequence[SuiteCase]
) -> list[CaseResult]:
    relative = functools.cache(workspace.relative)
    defined = found.suite.source
    start = (defined.line if defined and defined.file == str(found.path) else None) or 1

    @functools.cache
    def dict_case_lines() -> dict[str, int]:
        """Find the lines of cases written as dicts, by their names, from the suite's line on."""
        numbered = list(enumerate(found.path.read_text("utf-8", "replace").split("\n"), 1))
        nearest_last = reversed(numbered[start - 1 :] + numbered[: start - 1])
        return {m[2]: number for number, line in nearest_last for m in _NAME_KEY.finditer(line)}

    results = []
    for entry in entries:
        case = entry.case
        if case.source is None:
            file, line = found.file, dict_case_lines().get(case.name, start)
        else:
            file, line = relative(case.source.file), case.source.line or 1
        results.append(
            CaseResult(case.name, entry.fingerprint, case.tags, file, line, added=entry.added)
        )
    return results
