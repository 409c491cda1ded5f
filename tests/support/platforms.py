"""Skips on Windows the tests that need a POSIX system, each with its reason."""

import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
# By reason: whole files, which need not even import, and single tests.
NEEDS_POSIX = {
    "sends POSIX signals": [
        "e2e/test_confirm.py::test_ctrl_c_during_reruns_interrupts_the_run_and_keeps_them",
        "e2e/test_never_green.py::test_an_interrupted_run_keeps_finished_cases",
        "e2e/test_never_green.py::test_sigkill_leaves_no_green_report",
        "reports/test_reports_of_a_run.py::test_a_killed_run_leaves_no_green_file",
        "server/test_durability.py",
        "worker/test_killed_workers.py",
    ],
    "--resume needs a POSIX system": [
        "e2e/test_confirm.py::test_reruns_count_in_spend_and_stop_at_the_budget",
        "e2e/test_conversation_paths.py"
        "::test_a_resumed_run_keeps_a_finished_conversation_and_restarts_a_broken_one",
        "e2e/test_resume.py",
        "e2e/test_resume_files.py",
    ],
    "command_target needs a POSIX system": ["apps/test_node_service.py", "targets/test_command.py"],
    "sets resource limits": ["faults/test_fault_table.py", "faults/test_limit_table.py"],
    "needs a pseudo-terminal": [
        "cli/test_debugging.py",
        "reports/test_console.py::test_a_terminal_gets_a_live_bar",
    ],
    "needs named pipes or /dev": [
        "reports/test_report_files.py::test_links_and_pipes_stay_what_they_are",
        "reports/test_reports_of_a_run.py::test_a_report_can_go_to_standard_error",
    ],
    "a child's output is masked only on a POSIX system": [
        "reports/test_secret_shapes.py::test_no_shape_of_secret_is_in_anything_that_a_run_leaves",
        "reports/test_secret_shapes.py"
        "::test_a_child_that_outlives_the_gate_is_neither_awaited_nor_killed",
    ],
    "forks": ["targets/tools/test_other_processes.py"],
}
_REASONS = {name: reason for reason, names in NEEDS_POSIX.items() for name in names}


def _reason(path, test=None):
    if sys.platform != "win32" or not path.is_relative_to(TESTS):
        return None
    return _REASONS.get(path.relative_to(TESTS).as_posix() + (f"::{test}" if test else ""))


class _Skipped(pytest.Module):
    def collect(self):
        pytest.skip(_reason(self.path), allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    return _Skipped.from_parent(parent, path=module_path) if _reason(module_path) else None


def pytest_itemcollected(item):
    if reason := _reason(item.path, item.name.partition("[")[0]):
        item.add_marker(pytest.mark.skip(reason=reason))
