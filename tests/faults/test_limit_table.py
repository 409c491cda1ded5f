"""Input far past each stated limit is refused, naming it, by a process that has little memory."""

import resource

import pytest
from support.project import SCRIPTS

from evalgate.schema import limits

pytestmark = pytest.mark.slow

MEMORY = 512 * limits.MIB
# Time on the processor, which a busy machine does not stretch.
CPU_SECONDS = 30
CAPPED = f'ulimit -d {MEMORY // 1024}; ulimit -t {CPU_SECONDS}; exec "$@"'

SUITE = """
import functools, itertools

def one(**variables):
    return [Case("a", variables=variables)]

def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 0)

def doubled(times):
    return functools.reduce(lambda inner, _: [inner, inner], range(times), "x" * 100)

def endless_text():
    yield from itertools.repeat("x" * 4096)

@flow("stepping")
async def endless_steps(ctx):
    while True:
        await ctx.step.run("again", int)

@tool
def ping():
    return 1

def endless_calls():
    while True:
        ping()

usual = dict(name="s", target=lambda **_: "ok", graders=[no_error()], cases=one())
suite = define_eval(**usual | dict({}))
"""
ALIASES = "- name: a\n  v0: &v0 [x, x]\n" + "".join(
    f"  v{n}: &v{n} [*v{n - 1}, *v{n - 1}]\n" for n in range(1, 60)
)
NAMED = {
    "MAX_CASES": "100,000 cases",
    "MAX_REPEATS": "1,000",
    "MAX_GRADERS": "200 graders",
    "MAX_THRESHOLDS": "1,000 thresholds",
    "MAX_VALUE": "1e+100",
    "MAX_CASE_BYTES": "10 MiB",
    "MAX_OUTPUT_BYTES": "10 MiB",
    "MAX_REQUEST_BYTES": "64 MiB",
    "MAX_TURNS": "1,000 turns",
    "MAX_STEPS": "10,000 steps",
    "MAX_DEPTH": "100 levels",
}


def wide_case():
    return '{"q": [' + '"some twenty letters",' * 1_000_000 + "0]}"


def row(name, limit, code, arguments="", flags=(), file=None):
    return pytest.param(limit, code, arguments, flags, file, id=name)


def in_file(name, limit, suffix, content):
    file = f"cases.{suffix}"
    return row(name, limit, 2, f"cases=load_cases({file!r})", file=(file, content))


# fmt: off
PAST_A_LIMIT = [
    row("endless cases", "MAX_CASES", 2, "cases=(Case(str(n)) for n in itertools.count())"),
    in_file("CSV rows", "MAX_CASES", "csv", lambda: "q\n" + "x\n" * 5_000_000),
    in_file("JSON rows", "MAX_CASES", "json", lambda: "[" + '{"q":1},' * 3_000_000 + '{"q":1}]'),
    in_file("JSON lines", "MAX_CASES", "jsonl", lambda: '{"q":1}\n' * 3_000_000),
    in_file("YAML rows", "MAX_CASES", "yaml", lambda: "- q: 1\n" * 3_000_000),
    row("repeats", "MAX_REPEATS", 2, "repeats=10**9"),
    row("repeats by flag", "MAX_REPEATS", 2, flags=("--repeats", 10**9)),
    row("too many turns", "MAX_TURNS", 2, "cases=[Case('a', turns=['hi'] * 10**6)]"),
    row("endless graders", "MAX_GRADERS", 2, "graders=itertools.repeat(no_error())"),
    row("endless bounds", "MAX_THRESHOLDS", 2, "thresholds=itertools.repeat(f1().at_least(1))"),
    row("a vast bound", "MAX_VALUE", 2, "thresholds=[mean('tokens').at_most(1e300)]"),
    row("a vast value", "MAX_VALUE", 3, "graders=[metric('n', lambda _: 1e300).at_least(0)]"),
    row("a long case", "MAX_CASE_BYTES", 2, "cases=one(q='x' * 100 * 2**20)"),
    row("a case that doubles", "MAX_CASE_BYTES", 2, "cases=one(q=doubled(60))"),
    in_file("a long CSV cell", "MAX_CASE_BYTES", "csv", lambda: "q\n" + "x" * 40 * limits.MIB),
    in_file("a wide JSON case", "MAX_CASE_BYTES", "json", lambda: f"[{wide_case()}]"),
    in_file("a wide JSON line", "MAX_CASE_BYTES", "jsonl", wide_case),
    in_file("a wide YAML case", "MAX_CASE_BYTES", "yaml", lambda: f"- {wide_case()}"),
    in_file("YAML aliases", "MAX_CASE_BYTES", "yaml", lambda: ALIASES),
    row("a long output", "MAX_OUTPUT_BYTES", 1, "target=lambda: 'x' * 100 * 2**20"),
    row("an output that doubles", "MAX_OUTPUT_BYTES", 1, "target=lambda: doubled(60)"),
    row("an endless output", "MAX_OUTPUT_BYTES", 1, "target=endless_text"),
    row("endless steps", "MAX_STEPS", 1, "target=endless_steps"),
    row("endless tool calls", "MAX_STEPS", 1, "target=endless_calls"),
    row("a deep case", "MAX_DEPTH", 2, "cases=one(q=nested(100_000))"),
    row("a deep output", "MAX_DEPTH", 1, "target=lambda: nested(100_000)"),
    in_file("deep JSON", "MAX_DEPTH", "json", lambda: '[{"q":' + "[" * 10**6 + "]" * 10**6 + "}]"),
    in_file("deep YAML", "MAX_DEPTH", "yaml", lambda: "- q: " + "[" * 10**6 + "]" * 10**6),
]
# fmt: on


def capped(project, *flags, env=None):
    command = [SCRIPTS / "evalgate", "run", "--json", "report.json", *flags]
    return project.cli("-c", CAPPED, "sh", *command, program="/bin/sh", env=env)


def test_every_stated_limit_is_tried():
    tried = {each.values[0] for each in PAST_A_LIMIT} | {"MAX_REQUEST_BYTES"}
    # No input reaches the cap on reruns: it bounds the gate's own work.
    assert tried == {name for name in vars(limits) if name.startswith("MAX_")} - {"MAX_RERUNS"}


@pytest.mark.parametrize(("limit", "code", "arguments", "flags", "file"), PAST_A_LIMIT)
def test_refused(project, limit, code, arguments, flags, file):
    project.suite(SUITE.format(arguments))
    if file:
        name, content = file
        (project.root / name).write_text(content(), encoding="utf-8")

    done = capped(project, "--virtual", *flags)

    assert done.code == done.report["exitCode"] == code, done.output
    assert NAMED[limit] in done.output
    assert len(done.output) < 10_000
    assert "passed" not in done.statuses.values()


def test_a_request_is_refused_at_both_ends(project, serve):
    server = serve()
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
    cases = "cases=[Case(str(n), variables={'q': 'x' * 9 * 2**20}) for n in range(8)]"
    project.suite(SUITE.format(cases))

    done = capped(project, "--url", server.url, env={"EVALGATE_API_KEY": server.key})

    assert done.code == done.report["exitCode"] == 2, done.output
    assert NAMED["MAX_REQUEST_BYTES"] in done.output
    with server.http() as http:
        twice_its_memory = (b" " * limits.MIB for _ in range(2 * MEMORY // limits.MIB))
        reply = http.post("/v1/eval/run", content=twice_its_memory)
        assert reply.status_code == 413
        assert NAMED["MAX_REQUEST_BYTES"] in reply.json()["error"]
        assert http.get("/v1/eval/runs").json()["runs"] == []
