"""`--pdb` in a real pseudo-terminal, a breakpoint without it, `-s` and `-q`."""

import json
import signal

import pytest
from support.terminal import terminal

KEY = "sk-made-up-0123456789abcdef"
PDB = ("run", "--virtual", "--pdb", "--json", "report.json")


def statuses(project):
    report = json.loads((project.root / "report.json").read_bytes())
    return {case["name"]: case["status"] for suite in report["suites"] for case in suite["cases"]}


def test_an_exception_opens_the_debugger_in_the_users_frame(project):
    project.suite("""
        import json, os
        def parse(text):
            key = os.environ["SHOP_API_KEY"]
            return json.loads(text)
        async def later(text):
            return 1 / len(text[:0])
        def answer(text):
            print("working on", text, end="")
            return later(text) if text == "async" else str(parse(text))
        def crashes(run):
            seen = run.text
            return {}[seen]
        def asserts(run):
            wanted = "9"
            assert run.text == wanted
        cases = [
            Case("sync", variables={"text": "{oops"}, expect=[no_error()]),
            Case("async", variables={"text": "async"}, expect=[no_error()]),
            Case("crash", variables={"text": "1"}, expect=[check(crashes)]),
            Case("assert", variables={"text": "2"}, expect=[check(asserts)]),
            Case("miss", variables={"text": "3"}, expect=[contains("4")]),
        ]
        suite = define_eval(target=answer, cases=cases)
    """)
    with terminal(project, *PDB, env={"SHOP_API_KEY": KEY}) as user:
        opening = user.until()
        assert "working on {oops\n" in opening
        assert "JSONDecodeError: Expecting" in opening
        assert "parse()\n-> return json.loads(text)" in opening
        assert "'{oops'" in user.ask("p text")
        assert "'{oops'" in user.ask("\x1b[A")  # The up arrow recalls the last command.
        assert "[masked:SHOP_API_KEY]" in user.ask("print(key)")
        assert [line[-8:] for line in user.ask("where").splitlines()[::2]] == [
            "answer()",
            ")parse()",
        ]
        assert "ZeroDivisionError" in user.ask("c")
        assert "'async'" in user.ask("p text")
        assert "crashes()" in user.ask("c")
        assert "'1'" in user.ask("p seen")
        assert "asserts()" in user.ask("c")
        assert "'9'" in user.ask("p wanted")
        user.type("c\n")
        assert user.finish() == 1
    assert KEY not in user.screen
    assert list(statuses(project).values()) == ["errored"] * 2 + ["undecided", "failed", "failed"]


STOPPING = """
    import asyncio, pathlib, time
    running = []
    def double(n):
        return 2 * n
    {kind} answer(n):
        pathlib.Path(f"started-{{n}}").touch()
        running.append(n)
        try:
            if n == 1:
                {stop}
            {pause}
            value = double(n)
        except Exception:
            value = "swallowed"
        running.remove(n)
        return "fine"
    cases = [Case(f"case {{n}}", variables={{"n": n}}) for n in (1, 2)]
    suite = define_eval(target=answer, cases=cases, graders=[contains("fine")], timeout=0.01)
"""
SYNC = STOPPING.format(kind="def", stop="breakpoint()", pause="time.sleep(0.05)")
ASYNC = STOPPING.format(kind="async def", stop="breakpoint()", pause="await asyncio.sleep(0.05)")
OLD = STOPPING.format(kind="def", stop="import pdb; pdb.set_trace()", pause="time.sleep(0.05)")
RAISING = SYNC.replace("breakpoint()", "raise SystemExit")


@pytest.mark.parametrize(
    "source", [SYNC, ASYNC, pytest.param(OLD, marks=pytest.mark.slow)], ids=["sync", "async", "old"]
)
def test_a_breakpoint_stops_one_case_alone_with_no_timeout(project, source):
    project.suite(source)
    with terminal(project, *PDB, "--concurrency", "4") as user:
        assert "answer()" in user.until()
        assert "evalgate/" not in user.ask("where")
        while "value = double(n)" not in user.ask("next"):
            pass
        assert "[1]" in user.ask("p running")
        assert "double()" in user.ask("step")
        user.type("c\n")
        assert user.finish() == 0
    assert statuses(project) == {"case 1": "passed", "case 2": "passed"}


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        pytest.param(
            source, keys, id=f"{name}-{keys!r}", marks=[pytest.mark.slow] * (keys != "q\n")
        )
        for name, source in {"sync": SYNC, "async": ASYNC, "post-mortem": RAISING}.items()
        for keys in ("q\n", "\x04", "\x03", None)
    ],
)
def test_leaving_the_debugger_stops_the_run_and_is_never_green(project, source, keys):
    project.suite(source)
    with terminal(project, *PDB) as user:
        user.until()
        user.type(keys) if keys else user.process.send_signal(signal.SIGTERM)
        assert user.finish() == (130 if keys else 143), user.screen
        assert user.echoes
    assert "INTERRUPTED" in user.screen
    first = "errored" if source is RAISING else "undecided"
    assert statuses(project) == {"case 1": first, "case 2": "undecided"}
    assert not (project.root / "started-2").exists()


@pytest.mark.slow
def test_the_debugger_stops_in_imports_and_fixtures_and_quitting_after_a_pass_is_red(project):
    project.suite("""
        from contextlib import contextmanager
        loading = "now"
        breakpoint()
        @contextmanager
        def database():
            yield
            port = 5432
            raise OSError("not closed")
        cases = [Case("one", expect=[contains("a")])]
        suite = define_eval(name="db", target=lambda: "a", cases=cases, around_suite=database)
    """)
    with terminal(project, *PDB) as user:
        user.until()
        assert "'now'" in user.ask("p loading")
        assert "OSError: not closed" in user.ask("c")
        assert "5432" in user.ask("p port")
        user.type("q\n")
        assert user.finish() == 130
    with terminal(project, *PDB) as user:
        user.until()
        user.type("q\n")
        assert user.finish() == 130
    assert "Traceback" not in user.screen


@pytest.mark.slow
def test_pdb_is_refused_without_a_terminal(project):
    project.suite(SYNC)
    done = project.gate("--pdb")
    assert done.code == done.report["exitCode"] == 2
    assert "--pdb needs a terminal" in done.output
    assert not (project.root / "started-1").exists()


@pytest.mark.slow
def test_a_stray_breakpoint_errors_its_case_and_waits_for_nobody(project):
    project.suite("""
        import os
        async def later():
            breakpoint()
        def answer(how):
            if how == "async":
                return later()
            if how == "old":
                import pdb; pdb.set_trace()
            os.environ["PYTHONBREAKPOINT"] = "0" if how == "off" else ""
            breakpoint()
            return "fine"
        cases = [Case(how, variables={"how": how}) for how in ("sync", "async", "old", "off")]
        suite = define_eval(target=answer, cases=cases, graders=[contains("fine")], concurrency=1)
    """)
    with terminal(project, "run", "--virtual", "--json", "report.json") as user:
        assert user.finish() == 1
    assert list(statuses(project).values()) == ["errored", "errored", "errored", "passed"]
    assert "it called breakpoint() at smoke_eval.py:12. Remove that" in user.screen
    assert "it called pdb.set_trace() at smoke_eval.py:10" in user.screen


@pytest.mark.slow
def test_s_prints_whole_masked_lines_while_the_cases_still_run(project):
    project.suite("""
        import os, pathlib, sys, threading, time
        both = threading.Barrier(2)
        def answer(n):
            key = os.environ["SHOP_API_KEY"]
            print(n, key[:9], end="", flush=True)
            both.wait()
            print(key[9:], file=sys.stderr)
            while not pathlib.Path("seen").exists():
                time.sleep(0.01)
            print(f"::error::{n} unfinished", end="")
            return "fine"
        cases = [Case(n, variables={"n": n}) for n in "ab"]
        suite = define_eval(target=answer, cases=cases, graders=[contains("fine")])
    """)
    process = project.start("run", "--virtual", "-sq", env={"SHOP_API_KEY": KEY})
    first = sorted(process.stdout.readline() for _ in "ab")
    project.write("seen", "")
    done = project.finish(process)
    assert first == [f"{n} [masked:SHOP_API_KEY]\n" for n in "ab"]
    *unfinished, _, verdict = done.stdout.splitlines()
    assert sorted(unfinished) == [rf"\::error::{n} unfinished" for n in "ab"]
    assert verdict.startswith("PASSED 2 passed")


@pytest.mark.slow
def test_a_flows_tool_is_debugged_here_and_never_on_a_server_or_in_a_resumed_run(project, provider):
    project.suite("""
        @tool
        def share(among: int):
            return 1 / among
        @flow("split")
        async def split(ctx, among: int):
            return await ctx.step.run("share", share, among)
        cases = [Case("nobody", variables={"among": 0}, expect=[no_error()])]
        suite = define_eval(target={"flow": "split"}, cases=cases)
    """)
    with terminal(project, "run", "--pdb") as user:
        assert "share()\n-> return 1 / among" in user.until()
        user.type("c\n")
        assert user.finish() == 1
    refusals = {
        "a target that the server runs": ["--url", provider.url, "--deployed"],
        "--resume cannot add results from --pdb": ["--resume"],
    }
    for words, flags in refusals.items():
        with terminal(project, *PDB, *flags) as user:
            assert user.finish() == 2
        assert words in user.screen
