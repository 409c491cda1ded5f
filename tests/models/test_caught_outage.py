from support.provider import Fail


def test_a_miss_after_a_caught_outage_is_undecided(project, provider):
    provider.script(lambda call: Fail(503))
    project.suite("""
        @flow("careful")
        async def careful(ctx):
            try:
                return (await ctx.step.ai.generate("s", model="openai:m", prompt="hi")).text
            except Exception:
                return "sorry"

        cases = [Case(word, expect=[contains(word)]) for word in ("hello", "sorry")]
        suite = define_eval(target=careful, cases=cases)
    """)
    done = project.gate(env=provider.env("openai") | {"EVALGATE_MAX_RETRIES": "0"})
    assert (done.code, done.statuses) == (3, {"hello": "undecided", "sorry": "passed"})
    assert "503" in done.output
