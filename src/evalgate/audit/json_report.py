"""An audit as JSON, and the file that holds it."""

import json
from pathlib import Path

from evalgate.audit.findings import Audit, CaseAudit, hints, why_not_audited
from evalgate.reports.destination import Destination
from evalgate.reports.files import ReportFiles
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Problem
from evalgate.schema.secrets import mask_json


class AuditFile:
    """Says "incomplete" from the moment it is opened, until `write` replaces it."""

    def __init__(self, path: Path) -> None:
        ReportFiles({"json": path.absolute()}).mark_incomplete()
        self._path, self._destination = path, Destination(path)

    def write(self, audit: Audit) -> None:
        """A file that cannot be written becomes one of the audit's problems."""
        try:
            self._destination.stage(json.dumps(mask_json(_report(audit))).encode() + b"\n")
            self._destination.commit()
        except OSError as error:
            self._destination.abandon()
            message = (
                f"--json: cannot write {self._path}: {error.strerror or error}. "
                "Name a file in a folder that can be written to."
            )
            audit.problems.append(Problem(message))


def _report(audit: Audit) -> JsonObject:
    counts = audit.counts
    return {
        "format": 1,
        "kind": "audit",
        "exitCode": int(audit.exit_code),
        "errors": [{"file": problem.file, "message": problem.message} for problem in audit.errors],
        "totalCases": counts.total(),
        "auditedCases": counts["sound"] + counts["weak"],
        "weakCases": counts["weak"],
        "judgeCalls": audit.judge_calls,
        "suites": [
            {
                "name": suite.result.name,
                "file": suite.result.file,
                "warnings": suite.result.warnings,
                "idleGraders": suite.idle_graders,
                "cases": [_case(case) for case in suite.cases],
            }
            for suite in audit.suites
        ],
    }


def _case(case: CaseAudit) -> JsonObject:
    result = case.real.result
    return {
        "name": result.name,
        "file": result.file,
        "line": result.line,
        "status": case.status,
        "reason": why_not_audited(case),
        "hints": hints(case),
        "mutations": [
            {
                "name": mutant.mutation.value,
                "result": mutant.fate,
                "from": mutant.donor,
                "objectors": [outcome.label for outcome in mutant.objectors],
            }
            for mutant in case.mutants
        ],
    }
