"""Which suites are found and selected, and where settings come from."""

import pytest


def suite(name, reply='"ok"', head=""):
    return (
        f"{head}\nsuite = define_eval(name={name!r}, target=lambda: {reply},"
        f" cases=[Case({name!r}, expect=[contains('ok')])])\n"
    )


@pytest.mark.slow
def test_two_packages_of_one_name_both_run(project):
    for folder, reply in (("one", '"ok"'), ("two", '"no"')):
        project.write(f"{folder}/evals/__init__.py", "")
        project.suite(suite(folder, reply), f"{folder}/evals/smoke_eval.py")
    done = project.gate()
    assert done.code == 1, done.output
    assert done.statuses == {"one": "passed", "two": "failed"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "reply"),
    [("import helpers", "helpers.REPLY"), ("", "__import__('helpers').REPLY")],
    ids=["at import", "while running"],
)
def test_no_suite_gets_another_folders_helpers(project, head, reply):
    for folder, text in (("one", "ok"), ("two", "no")):
        project.write(f"{folder}/helpers.py", f"REPLY = {text!r}")
        project.suite(suite(folder, reply, head), f"{folder}/smoke_eval.py")
    done = project.gate()
    if done.code == 2:
        assert "helpers" in done.output
    else:
        assert done.statuses == {"one": "passed", "two": "failed"}


@pytest.mark.slow
def test_imports_of_siblings_the_package_and_the_root(project):
    project.write("pyproject.toml", "")
    project.write("rooted.py", "O = 'o'")
    project.write("pkg/__init__.py", "")
    project.write("pkg/near.py", "K = 'k'")
    project.write("loose/sibling.py", "OK = 'ok'")
    project.suite(suite("a", "O + K", "from rooted import O; from .near import K"), "pkg/a_eval.py")
    project.suite(suite("b", "OK", "from sibling import OK"), "loose/b_eval.py")
    assert project.gate().statuses == {"a": "passed", "b": "passed"}


@pytest.mark.slow
def test_skipped_folders(project):
    project.write("pyproject.toml", "[tool.evalgate]\nexclude = ['drafts']")
    project.write("anyname/pyvenv.cfg", "")
    for folder in (".hidden", "node_modules/x", "anyname/lib", "drafts"):
        project.write(f"{folder}/broken_eval.py", "raise RuntimeError")
    project.suite(suite("kept"))
    done = project.gate()
    assert done.code == 0, done.output


def test_two_suites_of_one_name_are_refused(project):
    project.suite(suite("twin"), "a_eval.py")
    project.suite(suite("twin", '"other"'), "b_eval.py")
    done = project.gate()
    assert done.code == 2
    assert all(word in done.output for word in ("twin", "a_eval.py", "b_eval.py"))


def test_an_imported_suite_runs_once(project):
    project.suite(suite("once"), "a_eval.py")
    project.suite("from a_eval import suite as first\n" + suite("second"), "b_eval.py")
    assert [s["name"] for s in project.gate().report["suites"]] == ["once", "second"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("selection", "ran"),
    [
        ("evals/shop_eval.py", "refund track"),
        ("evals/shop", "refund track"),
        ("store", "refund track"),
        ("evals/deep", "deep"),
        ("evals", "deep refund track"),
        ("deep top", "deep top"),
        ("-k fund", "refund"),
        ("--tag money", "refund"),
        ("evals --exclude-tag money", "deep track"),
    ],
)
def test_filters(project, selection, ran):
    project.suite(suite("top"), "evals_old/top_eval.py")
    project.suite(suite("deep"), "evals/deep/x_eval.py")
    shop = """
        suite = define_eval(name="store", target=lambda: "ok", graders=[contains("ok")],
                            cases=[Case("refund", tags=["money"]), Case("track")])
    """
    project.suite(shop, "evals/shop_eval.py")
    done = project.gate(*selection.split())
    assert done.code == 0, done.output
    assert list(done.cases) == ran.split()


@pytest.mark.slow
@pytest.mark.parametrize("winner", ["flag", "environment", "dotenv", "pyproject"])
def test_settings_precedence(project, winner):
    """Each source names an app whose flow answers with the source's name."""
    sources = ["flag", "environment", "dotenv", "pyproject"]
    given = sources[sources.index(winner) :]
    for source in sources:
        app = f"@flow('which')\nasync def which(ctx):\n    return {source!r}\n"
        project.suite(app, f"from_{source}.py")
    project.write("pyproject.toml", "[tool.evalgate]\napps = ['from_pyproject']")
    project.write(".env", "EVALGATE_APPS=from_dotenv" if "dotenv" in given else "")
    project.suite("""
        suite = define_eval(target={"flow": "which"}, cases=[Case("a", expect=[no_error()])])
    """)
    done = project.gate(
        *(["--app", "from_flag"] if "flag" in given else []),
        env={"EVALGATE_APPS": "from_environment"} if "environment" in given else {},
    )
    assert done.code == 0, done.output
    assert done.cases["a"]["outputExcerpt"] == winner


@pytest.mark.parametrize(
    ("table", "env", "said"),
    [
        ("concurency = 2", {}, "'concurrency'"),
        ("concurrency = 0", {}, "concurrency"),
        ("concurrency = ", {}, "pyproject.toml"),
        ("", {"EVALGATE_TIMEOUT": "soon"}, "EVALGATE_TIMEOUT"),
        ("apps = ['no_such_app']", {}, "no_such_app"),
    ],
)
def test_bad_settings(project, table, env, said):
    project.write("pyproject.toml", f"[tool.evalgate]\n{table}")
    project.suite(suite("a"))
    done = project.gate(env=env)
    assert done.code == done.report["exitCode"] == 2
    assert said in done.output


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "option"), [(["--virtual"], ""), ([], "virtual=True,")])
def test_virtual_creates_no_file_but_the_reports(project, flags, option):
    project.write("helper.py", "")
    project.suite(suite("a", head="import helper").replace("cases=", f"{option} cases="))
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    assert project.gate(*flags, stored=True).code == 0
    files = {path.name for path in project.root.rglob("*")}
    assert files == {"helper.py", "smoke_eval.py", "junit.xml", "report.json"}


@pytest.mark.slow
def test_runtype_eval_run_writes_reports_where_it_was_typed(project):
    project.suite(suite("a"), "app/a_eval.py")
    arguments = ["eval", "run", "--cwd", "app", "--junit", ".runtype/junit.xml"]
    done = project.cli(*arguments, program="runtype")
    assert done.code == 0, done.output
    assert "<testcase" in (project.root / ".runtype" / "junit.xml").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_dotenv_that_the_locale_cannot_hold_names_the_remedy(project):
    project.write(".env", "GREETING=Grüße")
    project.suite("""
        import os

        def greet():
            return os.environ["GREETING"]

        suite = define_eval(target=greet, cases=[Case("greets", expect=[contains("Grüße")])])
    """)
    refused = project.gate(env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert refused.code == 2
    assert "Set PYTHONUTF8=1" in refused.output
    assert project.gate(env={"LC_ALL": "C", "PYTHONUTF8": "1"}).code == 0
