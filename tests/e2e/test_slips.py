"""Slips of the hand that would otherwise pass unnoticed, or lose a file."""

import pytest

PASSING = """
    suite = define_eval(name="good", target=lambda: "", cases=[Case("a", expect=[no_error()])])
"""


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


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        ("check(lambda output, expected: True)", "(smoke_eval.py:2)"),
        (
            'define_eval(name="s", target=print, cases=[{"name": "a", "input": {"message": ""}}])',
            'goes inside "variables"',
        ),
    ],
)
def test_a_slip_in_a_suite_is_placed_and_remedied(project, slip, said):
    project.suite(slip)
    assert said in project.gate().output


@pytest.mark.slow
def test_a_suite_runs_id_given_for_a_runs_is_explained(project):
    project.suite(PASSING)
    run_id = project.gate(stored=True).report["suites"][0]["runId"]
    assert f"--suite-run {run_id}" in project.cli("runs", "show", run_id).stderr


@pytest.mark.slow
def test_a_key_made_while_a_url_is_set_names_its_store(project):
    done = project.cli("keys", "create", env={"EVALGATE_URL": "http://127.0.0.1:1"})
    assert len(done.stdout.split()) == 1
    assert "A server's need its --db" in done.stderr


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


def test_a_stream_that_was_never_read_is_an_error(project):
    project.suite("""
        def bot():
            return {"answer": (word for word in ("the", "password"))}

        suite = define_eval(target=bot, cases=[Case("a", expect=[not_contains("password")])])
    """)
    done = project.gate()
    assert done.statuses == {"a": "errored"}
    assert "a generator that was never read" in done.output


def test_a_judges_address_without_a_scheme_is_named(project):
    project.suite(PASSING.replace("no_error()", 'judge("Greets.")'))
    done = project.gate(env={"OPENAI_BASE_URL": "127.0.0.1:1/v1"})
    assert done.code == 2
    assert "OPENAI_BASE_URL is not a valid address" in done.output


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
    assert "--junit needs a value" in done.output


def test_a_dash_is_not_taken_for_a_file(project):
    project.suite(PASSING)
    done = project.cli("run", "--virtual", "--json", "-")
    assert done.code == 2
    assert "/dev/stdout" in done.output
    assert not (project.root / "-").exists()


def test_graders_joined_by_and_are_refused(project):
    project.suite(PASSING.replace("no_error()", 'contains("refund") and no_error()'))
    done = project.gate()
    assert done.code == 2
    assert "List graders with commas" in done.output


def test_what_has_no_effect_is_warned_of(project):
    project.suite("""
        @tool
        def refund():
            return "Rome"

        def bot():
            return refund()

        graders = [not_called_tool("close_account")]
        suite = define_eval(
            target=bot, graders=graders, cases=[Case("capital", expected="Paris", tags=["slow"])]
        )
    """)
    done = project.gate("--exclude-tag", "slwo", env={"EVALGATE_TEAM": "a"})
    assert done.code == 0
    warnings = [line for line in done.stdout.splitlines() if "warning: " in line]
    wanted = ["mean 'slow'?", "expected value of 'capital'"]
    assert all(text in line for text, line in zip(wanted, warnings, strict=True))


def test_a_file_that_discovery_skips_is_told_its_suffix(project):
    project.suite(PASSING)
    project.suite(PASSING, "more_evals.py")
    done = project.gate("more_evals.py")
    assert done.code == 2
    assert "must end in _eval.py" in done.output


def test_a_suite_file_in_utf_16_is_told_its_remedy(project):
    (project.root / "smoke_eval.py").write_text("import evalgate", encoding="utf-16")
    done = project.gate()
    assert done.code == 2
    assert "save it again as UTF-8" in done.output


@pytest.mark.slow
def test_the_db_flag_beats_a_url_setting_and_clashes_with_the_url_flag(project):
    project.suite(PASSING)
    flag, url = ("--db", "sqlite:///own.db"), "not an address"
    assert project.gate(*flag, stored=True, env={"EVALGATE_URL": url}).code == 0
    assert (project.root / "own.db").exists()
    both = project.gate(*flag, "--url", url, stored=True)
    assert both.code == 2
    assert "--db has no effect with --url" in both.output
