import re
import shutil

from support.project import REPO


def test_the_change_in_the_guide_misses_a_threshold_and_no_case(project):
    shutil.copytree(REPO / "examples" / "rag", project.root / "rag")
    guide = (REPO / "docs" / "guides" / "rag.md").read_text(encoding="utf-8")
    old, new, shown = re.search(
        r"```diff\n-(.+?)\n\+(.+?)\n```.*?```text\n(.+?)```", guide, re.S
    ).groups()
    desk = project.root / "rag" / "help_desk.py"
    desk.write_text(desk.read_text().replace(old, new))

    done = project.gate()

    assert done.code == 1
    assert set(done.statuses.values()) == {"passed"}
    assert shown in done.output
