"""One set of suites gives the same results however it is run.

To cover a feature, add a row to `SUITES`. To cover a way of running, add a function to `PATHS`.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from support.bedrock import NOVA, Bedrock
from support.project import Project
from support.provider import MODELS, Fail, Provider, Vectors, user_says, verdict
from support.traced_service import TracedService

pytestmark = pytest.mark.slow

EMBEDDER = "text-embedding-3-small"
VARIANTS = {
    "usual": {"variables": {"ask": "France"}},
    "pinned": {"model": MODELS["openai"], "variables": {"ask": "The capital of France"}},
}
APP = f"""
import asyncio, contextlib, contextvars, os, httpx
from evalgate import command_target, flow, mockable, record_context, tool

opened = contextvars.ContextVar("opened", default="")

@contextlib.contextmanager
def opening(what):
    token = opened.set(opened.get() + what)
    yield
    opened.reset(token)

def ask_directly(*_):
    asked = {{"model": "gpt-4o-mini", "messages": [{{"role": "user", "content": "Ready?"}}]}}
    return httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=asked).is_success

@contextlib.contextmanager
def asking(*_):
    ask_directly()
    yield
    ask_directly()

def through_boto3(text):
    import boto3, botocore.config
    once = botocore.config.Config(retries={{"total_max_attempts": 1}})
    client = boto3.Session().client("bedrock-runtime", config=once)
    turn = {{"role": "user", "content": [{{"text": text}}]}}
    return str(list(client.converse_stream(modelId={NOVA!r}, messages=[turn])["stream"]))

def is_short(run):
    return len(run.text) < 9

def letters(texts):
    return [[text.count("a"), text.count("b")] for text in texts]

@tool
def stock(): raise AssertionError("a replay called the real tool")

@mockable
def shelf(aisle): return " on the shelf"

@flow("desk")
async def desk(ctx, ask):
    if ask == "boom": raise ValueError("boom")
    if ask.startswith("boto3 "): return await asyncio.to_thread(through_boto3, ask[6:])
    if ask == "fixtures": return opened.get()
    if ask == "stock": return stock()
    if ask == "stock twice": return stock() + stock()
    if ask == "shelf": return stock() + shelf(2)
    if ask.startswith("say "):
        record_context([{{"id": id, "text": "A passage."}} for id in "ab"])
        await ctx.score("letters", len(ask) - 4)
        return ask[4:]
    try:
        return (await ctx.step.ai.generate("draft", model={MODELS["openai"]!r}, prompt=ask)).text
    except Exception:
        if ask != "down, and caught": raise
        return "Paris, at a guess"

@flow("chat")
async def chat(ctx, message, messages):
    if message == "boom": raise ValueError("boom")
    return stock() if message == "stock" else f"{{message}}, after {{len(messages) - 1}}"

program = command_target("program", ["sh", "-c", '''
    asked=$(cat)
    case "$asked" in *boom*) exit 1;; *down*) exit 75;; esac
    echo "$asked"
'''])
"""
HEADER = """
import os
from desk import ask_directly, asking, chat, desk, letters, opening, program
from evalgate import *

MOCKS = [{"toolName": "stock", "output": "7 left"}]
AISLES = {"aisle": one_of(1, 2)}
NAMED = "PARITY_NAMED" in os.environ
target = {"flow": "desk"} if NAMED else desk
talker = {"flow": "chat"} if NAMED else chat
command = {"flow": "program"} if NAMED else program
traced = http_target(
    "traced", os.environ["SERVICE_URL"], body=lambda v, m: dict(variables=v["ask"], messages=[]),
    otel=True,
)

def case(name, ask, *expect, unused={}, **more):
    if isinstance(ask, list):
        return Case(name, turns=ask, expect=expect, **more)
    return Case(name, variables={"ask": ask, **unused}, expect=expect, **more)
"""
PROGRAM = """
import glob, json, evalgate, parity_eval
suites = [each for each in vars(parity_eval).values() if isinstance(each, evalgate.Suite)]
suites += [each for path in glob.glob("*.eval.yaml") for each in evalgate.load_suites(path)]
with evalgate.Client() as client:
    replies = [client.evals.run_suite(suite) for suite in suites]
    replies.append(client.evals.run_suite(suites[0], virtual=True))
print(json.dumps([each for reply in replies for each in reply.get("variants", [reply])]))
"""


@dataclass
class Row:
    # By name: the arguments of `case`, and the status that it must get.
    cases: dict
    # Model calls, the judges' too. Each that is answered uses 15 tokens.
    answered: int = 0
    failed: int = 0
    warnings: list = field(default_factory=list)
    options: str = ""
    on_a_server: bool = True
    # By label: each threshold's value and status.
    thresholds: dict = field(default_factory=dict)
    # By name: each metric's mean and count.
    metrics: dict = field(default_factory=dict)
    confusion: dict | None = None
    # The start of the call that defines it.
    call: str = "define_eval(target=target"
    # The keys of a suite that is in YAML. Its cases are then keys too.
    yaml: str = ""


SUITES = {
    "outcomes": Row(
        {
            "pass": ('"France", contains("Paris")', "passed"),
            "miss": ('"France", contains("Rome")', "failed"),
            "error": ('"boom", no_error()', "errored"),
            "outage": ('"down", contains("Paris")', "undecided"),
            "caught": ('"down, and caught", contains("Paris")', "undecided"),
            "judged": ('"France", judge("It names a city")', "passed"),
        },
        answered=4,
        failed=2,
    ),
    "answers": Row(
        {
            name: (f'"France", matches_expected(), expected=Expected(any_of={answers})', status)
            for name, answers, status in [
                ("listed", ["Lyon", "Pa\u200bris"], "passed"),
                ("unlisted", ["Lyon", "Nice"], "failed"),
            ]
        },
        answered=2,
    ),
    "combined": Row(
        {
            "negated": ('"say a", negate(judge("It is true"))', "failed"),
            "absent": ('"say a", negate(equals("a ", exact=True))', "passed"),
            "scored": ('"say a", weighted([contains("a"), valid_json()], at_least=0.5)', "passed"),
        },
        answered=1,
    ),
    "bedrock": Row(
        {
            "streamed": ('"boto3 France", contains("end_turn")', "passed"),
            "outage": ('"boto3 down", no_error()', "undecided"),
            "judged": (f'"say Paris", judge("It names a city", model="bedrock:{NOVA}")', "passed"),
        },
        answered=2,
        failed=1,
    ),
    "repeats": Row(
        {"thrice": ('"France", contains("Paris")', "passed")}, answered=3, options="repeats=3"
    ),
    "fixtures": Row(
        {"inside": ('"fixtures", contains("suite,case")', "passed")},
        options='around_suite=lambda: opening("suite,"), around_case=lambda _: opening("case")',
        on_a_server=False,
    ),
    "aside": Row(
        dict.fromkeys("ab", ('"France", check(ask_directly), judge("It is true")', "passed")),
        answered=12,
        options="around_suite=asking, around_case=asking",
        on_a_server=False,
    ),
    "replay": Row(
        {"mocked": ('"stock", contains("7 left"), tool_mocks=MOCKS', "passed")},
        options='recorded_tool_mode="continue"',
    ),
    "partly_mocked": Row(
        {
            "shelved": ('"shelf", called_tool("shelf", args=AISLES), tool_mocks=MOCKS', "passed"),
            "spent": ('"stock twice", no_error(), tool_mocks=MOCKS', "errored"),
        },
        options='recorded_tool_mode="continue", recorded_tool_unmatched_policy="call"',
    ),
    "warned": Row(
        {"extra": ('"France", contains("Paris"), unused={"locale": "fr"}', "passed")},
        answered=1,
        warnings=["desk has no parameter for 'locale', so it never sees that"],
    ),
    "known": Row(
        {
            "sound": ('"say a", contains("a")', "passed"),
            "marked": ('"say a", contains("b"), known_failure="no b yet"', "failed"),
            "mended": ('"say b", contains("b"), known_failure="no b yet"', "passed"),
        },
        warnings=[
            '"mended" passed, but is marked as a known failure (no b yet). '
            "Remove its known_failure, so that a miss blocks again."
        ],
    ),
    "measured": Row(
        {
            "first": ('"say one", mrr(), expected=["a"], tags=["top"]', "passed"),
            "second": ('"say three", mrr().at_least(0.5), expected=["b"]', "passed"),
        },
        options="repeats=2",
        thresholds={
            'mean("mrr").at_least(0.8)': (0.75, "failed"),
            'mean("mrr", tag="top").at_least(1)': (1, "passed"),
            'percentile("letters", 25).at_most(4)': (3.5, "passed"),
            'mean("cost_usd").at_most(1)': (None, "undecided"),
        },
        metrics={"mrr": (0.75, 2), "letters": (4, 2)},
    ),
    "meaning": Row(
        {
            "code": (
                '"say aaabbbb", similarity(embed=letters, name="own"), expected="a"',
                "passed",
            ),
            "model": (f'"say a", similarity(model={EMBEDDER!r}), expected="b"', "passed"),
            "claims": ('"say a", judges.faithfulness().at_least(1)', "failed"),
        },
        answered=2,
        thresholds={'mean("similarity").at_least(0.5)': (0.8, "passed")},
        metrics={"own": (0.6, 1), "similarity": (0.8, 1), "faithfulness": (0.5, 1)},
    ),
    "labelled": Row(
        {
            "right": ('"say HAM", label(), expected="ham"', "passed"),
            "wrong": ('"say ham", label(), expected="spam", tags=["spam"]', "passed"),
            "found": ('"say spam", label(), no_error(), expected="spam", tags=["spam"]', "passed"),
            "broke": ('"boom", label(), expected="spam", tags=["spam"]', "errored"),
        },
        thresholds={
            "accuracy().at_least(0.5)": (0.5, "passed"),
            'recall("spam").at_least(0.5)': (1 / 3, "failed"),
            'pass_rate(tag="spam").at_least(0.9)': (2 / 3, "failed"),
        },
        confusion={"ham": {"ham": 1}, "spam": {"ham": 1, "spam": 1, "(errored)": 1}},
    ),
    "talk": Row(
        {
            "turns": (
                '[Turn("a", expect=[not_called_tool("stock"), judge("It counts")]), '
                'Turn("stock", expect=[called_tool("stock")]), "b"], '
                'contains("b, after 4"), tool_mocks=MOCKS',
                "passed",
            ),
            "slip": ('[Turn("a", expect=[contains("b")]), "b"]', "failed"),
            "cut": ('["a", "boom", Turn("b", expect=[no_error()])]', "errored"),
            "simulated": (
                '["a"], contains("Bye, after 2"), user=simulated_user("Take your leave.")',
                "passed",
            ),
        },
        answered=2,
        options='recorded_tool_mode="continue"',
        call="define_eval(target=talker",
    ),
    "commanded": Row(
        {
            "echoed": ('"France", contains("France")', "passed"),
            "heard": ('["first", "second"], contains("first")', "passed"),
            "crashed": ('"boom", no_error()', "errored"),
            "outage": ('"down", no_error()', "undecided"),
        },
        call="define_eval(target=command",
    ),
    # The figures are those of each variant, which replaces the variable that would raise.
    "varied": Row(
        {"asked": ('"boom", contains("Paris")', "passed")},
        answered=1,
        options=f"variants={VARIANTS}",
    ),
    "spans": Row(
        {
            "called": ('dict(tools=["stock"]), called_tool("stock"), max_tokens(15)', "passed"),
            "banned": ('dict(tools=["stock"]), not_called_tool("stock")', "failed"),
            "lost": ('dict(drop=["agent"]), not_called_tool("stock")', "undecided"),
        },
        on_a_server=False,
        call="define_eval(target=traced",
    ),
    "written": Row(
        {
            "checked": ('ask: France, expect: [{check: "desk:is_short"}, no_error]', "passed"),
            "missed": ("ask: say a, expect: [{contains: b}, {judge: It is true}]", "failed"),
        },
        answered=2,
        thresholds={"pass_rate().at_least(0.5)": (0.5, "passed")},
        yaml="target: {python: desk:desk}\nthresholds: [{pass_rate: {at_least: 0.5}}]",
    ),
    "imported": Row(
        {
            "asked": ("ask: France, expect: [{contains: Paris}]", "passed"),
            "left": ("ask: France, expect: [{not_imported: a script}]", "failed"),
            "outage": ("ask: DOWN, expect: [no_error]", "undecided"),
        },
        answered=2,
        failed=1,
        yaml="target: {promptfoo: {prompts: {only: '{{ask | lower}}'}, "
        f"providers: {{only: {MODELS['openai']!r}}}}}}}",
    ),
    "calibrated": Row(
        {
            "agreed": ('"France", unused={"output": "Paris"}, expected="yes"', "passed"),
            "disputed": ('"When", unused={"output": "Soon"}, expected="fail"', "passed"),
        },
        answered=2,
        thresholds={"accuracy().at_least(0.5)": (0.5, "passed")},
        confusion={"pass": {"pass": 1}, "fail": {"pass": 1}},
        call='define_calibration(grader=judge("It names a city")',
    ),
}
SPEND = ("tokens", "costUsd", "judgeTokens", "judgeCostUsd")
SPEND += ("simulatorTokens", "simulatorCostUsd")
LABELS = {"FAIL": "failed", "ERROR": "errored", "UNDECIDED": "undecided"}
_BLOCK = rf"^({'|'.join(LABELS)}) .* › (\w+)\n((?:  .*\n)*)"
_UNMET = r"^(FAIL|UNDECIDED) .* › (\w+\(.*\))$"


def suite_file():
    lines = [HEADER]
    for name, row in SUITES.items():
        if row.yaml:
            continue
        cases = ", ".join(f"case({case!r}, {given})" for case, (given, _) in row.cases.items())
        options = f"thresholds=[{', '.join(row.thresholds)}], {row.options}"
        defined = f"{row.call}, name={name!r}, cases=[{cases}], {options})"
        lines.append(f"{name} = {defined}" + ("" if row.on_a_server else " if not NAMED else None"))
    return "\n".join(lines)


def yaml_file():
    lines = []
    for name, row in SUITES.items():
        if row.yaml:
            lines += ["---", f"name: {name}", row.yaml, "cases:"]
            lines += [f"- {{name: {case}, {given}}}" for case, (given, _) in row.cases.items()]
    return "\n".join(lines)


def reply(call):
    if call.path.endswith("/embeddings"):
        return Vectors([[3, 4], [0, 1]], input_tokens=15)
    if call.is_simulator:
        return user_says("Bye", done=True)
    if "not_a_claim" in call.text:
        claims = [{"claim": word, "verdict": word} for word in ("supported", "unsupported")]
        return json.dumps({"claims": claims})
    return verdict("pass") if call.is_judge else Fail(503) if "down" in call.text else "Paris"


def from_text(name, text):
    """What a console says of a suite. It names only the cases that did not pass."""
    statuses = {}
    for label, first, rest in re.findall(_BLOCK, text, re.MULTILINE):
        alike = re.findall(r"for the same reason: (.*)", rest)
        statuses |= dict.fromkeys(", ".join([first, *alike]).split(", "), LABELS[label])
    statuses |= dict.fromkeys(re.findall(r"known failures: (\w+)", text), "failed")
    unmet = {check: LABELS[word] for word, check in re.findall(_UNMET, text, re.MULTILINE)}
    known = {warning for row in SUITES.values() for warning in row.warnings}
    return {
        "name": name,
        "cases": [{"name": c, "status": statuses.get(c, "passed")} for c in SUITES[name].cases],
        "thresholds": [
            {"label": each, "status": unmet.get(each, "passed")} for each in SUITES[name].thresholds
        ],
        "warnings": sorted(warning for warning in known if warning in " ".join(text.split())),
    }


def gate(world, *args, env=None):
    done = world.project.gate(*args, stored=True, env=env)
    assert done.code == 1, done.output
    return done.report["suites"]


def sharded(world, *args, env=None):
    paths = [f"shard-{index}.json" for index in (1, 2)]
    for index, path in enumerate(paths, 1):
        world.project.cli("run", "--shard", f"{index}/2", "--json", path, *args, env=env)
    done = world.project.cli("merge", *paths, "--json", "report.json")
    assert done.code == 1, done.output
    return done.report["suites"]


def shown(world):
    suites = []
    for stored in world.results("stored"):
        text = world.project.cli("show", stored["runId"]).stdout
        variant = next((name for name in VARIANTS if f"varied [{name}]" in text), None)
        suites.append(from_text(stored["name"], text) | {"text": text, "variant": variant})
    return suites


def under_pytest(world):
    done = world.project.cli("--evalgate", "--junitxml=pytest.xml", program="pytest")
    assert done.code == 1, done.output
    texts = defaultdict(str)
    for test in ElementTree.parse(world.project.root / "pytest.xml").iter("testcase"):
        name = test.get("classname").rpartition(".")[2]
        texts[name] += "".join(f"{e.text}\n" for e in test)
        if any("known failure" in e.get("message") for e in test.iter("skipped")):
            texts[name] += f"known failures: {test.get('name')}\n"
    summary = " ".join(done.stdout.partition("warnings summary")[2].split())
    suites = []
    for title, text in texts.items():
        name, variant = re.fullmatch(r"(\w+)(?: \((\w+)\))?", title).groups()
        warned = "\n".join(each for each in SUITES[name].warnings if each in summary)
        suites.append(from_text(name, text + warned) | {"variant": variant})
    return suites


def by_client(world, env=None):
    done = world.project.cli("-c", PROGRAM, program="python", env=env)
    assert done.code == 0, done.output
    return json.loads(done.stdout)


NAMED = {"PARITY_NAMED": "1"}
PATHS = {
    "virtual": lambda world: gate(world, "--virtual"),
    "stored": gate,
    "in-turn": lambda world: gate(world, "--virtual", "--concurrency", "1"),
    "show": shown,
    "url": lambda world: gate(world, env=world.server),
    "url-named": lambda world: gate(world, "--deployed", env=world.server | NAMED),
    "sharded": sharded,
    "sharded-named": lambda world: sharded(world, "--deployed", env=world.server | NAMED),
    "pytest": under_pytest,
    "client": by_client,
    "client-named": lambda world: by_client(
        world, world.server | NAMED | {"EVALGATE_DEPLOYED": "1"}
    ),
}
REPORTS = ("virtual", "stored", "in-turn", "url", "url-named")
CLIENTS = ("client", "client-named")
# Each shard enters a suite's fixture, so these make more of its model calls.
SHARDED = ("sharded", "sharded-named")


@pytest.fixture(scope="module")
def world(module_serve):
    """Runs each path once, when a test first asks for its results."""
    project, provider = Project(module_serve.root), Bedrock()
    provider.script(reply)
    project.write("desk.py", APP)
    project.write("parity_eval.py", suite_file())
    project.write("written.eval.yaml", yaml_file())
    env = Provider.env(provider, "openai") | provider.env() | {"EVALGATE_MAX_RETRIES": "0"}
    service = TracedService()
    project.env |= env | service.env | {"EVALGATE_OTLP_WAIT": "1"}
    server = module_serve(apps=["desk"], env=env)
    found, calls = {}, {}

    def results(path):
        if path not in found:
            found[path], before = None, len(provider.calls)
            found[path] = PATHS[path](world)
            calls[path] = len(provider.calls) - before
        assert found[path], f"the path {path} failed in an earlier test"
        return found[path]

    address = {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    world = SimpleNamespace(project=project, server=address, results=results, calls=calls)
    with service:
        yield world
    provider.close()
    assert not provider.faults


@pytest.mark.parametrize("path", PATHS)
def test_statuses_and_warnings_agree(world, path):
    suites = world.results(path)
    wanted = {name for name, row in SUITES.items() if row.on_a_server or "named" not in path}
    assert {suite["name"] for suite in suites} == wanted
    for suite in suites:
        row = SUITES[suite["name"]]
        statuses = {case["name"]: case["status"] for case in suite["cases"]}
        assert statuses == {name: status for name, (_, status) in row.cases.items()}
        assert suite["warnings"] == row.warnings


@pytest.mark.parametrize("path", [*REPORTS, *SHARDED, *CLIENTS])
def test_a_known_failure_blocks_on_no_path(world, path):
    suite = next(suite for suite in world.results(path) if suite["name"] == "known")
    assert (suite["status"], suite["cases"][1]["excuse"]) == ("passed", "known failure: no b yet")


@pytest.mark.parametrize("path", PATHS)
def test_every_variant_is_run(world, path):
    varied = [suite for suite in world.results(path) if suite["name"] == "varied"]
    assert [suite["variant"] for suite in varied] == [*VARIANTS]


@pytest.mark.parametrize("path", PATHS)
def test_thresholds_agree(world, path):
    for suite in world.results(path):
        wanted = SUITES[suite["name"]].thresholds
        found = [(each["label"], each["status"]) for each in suite.get("thresholds", ())]
        assert found == [(label, status) for label, (_, status) in wanted.items()]


@pytest.mark.parametrize("path", [*REPORTS, *SHARDED, *CLIENTS])
def test_figures_agree(world, path):
    for suite in world.results(path):
        row = SUITES[suite["name"]]
        values = [each["value"] for each in suite.get("thresholds", ())]
        assert values == pytest.approx([value for value, _ in row.thresholds.values()])
        for name, figures in row.metrics.items():
            assert (suite["metrics"][name]["mean"], suite["metrics"][name]["count"]) == figures
        assert suite.get("confusion") == row.confusion


@pytest.mark.parametrize("path", [path for path in PATHS if path not in ("show", *SHARDED)])
def test_the_same_model_calls_are_made(world, path):
    rows = [SUITES[suite["name"]] for suite in world.results(path)]
    assert world.calls[path] == sum(row.answered + row.failed for row in rows)


@pytest.mark.parametrize("path", [*REPORTS, *CLIENTS])
def test_spend_agrees(world, path):
    first = {suite["name"]: suite for suite in world.results("virtual")}
    for suite in world.results(path):
        name = suite["name"]
        assert [*map(suite.get, SPEND)] == pytest.approx([*map(first[name].get, SPEND)])
        assert sum(suite.get(key) or 0 for key in SPEND[::2]) == 15 * SUITES[name].answered


@pytest.mark.parametrize("path", [*REPORTS, *SHARDED, *CLIENTS])
def test_turns_and_dialogues_agree(world, path):
    suite = next(suite for suite in world.results(path) if suite["name"] == "talk")
    turns, slip, cut, _ = suite["cases"]
    assert [outcome.get("turn") for outcome in turns["outcomes"]] == [None, 1, 1, 2]
    assert [each["reply"] for each in slip["dialogue"]] == ["a, after 0", "b, after 2"]
    assert [each["reply"] for each in cut["dialogue"]] == ["a, after 0", None]


@pytest.mark.parametrize("named", [False, True], ids=["stored", "url-named"])
def test_a_regrade_agrees(world, named):
    env = world.server | NAMED if named else None
    first = gate(world, *["--deployed"] * named, env=env)
    done = world.project.cli("regrade", "--json", "report.json", env=env)
    assert (done.code, done.report["tokens"]) == (1, None), done.output
    for before, after in zip(first, done.report["suites"], strict=True):
        statuses = [[case["status"] for case in suite["cases"]] for suite in (before, after)]
        if before["name"] == "aside":  # Its check reads the network.
            assert set(statuses[1]) == {"undecided"}
            continue
        assert statuses[0] == statuses[1], before["name"]
        for key in ("status", "thresholds", "confusion", "warnings", "judgeTokens"):
            assert before.get(key) == after.get(key), (before["name"], key)


def test_show_gives_the_spend(world):
    for stored, read in zip(world.results("stored"), world.results("show"), strict=True):
        for tokens in filter(None, (stored["tokens"], stored["judgeTokens"])):
            assert f"{tokens} tokens" in read["text"]


def keys_of(suite):
    cases = {f"{case['name']}.{key}" for case in suite["cases"] for key in case}
    outcomes = {
        f"{case['name']}.outcomes.{key}"
        for case in suite["cases"]
        for outcome in case["outcomes"]
        for key in outcome
    }
    return {*suite, *cases, *outcomes}


@pytest.mark.parametrize("paths", [REPORTS + SHARDED, CLIENTS], ids=["reports", "clients"])
def test_keys_agree(world, paths):
    first = {}
    for path in paths:
        for suite in world.results(path):
            assert keys_of(suite) == first.setdefault(suite["name"], keys_of(suite)), path


def test_a_client_gets_the_keys_of_a_report_and_of_the_scores(world):
    reported = {suite["name"]: keys_of(suite) for suite in world.results("virtual")}
    scores = {"strict", "modelOverrideUsed", "pass.caseId", "pass.executionId"}
    scores |= {"pass.nextStepToolCalls", "pass.outcomes.scoreId"}
    for suite in world.results("client"):
        assert keys_of(suite) >= reported[suite["name"]]
        assert suite["name"] != "outcomes" or keys_of(suite) >= scores


RECORDED = """
import contextlib
from desk import ask_directly, desk

@contextlib.contextmanager
def warmed_up():
    ask_directly()
    yield

asks = define_eval(name="asks", target=desk, around_suite=warmed_up, cases=[
    Case("city", variables={"ask": "France"}, expect=[contains("Paris")]),
])
silent = define_eval(name="silent", target=lambda: "Rome", cases=[Case("a", expect=[regex("^Ro")])])
"""


def test_recordings_are_replayed_on_every_path_that_runs_here(project, provider):
    provider.script(reply)
    project.write("desk.py", APP)
    project.suite(RECORDED, "parity_eval.py")
    project.env |= provider.env("openai")
    assert project.gate("--record", "tapes").code == 0
    assert len(provider.calls) == 2
    project.env["EVALGATE_REPLAY"] = "tapes"

    stored = project.gate(stored=True)
    silent = next(suite for suite in stored.report["suites"] if suite["name"] == "silent")
    others = [
        project.cli("show", silent["runId"]),
        project.cli("--evalgate", program="pytest"),
        project.cli("-c", PROGRAM, program="python"),
    ]
    for done in (stored, *others):
        assert done.code == 0, done.output
        assert "--replay had no effect: no model call was seen." in done.output
    audited = project.cli("audit")
    assert audited.code == 0, audited.output
    assert len(provider.calls) == 2


LIMITED = """
from desk import desk

cases = [Case(name, variables={"ask": name}, expect=[contains("Paris")]) for name in "abc"]
suite = define_eval(name="limited", target={"flow": "desk"}, cases=cases)
"""
# The setting, the gate's exit code, what every path must say, and the calls that it may make.
LIMITS = {
    "budget": ({"EVALGATE_MAX_COST": "0.0000001"}, 3, "is spent", 1),
    "replay miss": ({"EVALGATE_REPLAY": "tapes"}, 2, "replay miss", 0),
}
ONCE = """
import evalgate, parity_eval
with evalgate.Client() as client:
    print(client.evals.run_suite(parity_eval.suite))
"""


@pytest.mark.parametrize(("env", "code", "said", "calls"), LIMITS.values(), ids=LIMITS)
def test_a_limit_stops_every_path_that_runs_here(project, provider, env, code, said, calls):
    provider.script(reply)
    project.write("desk.py", APP)
    project.suite(LIMITED, "parity_eval.py")
    (project.root / "tapes").mkdir()
    project.env |= provider.env("openai") | env | {"EVALGATE_CONCURRENCY": "1"}
    for args in (["run", "--virtual"], ["run"], ["suites", "run", "limited"]):
        done = project.cli(*args)
        assert (done.code, len(provider.calls)) == (code, calls), done.output
        assert said in done.output
        provider.calls.clear()
    tested = project.cli("--evalgate", program="pytest")
    assert (tested.code != 0, len(provider.calls)) == (True, calls), tested.output
    provider.calls.clear()
    called = project.cli("-c", ONCE, program="python")
    assert len(provider.calls) == calls
    for done in (tested, called):
        assert said in done.output, done.output
