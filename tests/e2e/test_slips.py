"""Slips of the hand that would otherwise pass unnoticed, or lose a file."""

import pytest

PASSING = """
    suite = define_eval(name="good", target=lambda: "", cases=[Case("a", expect=[no_error()])])
"""


def test_a_suite_lost_by_reusing_its_variable_is_named(project):
    project.suite(PASSING.replace("good", "lost") + PASSING)
    assert "defines the suite 'lost', which never runs" in project.gate().output


def test_a_linked_folder_is_searched_and_a_loop_ends(project, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "broken_eval.py").write_text("1 / 0")
    (elsewhere / "again").symlink_to(elsewhere)
    (project.root / "more").symlink_to(elsewhere)
    (project.root / "itself").symlink_to(project.root)
    project.suite(PASSING)
    done = project.gate()
    assert done.code == 2
    assert [error["file"] for error in done.report["errors"]] == ["more/broken_eval.py"]


def test_a_forgotten_await_is_an_error(project):
    project.suite("""
        async def lookup():
            return "x"

        @flow("forgets")
        async def forgets(ctx, where):
            if where == "step":
                ctx.step.run("s", lookup)
                return "ok"
            return {"answer": lookup()}

        cases = [Case(where, variables={"where": where}) for where in ("step", "output")]
        suite = define_eval(target=forgets, graders=[no_error()], cases=cases)
    """)
    done = project.gate()
    assert done.statuses == {"step": "errored", "output": "errored"}
    assert all("`await`" in case["error"] for case in done.cases.values())


@pytest.mark.parametrize("name", ["cases.json", "smoke_eval.py"])
def test_a_report_never_replaces_an_input(project, name):
    project.suite(PASSING)
    project.write("cases.json", '[\n  {"name": "a"}]')
    before = (project.root / name).read_bytes()
    done = project.cli("run", "--virtual", "--json", name)
    assert done.code == 2
    assert (project.root / name).read_bytes() == before


def test_a_report_flag_does_not_swallow_the_next_flag(project):
    project.suite(PASSING)
    done = project.cli("run", "--virtual", "--junit", "--strict")
    assert done.code == 2
    assert "--junit needs a file name" in done.output
