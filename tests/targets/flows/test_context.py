"""Scores, assertions and triggers, as a suite's author meets them."""

import pytest

from evalgate import RUN_FINISHED, DefinitionError, flow


@pytest.mark.slow
def test_scores_gate_a_build_and_slips_are_errors(project):
    project.suite("""
        SLIPS = {
            "human": lambda ctx: ctx.score("a", 1, source="human"),
            "nan": lambda ctx: ctx.score("a", float("nan")),
            "half": lambda ctx: ctx.score("a", 0.5, data_type="boolean"),
            "reserved": lambda ctx: ctx.step.emit("e", event=RUN_FINISHED),
            "scheme": lambda ctx: ctx.webhook.send("w", url="ftp://127.0.0.1/a"),
        }
        FORGOTTEN = {
            "score": lambda ctx: ctx.score("a", 1),
            "assert": lambda ctx: ctx.asserts.equals(1),
            "emit": lambda ctx: ctx.step.emit("e", event="done"),
            "send": lambda ctx: ctx.webhook.send("w", url="http://127.0.0.1/a"),
        }

        @flow("graded")
        async def graded(ctx, how):
            if how in SLIPS:
                await SLIPS[how](ctx)
            if how in FORGOTTEN:
                FORGOTTEN[how](ctx)
            await ctx.step.run("a", int)
            await ctx.step.emit("b", event="done")
            await ctx.score("quality", 0.5, comment="thin")
            await ctx.score("quality", 1, run_id=ctx.run_id)
            await ctx.score("other", 1, run_id="run_elsewhere")
            await ctx.score("tone", string_value="warm")
            await ctx.asserts.used_step("a")
            if how == "sequence":
                await ctx.asserts.sequence(["b", "a"])
            return [ctx.eval.expected, await ctx.asserts.equals({"n": 1.0}), ctx.run_id]

        def case(name, *graders, expected=None):
            return Case(name, variables={"how": name}, expected=expected, expect=graders)

        suite = define_eval(target=graded, cases=[
            case("held", scored("match"), scored("used:a"), scored("quality", at_least=0.5),
                 check(lambda run: run.output == [{"n": 1}, True, run.id]), expected={"n": 1}),
            case("bool", scored("match"), expected={"n": True}),
            case("nothing", scored("match")),
            *(case(name, scored(name)) for name in ("quality", "other", "tone", "sequence")),
            *(case(name, no_error()) for name in SLIPS | FORGOTTEN),
        ])
    """)
    done = project.gate()
    assert done.statuses["held"] == "passed", done.output
    misses = {
        "bool": 'expected {"n": true}',
        "nothing": "no expected value",
        "quality": "it is 0.5: thin",
        "other": "recorded only",
        "tone": "category",
        "sequence": "'a' did not run after 'b'",
    }
    for name, reason in misses.items():
        assert done.statuses[name] == "failed"
        assert reason in done.cases[name]["outcomes"][0]["reasoning"]
    errors = {
        "human": "annotation",
        "nan": "finite",
        "half": "1 or 0",
        "reserved": "reserved",
        "scheme": "http://",
        **dict.fromkeys(("score", "assert", "emit", "send"), "put `await`"),
    }
    for name, reason in errors.items():
        assert reason in done.cases[name]["error"]


@pytest.mark.parametrize(
    ("trigger", "reason"),
    [
        ({"event": RUN_FINISHED}, "needs a filter"),
        ({"event": RUN_FINISHED, "if": " "}, "CEL expression"),
        ({"event": "a", "if": "event.data.n =="}, "Syntax error"),
        ({"event": "a", "if": "data.n == 1"}, "'data' is not defined"),
        ({"event": "a", "if": "event.workflow == 'a'"}, "event.data.workflow"),
        ({"event": "a", "if": "shout(event.name)"}, "no function 'shout'"),
        ({"event": "a", "if": "1 + 1"}, "true or false"),
        ({"event": "a", "filter": "true"}, "unknown key"),
        ({"event": "duraton/other"}, "reserved"),
        ({}, "event's name"),
        ("a", "must be a list"),
    ],
)
def test_a_trigger_that_cannot_work_is_refused(trigger, reason):
    with pytest.raises(DefinitionError, match=f"flow 'grade'.*{reason}"):
        flow("grade", triggers=[trigger])


def test_a_filter_matches_only_when_it_is_true():
    wanted = "event.data.tags.exists(t, t == 'event.x') && event.data.n > 1"

    @flow("grade", triggers=[{"event": "a", "if": wanted}])
    async def grade(ctx): ...

    matches, fitting = grade.triggers[0].matches, {"tags": ["event.x"], "n": 2}
    assert matches({"name": "a", "data": fitting})
    assert not matches({"name": "b", "data": fitting})
    for data in (fitting | {"n": 1}, fitting | {"n": "2"}, {}, None, "\ud800"):
        assert not matches({"name": "a", "data": data})
