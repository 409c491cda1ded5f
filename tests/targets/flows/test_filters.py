"""Filters in an installation without the extra `cel`."""

import json

import cel
import pytest

from evalgate import flow

WITHOUT_CEL = "import sys; sys.modules['cel'] = None; from evalgate.cli.main import main; main()"
APP = """
    from evalgate import *

    @flow("draft")
    async def draft(ctx):
        open("ran", "w").close()
        return "hello"

    @flow("grade", triggers=[{{"event": RUN_FINISHED, "if": {0!r}}}])
    async def grade(ctx):
        await ctx.score("graded", 1, run_id=ctx.event.data["runId"])

    suite = define_eval(target=draft, cases=[Case("one")], graders=[contains("hello")])
"""
PLAIN = "event.data.workflow == 'draft'"
COMPOUND = f"{PLAIN} && event.data.status != 'failed'"


def without_cel(project, *args):
    return project.cli("-c", WITHOUT_CEL, *args, program="python")


def only_run(project):
    page = json.loads(without_cel(project, "runs", "list", "--workflow", "draft", "--json").stdout)
    [run] = page["runs"]
    return json.loads(without_cel(project, "runs", "show", run["id"], "--json").stdout)


@pytest.mark.parametrize(
    "source",
    [
        "event.name == 'a'",
        "event.data.k == '1'",
        ' event.data.k=="it\'s é" ',
        "event.data.k == ''",
        "event.data.k.size == '1'",
        r"event.data.k == '\x31'",
        "event.data.k == '1' || event.data.k == ''",
    ],
)
def test_a_comparison_with_a_text_matches_what_cel_matches(source):
    @flow("grade", triggers=[{"event": "a", "if": source}])
    async def grade(ctx): ...

    def by_cel(event):
        try:
            return cel.compile(source).execute({"event": event}) is True
        except Exception:
            return False

    values = ["1", 1, True, None, "", "it's é", ["1"], {"size": "1"}, {}]
    events = [{"name": "a", "data": data} for each in values for data in (each, {"k": each})]
    matched = [grade.triggers[0].matches(event) for event in events]
    assert matched == [by_cel(event) for event in events]
    assert any(matched)


@pytest.mark.slow
def test_a_scorer_of_one_flow_needs_no_extra(project):
    project.write("app_eval.py", APP.format(PLAIN))
    assert without_cel(project, "run").code == 0
    assert [each["status"] for each in only_run(project)["scorers"]] == ["succeeded"]


@pytest.mark.slow
def test_any_other_filter_names_the_extra_before_a_case_runs(project):
    project.write("app_eval.py", APP.format(COMPOUND))
    done = without_cel(project, "run", "--virtual")
    assert done.code == 2
    assert "flow 'grade'" in done.output
    assert "evalgate[cel]" in done.output
    assert not (project.root / "ran").exists()


@pytest.mark.slow
def test_the_store_of_a_server_with_such_a_filter_is_still_read(project, serve):
    project.write("app.py", APP.format(COMPOUND))
    server = serve(apps=["app"])
    server.stop()
    project.env["EVALGATE_DB"] = server.db
    project.write("app_eval.py", APP.format(PLAIN).replace("RUN_FINISHED", "'other'"))
    assert without_cel(project, "run").code == 0
    assert [each["status"] for each in only_run(project)["scorers"]] == ["queued"]
