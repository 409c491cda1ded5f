"""Input far past each stated limit is refused, naming it, by a process that has little memory."""

import gzip
import io
import resource
import zipfile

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
    "MAX_SHARDS": "1,000",
    "max_turns": "from 1 to 1,000",
    "unpacked size": "64 MiB plus 100 times",
}


def wide_case():
    return '{"q": [' + '"some twenty letters",' * 1_000_000 + "0]}"


def packed(start, piece, size=2 * MEMORY):
    """Gzip's members are read as one text, so the piece is packed only once."""
    block = piece * (limits.MIB // len(piece))
    return gzip.compress(start) + gzip.compress(block) * (size // limits.MIB)


def packed_workbook():
    import xlsxwriter

    plain, data = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(plain, {"in_memory": True}) as book:
        book.add_worksheet().write_column(0, 0, ["q", "x"])
    with (
        zipfile.ZipFile(plain) as source,
        zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name in source.namelist():
            with archive.open(name, "w") as part:
                part.write(source.read(name))
                for _ in range(MEMORY // limits.MIB if "sharedStrings" in name else 0):
                    part.write(b" " * limits.MIB)
    return data.getvalue()


def packed_parquet():
    import pyarrow.parquet

    data = io.BytesIO()
    # One text, which every row refers to.
    column = pyarrow.DictionaryArray.from_arrays([0] * 2000, ["x" * limits.MIB])
    table = pyarrow.table({"q": column})
    pyarrow.parquet.write_table(table, data, compression="zstd", store_schema=False)
    return data.getvalue()


def in_suite(name, limit, cases):
    text = "name: y\ntarget: {python: 'builtins:dict'}\ngraders: [no_error]\ncases:\n"
    return row(name, limit, 2, file=("big.eval.yaml", lambda: text + cases()))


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
    in_suite("a YAML suite's rows", "MAX_CASES", lambda: "- q: 1\n" * 3_000_000),
    in_suite("a YAML suite's aliases", "MAX_CASE_BYTES", lambda: ALIASES),
    in_suite("a deep YAML suite", "MAX_DEPTH", lambda: "- q: " + "[" * 10**6 + "]" * 10**6),
    in_file("packed blank lines", "unpacked size", "jsonl.gz",
            lambda: packed(b"{}", b" " * 999 + b"\n")),
    in_file("a packed cell", "unpacked size", "csv.gz", lambda: packed(b"q\n", b"x")),
    in_file("a packed workbook", "unpacked size", "xlsx", packed_workbook),
    in_file("packed Parquet", "unpacked size", "parquet", packed_parquet),
    row("a tireless user", "max_turns", 2,
        "cases=[Case('a', user=simulated_user('Talk.', max_turns=10**9))]"),
    row("long replies", "MAX_OUTPUT_BYTES", 1,
        "target=lambda message: 'x' * 9 * 2**20, cases=[Case('a', turns=['hi'] * 1000)]"),
    row("a program's endless output", "MAX_OUTPUT_BYTES", 1, "target=command_target('y', ['yes'])"),
    row("shards", "MAX_SHARDS", 2, flags=("--shard", f"1/{10**9}")),
]
# fmt: on


def capped(project, *flags, env=None, command=("run", "--json", "report.json")):
    words = [SCRIPTS / "evalgate", *command, *flags]
    return project.cli("-c", CAPPED, "sh", *words, program="/bin/sh", env=env)


def test_every_stated_limit_is_tried():
    tried = {each.values[0] for each in PAST_A_LIMIT} | {"MAX_REQUEST_BYTES"}
    # No input reaches the cap on reruns: it bounds the gate's own work.
    tried -= {"MAX_SHARDS", "max_turns", "unpacked size"}
    assert tried == {name for name in vars(limits) if name.startswith("MAX_")} - {"MAX_RERUNS"}


@pytest.mark.parametrize(("limit", "code", "arguments", "flags", "file"), PAST_A_LIMIT)
def test_refused(project, limit, code, arguments, flags, file):
    project.suite(SUITE.format(arguments))
    if file:
        name, content = file
        data = content()
        (project.root / name).write_bytes(data.encode() if isinstance(data, str) else data)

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


def test_packed_spans_are_refused_by_a_server(serve):
    server = serve()
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    lists = packed(b'{"resourceSpans": [', b"[],", 60 * limits.MIB)
    with server.http() as http:
        for body, limit in ((packed(b"{", b" "), "64 MiB"), (lists, "4,000,000")):
            reply = http.post("/v1/traces", content=body, headers=headers)
            assert reply.status_code == 413, reply.text
            assert limit in reply.json()["error"]
        assert http.get("/v1/runs").json() == []


def doubling_references():
    references = (f"  v{n}: [$ref: '#/x/v{n - 1}', $ref: '#/x/v{n - 1}']\n" for n in range(1, 40))
    start = "prompts: [a]\nproviders: [echo]\ntests: [vars: {q: {$ref: '#/x/v39'}}]\nx:\n  v0: x\n"
    return (start + "".join(references)).encode()


IMPORTS = {
    "promptfoo's references": ("promptfoo --out out big.yaml", doubling_references, "64 MiB"),
    "packed traces": ("traces big.json.gz", lambda: packed(b"{", b" "), "256 MiB"),
}


@pytest.mark.parametrize(("words", "content", "limit"), IMPORTS.values(), ids=IMPORTS)
def test_an_import_is_refused(project, words, content, limit):
    (project.root / words.split()[-1]).write_bytes(content())

    done = capped(project, command=("import", *words.split()))

    assert done.code == 2, done.output
    assert limit in done.output
    assert [path.name for path in project.root.iterdir()] == [words.split()[-1]]
