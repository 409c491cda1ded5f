import runpy

from support.project import REPO


def test_the_command_reference_is_current():
    script = runpy.run_path(REPO / "scripts" / "command_reference.py")
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["reference"](), "run `make docs`"
