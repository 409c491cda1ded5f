"""`run --shard` and `merge`, through the command."""

import json

import pytest
from support.provider import Say

from evalgate.schema.shards import shard_of

pytestmark = pytest.mark.slow

SUITE = """
import os
from shop import ANSWER

def bot(name):
    print("asked for", name)
    if name in os.environ.get("RAISES", "").split():
        raise KeyError("id")
    if name in os.environ.get("DOWN", "").split():
        raise Unavailable("the index is down")
    return "no" if name in os.environ.get("MISSES", "").split() else ANSWER

suite = define_eval(
    target=bot,
    graders=[contains("ok")],
    min_score=float(os.environ.get("FLOOR", 1)),
    cases=[Case(f"c{n}", variables={"name": f"c{n}"}) for n in range(8)],
)
"""
FIRST, SECOND = ([f"c{n}" for n in range(8) if shard_of(f"c{n}", 2) == at] for at in (1, 2))
REPORTS = ("s1.json", "s2.json")


@pytest.fixture
def shop(project):
    project.write("shop.py", "ANSWER = 'ok'")
    project.suite(SUITE)
    return project


def shards(project, *args, count=2, **env):
    started = [
        project.start("run", "--shard", f"{at}/{count}", "--json", f"s{at}.json", *args, env=env)
        for at in range(1, count + 1)
    ]
    return [*map(project.finish, started)]


def test_the_merge_fails_what_no_shard_could_and_says_how_to_fix_it(shop):
    ran = shards(shop, "--virtual", FLOOR="0.8", RAISES=FIRST[0], MISSES=SECOND[0])
    assert [each.code for each in ran] == [0, 0]
    assert all("the merge decides" in each.stdout.splitlines()[-1] for each in ran)
    done = shop.cli("merge", "s2.json", "s1.json", "--json", "report.json", "--junit", "junit.xml")
    assert done.code == 1, done.output
    assert [*done.statuses] == [f"c{n}" for n in range(8)]
    assert (done.junit.get("failures"), done.junit.get("errors")) == ("1", "1")
    assert 'raise KeyError("id")' in done.stdout
    assert f"printed: asked for {FIRST[0]}" in done.stdout
    assert f"rerun:  evalgate run --virtual smoke_eval.py --case {SECOND[0]}" in done.stdout

    (shop.root / "report.json").rename(shop.root / "main.json")
    assert shop.gate("--baseline", "main.json", env={"MISSES": SECOND[0]}).code == 0
    for args in (["run", "--virtual", "--baseline"], ["compare", "main.json"]):
        refused = shop.cli(*args, "s1.json")
        assert (refused.code, "is only shard 1/2" in refused.output) == (2, True)

    kept = (shop.root / "s1.json").read_bytes()
    assert shop.cli("merge", *REPORTS, "--json", "s1.json").code == 2
    assert (shop.root / "s1.json").read_bytes() == kept

    shop.write("shop.py", "ANSWER = 'ok, changed'")
    shop.cli("run", "--virtual", "--shard", "2/2", "--json", "s2.json", env={"FLOOR": "0.8"})
    foreign = shop.cli("merge", *REPORTS, "--json", "report.json")
    assert (foreign.code, foreign.report["exitCode"]) == (2, 2)
    assert "shard 2/2 (s2.json) is from another run" in foreign.stdout
    assert "a module that one imports" in foreign.stdout


def test_a_broken_case_is_confirmed_in_its_shard_and_never_passes_unconfirmed(shop):
    shop.cli("run", "--virtual", "--repeats", "5", "--json", "main.json")
    against = ("--baseline", "main.json", "--regression", "significant")
    whole = shop.gate(*against, env={"MISSES": SECOND[0]}).report["suites"][0]["comparison"]
    assert [each.code for each in shards(shop, "--virtual", *against, MISSES=SECOND[0])] == [0, 1]
    done = shop.cli("merge", *REPORTS, *against, "--json", "report.json")
    found = done.report["suites"][0]["comparison"]
    assert (done.code, found["broken"], found["reruns"]) == (1, [SECOND[0]], whole["reruns"])

    shards(shop, "--virtual", MISSES=SECOND[0])
    unsure = shop.cli("merge", *REPORTS, *against)
    assert (unsure.code, "Run shard 2/2 (s2.json) again" in unsure.stdout) == (3, True)
    assert shop.cli("merge", *REPORTS, *against, "--no-confirm").code == 0


def test_a_stored_shard_can_be_resumed_and_is_no_baseline(shop):
    run = ("run", "--shard", "1/2", "--json", "s1.json")
    floor = {"FLOOR": "0.8"}
    assert shop.cli(*run, env=floor | {"DOWN": FIRST[0]}).code == 0
    shop.cli("run", "--shard", "2/2", "--json", "s2.json", env=floor | {"MISSES": SECOND[0]})
    assert shop.cli("merge", *REPORTS).code == 3
    resumed = shop.cli("run", "--shard", "1/2", "--resume", env=floor)
    assert f"{len(FIRST) - 1} of {len(FIRST)} results kept" in resumed.stdout, resumed.output
    assert shop.cli("merge", *REPORTS).code == 0
    refused = shop.cli("run", "--baseline", "last")
    assert (refused.code, "is only shard 1/2" in refused.output) == (2, True)
    assert "Running 1 case" in shop.cli("run", "--failed").stdout


def test_an_empty_shard_prunes_nothing_and_only_the_merge_judges_the_model(project, provider):
    provider.script(lambda _: Say("ok"))
    project.env |= provider.env("openai")
    project.suite("""
        agent = define_agent(name="desk", model="openai:gpt-4o-mini", system_prompt="Help.")
        suite = define_eval(
            target=agent, graders=[contains("ok")], cases=[Case("a", variables={"message": "Hi"})]
        )
    """)
    flags = ("--virtual", "--record", "tapes", "--model", "openai:gpt-4o")
    assert project.cli("run", *flags).code == 0
    tapes = sorted((project.root / "tapes").rglob("*.json"))
    ran = shards(project, *flags, "--prune")
    assert [each.code for each in ran] == [0, 0], [each.output for each in ran]
    assert sorted((project.root / "tapes").rglob("*.json")) == tapes != []
    sizes = [len(json.loads((project.root / name).read_bytes())["suites"]) for name in REPORTS]
    assert sorted(sizes) == [0, 1]
    done = project.cli("merge", *REPORTS, "--json", "report.json")
    assert (done.code, done.report["suites"][0]["warnings"]) == (0, [])
    assert done.report["replayed"]


def test_a_model_that_no_shard_read_stops_the_merge(shop):
    shards(shop, "--virtual", "--model", "openai:gpt-4o")
    done = shop.cli("merge", *REPORTS)
    assert (done.code, "--model had no effect" in done.stdout) == (2, True)
    assert "--shard needs --json" in shop.cli("run", "--shard", "1/2").output


def test_an_undecided_merge_names_the_shard_to_run_again(shop):
    shards(shop, "--virtual", DOWN=SECOND[0])
    done = shop.cli("merge", *REPORTS)
    assert (done.code, "Run shard 2/2 (s2.json) again" in done.stdout) == (3, True), done.output
