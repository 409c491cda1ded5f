"""`ctx.asserts` in a suite."""

import pytest

APP = """
    import os
    from evalgate import flow

    @flow("child")
    async def child(ctx):
        await ctx.asserts.used_step("never", comment="it must look first")

    @flow("bot")
    async def bot(ctx, how):
        if how == "nested":
            await ctx.step.run("outer", lambda: ctx.step.run("inner", child, ctx))
        elif how == "many":
            for n in range(300):
                await ctx.asserts.equals(n, expected=-1)
        elif how == "pair":
            for part in "ab":
                await ctx.asserts.equals(part == os.environ.get("BROKEN", "b"), expected=False)
        else:
            await ctx.asserts.equals("WRONG")
        return "WRONG"
"""
HEAD = """
        import shop

        def case(name, how, *graders, expected="right"):
            graders = [completed(), *graders]
            return Case(name, variables={"how": how}, expected=expected, expect=graders)
"""


@pytest.mark.parametrize(
    "where", ["store", *(pytest.param(w, marks=pytest.mark.slow) for w in ("server", "uploaded"))]
)
def test_a_failed_assertion_is_a_miss_unless_a_scored_grader_says_otherwise(project, serve, where):
    project.write("shop.py", APP)
    project.suite(
        HEAD
        + f"""
        target = {"shop.bot" if where == "uploaded" else {"flow": "bot"}}
        suite = define_eval(name="s", target=target, cases=[
            case("wrong", "one"), case("nested", "nested"), case("many", "many"),
            case("scored", "one", scored("match")), case("second", "pair", scored("match")),
            case("held", "one", expected="WRONG"), case("nothing", "one", expected=None),
            case("soft", "pair", scored("match").soft()),
            case("waived", "many", scored("match", at_least=0))])
    """
    )
    flags = ["--app", "shop"]
    if where != "store":
        server = serve(apps=["shop"])
        project.env["EVALGATE_API_KEY"] = server.key
        flags = ["--url", server.url, *(["--deployed"] if where == "server" else [])]
    done = project.gate(*flags, "--html", "report.html", stored=True)
    assert done.statuses == {
        **dict.fromkeys(["wrong", "nested", "many", "scored", "second"], "failed"),
        **dict.fromkeys(["held", "nothing", "soft", "waived"], "passed"),
    }, done.output
    misses = {
        name: [outcome["label"] for outcome in case["outcomes"] if not outcome["passed"]]
        for name, case in done.cases.items()
    }
    assert misses["scored"] == ['scored("match")']
    assert misses["second"] == misses["soft"] == ['assertion "match" #2']
    assert misses["nested"] == ['assertion "used:never" in step "inner"']
    assert misses["many"][-1] == "101 more assertions"
    assert 'expected "right", but got "WRONG" (shop.py:20)' in done.output
    assert "it must look first: the step 'never' did not run" in done.output


@pytest.mark.slow
def test_a_baseline_excuses_only_the_assertion_that_failed_in_it(project):
    project.write("shop.py", APP)
    project.suite(
        HEAD
        + """
        cases = [case("a", "pair"), case("held", "one", expected="WRONG")]
        suite = define_eval(target=shop.bot, cases=cases)
    """
    )
    assert project.cli("run", "--virtual", "--json", "base.json").code == 1
    for broken, code in (("b", 0), ("a", 1)):
        done = project.gate("--baseline", "base.json", env={"BROKEN": broken})
        assert done.code == code, done.output


def test_the_audit_agrees_with_the_gate(project):
    project.write("shop.py", APP)
    project.suite(
        HEAD
        + """
        def fair(transcript):
            return {"reasoning": "", "verdict": "pass" if "WRONG" in transcript else "fail"}

        judged = judge("Says so.", judge_flow_id="fair")
        suite = define_eval(target=shop.bot, cases=[
            case("wrong", "one", judged), case("soft", "one", scored("match").soft(), judged)])
    """
    )
    done = project.cli("audit", "--json", "report.json")
    assert done.statuses == {"wrong": "failed", "soft": "sound"}, done.output
