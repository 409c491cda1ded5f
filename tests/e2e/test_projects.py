"""The gate uses the settings of the suite's own project, and the code of its own checkout."""

import shutil
import subprocess

import pytest
from support.project import missing_program

SOFT_MISS = """
    graders = [no_error(), contains("refund").soft()]
    suite = define_eval(name=__file__, target=lambda: "hi", graders=graders, cases=[Case("a")])
"""


def service(project, name, table="strict = true"):
    project.write(f"{name}/pyproject.toml", f"[tool.evalgate]\n{table}")
    project.suite(SOFT_MISS, f"{name}/evals/a_eval.py")


@pytest.mark.slow
def test_a_nested_projects_settings_apply(project):
    project.write("pyproject.toml", "")
    project.write(".env", "WHOSE=outer\nONLY_OUTER=yes")
    service(project, "svc", 'strict = true\nexclude = ["drafts"]\napps = ["app.py"]')
    project.write("svc/.env", "WHOSE=inner")
    project.write(
        "svc/app.py",
        "from os import environ as e\nassert e['WHOSE'] + e['ONLY_OUTER'] == 'inneryes'",
    )
    project.write("svc/drafts/broken_eval.py", "1 / 0")
    for filters in (["svc"], []):
        done = project.gate(*filters)
        assert (done.code, done.report["strict"]) == (1, True), done.output
        assert done.report["suites"][0]["file"] == "svc/evals/a_eval.py"
    assert project.gate("svc/evals/a_eval.py", "--no-strict").code == 0
    assert "1 failed" in project.cli("--evalgate", "svc", program="pytest").stdout
    assert project.cli("ensure", "svc").code == 0
    assert (project.root / "svc/.evalgate").is_dir()


@pytest.mark.slow
def test_projects_whose_settings_differ_do_not_share_a_run(project):
    service(project, "svc")
    project.suite(SOFT_MISS)
    project.suite(SOFT_MISS.replace("__file__", "'by name'"), "svc/b_eval.py")
    for command in (["run"], ["run", "by name"], ["list"], ["audit"], ["ensure"]):
        done = project.cli(*command)
        assert done.code == 2
        assert "--cwd svc" in done.output
    assert "--cwd svc" in project.cli("--evalgate", program="pytest").stdout
    assert project.gate("smoke_eval.py").code == 0
    assert project.gate("--no-strict").code == 0


def test_projects_that_agree_share_a_run(project):
    service(project, "one")
    service(project, "two", "strict = 'yes'\nconcurrency = 8")
    project.write("two/evals/pyproject.toml", "[project]\nname = 'no-settings'")
    done = project.gate()
    assert (done.code, done.report["strict"], len(done.report["suites"])) == (1, True, 2)


def git(folder, *args):
    if not shutil.which("git"):
        missing_program("git is not installed")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *author, *args], cwd=folder, check=True, capture_output=True)


EAGER = "from shop import answer"
LAZY = "def answer():\n    import shop\n    return shop.answer()"


@pytest.mark.parametrize(
    ("imports", "copy", "where"),
    [(EAGER, "worktree", "branch"), (LAZY, "worktree", "main/branch"), (EAGER, "clone", "branch")],
)
@pytest.mark.slow
def test_code_of_another_checkout_is_refused(project, imports, copy, where):
    main, branch = project.root / "main", project.root / where
    project.write("main/pyproject.toml", "")
    project.write("main/lib/shop/__init__.py", "def answer():\n    return 'good'")
    project.write("main/.gitignore", "env")
    project.write("main/env/pyvenv.cfg", "")
    project.write("main/env/installed.py", "")
    project.write("library/dependency.py", "")
    suite = "suite = define_eval(target=answer, cases=[Case('a', expect=[contains('good')])])"
    project.suite(f"import dependency, installed\n{imports}\n{suite}", "main/a_eval.py")
    for folder in (main, project.root / "library"):
        git(folder, "init")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "Start")
    git(main, *(["worktree", "add"] if copy == "worktree" else ["clone", main]), branch)
    (branch / "lib/shop/__init__.py").write_text("def answer():\n    return 'broken'")

    def installed_from(checkout):
        folders = [checkout / "lib", main / "env", project.root / "library"]
        return {"PYTHONPATH": ":".join(map(str, folders))}

    done = project.gate(cwd=where, env=installed_from(main))
    assert done.code == 2
    assert f"{main}/lib/shop/__init__.py" in done.output
    assert f"this one, {branch}," in done.output
    assert project.gate(cwd=where, env=installed_from(branch)).code == 1
    if imports is LAZY:
        assert project.gate(cwd="main", env=installed_from(main)).code == 0
        assert project.cli("audit", cwd=where, env=installed_from(main)).code == 2
        done = project.cli("--evalgate", program="pytest", cwd=where, env=installed_from(main))
        assert done.code != 0
        assert "would not be tested" in done.stdout
