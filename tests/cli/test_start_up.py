"""What `evalgate run` leaves out to start quickly, and that doing so changes nothing."""

import pytest
import typer

from evalgate.cli.app import command_for
from evalgate.cli.quick import read_run

UNUSED_BY_A_VIRTUAL_RUN = {
    *("alembic", "dbos", "httpx", "jinja2", "jsonschema", "pydantic", "regex", "rich"),
    *("sqlalchemy", "sqlite3", "starlette", "yaml", "typer", "pdb", "importlib.metadata"),
    *("evalgate.service", "evalgate.store", "evalgate.sdk", "evalgate.llm.metering"),
}
TELLS_ITS_MODULES = """
    import atexit, sys
    from evalgate import Case, contains, define_eval, latency
    atexit.register(lambda: print("loaded:", *sys.modules, file=sys.__stderr__))
    suite = define_eval(
        name="echo",
        target=lambda word: word,
        cases=[Case("one", variables={"word": "hi"})],
        graders=[contains("hi"), latency(60_000)],
    )
"""
WORDS = ["7", "007", "0.5", "1e3", "-1", "1_0", " 7", "\u0663", "nan", "9" * 30, "", ".", "é\udcff"]


def test_a_virtual_run_imports_only_what_it_uses(project):
    project.write("echo_eval.py", TELLS_ITS_MODULES)
    ran = project.gate("echo", "--strict", "--concurrency", "2", "--timeout", "30.5", "-k", "one")
    assert ran.statuses == {"one": "passed"}
    loaded = set(ran.stderr.partition("loaded:")[2].split())
    assert "evalgate.runner.suite" in loaded
    assert sorted(loaded & UNUSED_BY_A_VIRTUAL_RUN) == []


def test_a_stored_run_on_an_existing_store_imports_no_library_for_it(project):
    project.write("echo_eval.py", TELLS_ITS_MODULES)
    project.gate(stored=True)
    for ensure in ("updated", "unchanged"):
        project.write("echo_eval.py", TELLS_ITS_MODULES.replace("60_000", "90_000"))
        ran = project.gate(stored=True)
        assert (ran.code, ensure in ran.stdout) == (0, True)
        loaded = set(ran.stderr.partition("loaded:")[2].split())
        assert loaded & UNUSED_BY_A_VIRTUAL_RUN == {"sqlite3", "evalgate.service", "evalgate.store"}


def test_eval_run_imports_no_more_than_run(project):
    project.write("echo_eval.py", TELLS_ITS_MODULES)
    ran = project.cli("eval", "run", "--virtual", "-q", program="runtype")
    loaded = set(ran.stderr.partition("loaded:")[2].split())
    assert (ran.code, "evalgate.runner.suite" in loaded) == (0, True)
    assert sorted(loaded & UNUSED_BY_A_VIRTUAL_RUN) == []


def read_by_typer(words):
    command = command_for(["run", *words]).commands["run"]
    context = typer.Context(command)
    command.parse_args(context, [*words])
    return {name: None if value == () else value for name, value in context.params.items()}


def ways_to_write_each_flag(values):
    for option in command_for(["run"]).commands["run"].params:
        if option.param_type_name == "option":
            for flag in (*option.opts, *option.secondary_opts):
                yield from ([[flag]] if option.is_flag else ([flag, value] for value in values))


def test_every_flag_is_read_without_typer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "7").mkdir()
    lines = [[], ["a", "--junit=j.xml", "b", "-k", "c", "-k", "d"], *ways_to_write_each_flag(["7"])]
    assert [words for words in lines if read_run(["run", *words]) is None] == []


@pytest.mark.slow
def test_values_are_read_as_typer_reads_them():
    flags = [*ways_to_write_each_flag([*WORDS, "0", "--help"])]
    lines = [[], ["--unknown"], ["--repeats"], ["a", "--", "--b"], ["-k", "a", "-kb", "--db=c"]]
    lines += [["-k=a"], ["-qv"], ["-"], ["--strict=1"], ["--help"], ["a", "-q", "b=c"]]
    lines += [[word] for word in WORDS] + flags + [["=".join(words)] for words in flags]
    lines += [words * 2 for words in ways_to_write_each_flag(["."])]
    lines += [words * 2 for words in (["--repeats", "1"], ["--strict", "--no-strict"])]
    read = [(words, values) for words in lines if (values := read_run(["run", *words]))]
    assert len(read) > 200
    for words, values in read:
        assert repr(sorted(values.items())) == repr(sorted(read_by_typer(words).items())), words
    for option in command_for(["run"]).commands["run"].params:
        assert (option.callback, option.envvar, option.min, option.max) == (None,) * 4


@pytest.mark.slow
def test_files_named_after_standard_modules_break_no_library(project):
    for name in (
        *("calendar", "csv", "difflib", "email", "fractions", "gettext", "hmac", "platform"),
        *("secrets", "uuid", "zipfile", "zoneinfo"),
    ):
        project.write(f"{name}.py", "raise RuntimeError('the app has its own')")
    project.suite("""
        def first(numbers: list[int]):
            return numbers[0]
        cases = [Case("one", variables={"numbers": ["1"]})]
        suite = define_eval(target=first, cases=cases, graders=[contains("1")])
    """)
    assert project.gate().statuses == {"one": "passed"}


@pytest.mark.slow
def test_a_mocked_case_is_not_timed_for_importing_pydantic(project):
    project.suite("""
        import sys
        cases = [Case("one", tool_mocks=[])]
        graders = [contains("True"), latency(60_000)]
        target = lambda: str("pydantic.type_adapter" in sys.modules)
        suite = define_eval(name="mocked", target=target, cases=cases, graders=graders)
    """)
    assert project.gate().statuses == {"one": "passed"}


def test_a_flow_with_a_tool_is_not_timed_for_compiling_code(project):
    project.write(
        "steps_eval.py",
        """
        import sys
        from evalgate import Case, define_eval, equals, flow, tool
        from evalgate.tracing.trace import current_trace

        compiled = []

        @sys.addaudithook
        def note(event, _):
            if event == "exec" and current_trace():
                compiled.append(event)

        @tool
        def double(number):
            return 2 * number

        @flow("stepping")
        async def stepping(ctx):
            await ctx.step.run("double", double, 1)
            return f"{len(compiled)} compiled"

        suite = define_eval(target=stepping, cases=[Case("one")], graders=[equals("0 compiled")])
        """,
    )
    assert project.gate().statuses == {"one": "passed"}
