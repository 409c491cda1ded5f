"""Installs this tree outside the checkout, in environments that hold nothing else."""

import asyncio
import re
import shutil
import subprocess
import tomllib
from contextlib import ExitStack, closing
from typing import NamedTuple

import httpx
import pytest
from mcp import Client, StdioServerParameters
from support.bedrock import NOVA, Bedrock
from support.hosts import Host, TokenServer
from support.project import REPO, SCRIPTS, Project, missing_program
from support.server import Server
from support.traced_service import free_port

pytestmark = pytest.mark.slow


class Install(NamedTuple):
    source: str
    resolution: str


# The oldest versions that pyproject.toml allows are tried too, which keeps its bounds true.
INSTALLS = [
    Install("wheel", "highest"),
    Install("git", "highest"),
    Install("wheel", "lowest-direct"),
]

SUITE = """
    from pydantic import BaseModel

    class Reply(BaseModel):
        text: str

    @flow("shout")
    async def shout(ctx, text: str):
        return {"text": await ctx.step.run("upper", str.upper, text)}

    @flow("grade", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'shout'"}])
    async def grade(ctx):
        await ctx.score("graded", True, run_id=ctx.event.data["runId"])

    shouting = define_eval(
        target=shout,
        graders=[regex("[A-Z]+"), json_schema(Reply), json_schema({"required": ["text"]})],
        cases=[*load_cases("cases.csv"), *load_cases("cases.yaml")],
    )
    answering = define_eval(
        target=define_agent(name="desk", model="openai:gpt-4o-mini", system_prompt="Be brief."),
        cases=[Case("priced", messages=[{"role": "user", "content": "Hi"}], expect=[cost(1)])],
    )
"""
SCORES = """
    from evalgate import Client

    with Client() as client:
        for run in client.runs.list_all(workflow="shout"):
            print(*(score.name for score in client.runs.scores(run.id)))
"""


EXPORTER = """
    import os, urllib.request
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    _, trace, parent, _ = os.environ["TRACEPARENT"].split("-")
    request = urllib.request.Request(
        os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"],
        headers={"content-type": "application/x-protobuf"},
    )
    export = ExportTraceServiceRequest()
    span = export.resource_spans.add().scope_spans.add().spans.add(
        name="work", span_id=b"12345678", start_time_unix_nano=1, end_time_unix_nano=2
    )
    span.trace_id, span.parent_span_id = bytes.fromhex(trace), bytes.fromhex(parent)
    urllib.request.urlopen(request, export.SerializeToString())
"""


def echoing(project, graders="[contains('hi')]", cases="[Case('a', variables={'q': 'hi'})]"):
    arguments = f"name='echo', target=lambda q: q, graders={graders}, cases={cases}"
    project.suite(f"suite = define_eval({arguments})")


def asking(project, cleanup, host, model):
    cleanup.enter_context(closing(host)).script("hi")
    project.suite(f"""
        suite = define_eval(target=define_agent(name="bot", model={model!r}),
            cases=[Case("a", variables={{"message": "Hello"}}, expect=[contains("hi")])])
    """)
    return host


def use_azure(project, cleanup):
    host = asking(project, cleanup, Host(), "azure:gpt-5.4-mini")
    tokens = cleanup.enter_context(closing(TokenServer()))
    return tokens.azure_env() | {"AZURE_OPENAI_ENDPOINT": host.url}


def use_vertex(project, cleanup):
    host = asking(project, cleanup, Host(), "vertex:gemini-2.5-flash")
    tokens = cleanup.enter_context(closing(TokenServer()))
    return tokens.google_env(project.root) | {"GOOGLE_VERTEX_BASE_URL": host.url}


def use_bedrock(project, cleanup):
    return asking(project, cleanup, Bedrock(), f"bedrock:{NOVA}").env()


def use_xlsx(project, cleanup):
    import xlsxwriter

    with xlsxwriter.Workbook(project.root / "cases.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["q", "hi"])
    echoing(project, cases="load_cases('cases.xlsx')")


def use_parquet(project, cleanup):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"q": ["hi"]}), project.root / "cases.parquet")
    echoing(project, cases="load_cases('cases.parquet')")


def use_embeddings(project, cleanup):
    echoing(project, graders="[similarity(to='hello').at_least(0.5)]")


def use_cel(project, cleanup):
    project.suite("""
        @flow("echo", triggers=[{"event": "asked", "if": "size(event.data.q) > 1"}])
        async def echo(ctx):
            return "hi"
        suite = define_eval(target=echo, cases=[Case("a", expect=[contains("hi")])])
    """)


def use_otel(project, cleanup):
    argv = [str(SCRIPTS / "python"), str(project.write("exporter.py", EXPORTER))]
    project.suite(f"""
        suite = define_eval(target=command_target("app", {argv!r}, otel=True),
            cases=[Case("a", expect=[ran_step("work")])])
    """)
    return {"EVALGATE_OTLP_PORT": str(free_port()), "EVALGATE_OTLP_WAIT": "4"}


# Each writes a suite that passes only with that extra, and gives the variables that it needs.
USES = {
    "azure": use_azure,
    "bedrock": use_bedrock,
    "cel": use_cel,
    "embeddings": use_embeddings,
    "otel": use_otel,
    "parquet": use_parquet,
    "vertex": use_vertex,
    "xlsx": use_xlsx,
}


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The address of a git repository of the working tree, and of a wheel built from it."""
    if not shutil.which("git"):
        missing_program("git is not installed")
    tree = tmp_path_factory.mktemp("tree")
    shutil.copytree(REPO / "src", tree / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPO / name, tree)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    call("git", "init", cwd=tree)
    call("git", "add", ".", cwd=tree)
    call("git", *identity, "commit", "--no-gpg-sign", "--message", "Snapshot", cwd=tree)
    # By way of the source distribution, so that a file which either leaves out is missed.
    call(SCRIPTS / "uv", "build", "--python", SCRIPTS / "python", cwd=tree)
    [wheel] = (tree / "dist").glob("*.whl")
    return {"git": f"git+{tree.as_uri()}", "wheel": wheel.as_uri()}


@pytest.fixture(params=INSTALLS, ids="-".join)
def install(request, sources, tmp_path_factory, project):
    """Gives `install(*extras)`, which returns the path of the installed command."""
    source, resolution = request.param
    project.env.pop("PYTHONPATH", None)

    def install(*extras):
        home = tmp_path_factory.mktemp("environment")
        wanted = [f"evalgate[{','.join(extras)}] @ {sources[source]}"]
        if resolution == "lowest-direct":
            # To uv, only what it is asked for by name is direct.
            wanted += ["-r", REPO / "pyproject.toml", *(f"--extra={extra}" for extra in extras)]
        call(SCRIPTS / "uv", "venv", "--python", SCRIPTS / "python", home, cwd=home)
        options = ["--python", home, "--resolution", resolution]
        call(SCRIPTS / "uv", "pip", "install", *options, *wanted, cwd=home)
        return home / "bin" / "evalgate"

    return install


def test_the_base_install_gates_and_names_the_extras(install, project, provider, tmp_path_factory):
    program = install()
    assert project.cli("init", program=program).code == 0
    first = project.cli("run", program=program)
    assert first.code == 0, first.output

    provider.script("Hello")
    project.suite(SUITE)
    project.write("cases.csv", "name,text\nfrom csv,hello\n")
    project.write("cases.yaml", "- {name: from yaml, text: there}\n")
    done = project.gate("--html", "report.html", stored=True, program=program, env=provider.env())
    assert done.code == 0, done.output
    assert {"from csv", "from yaml", "priced"} < done.cases.keys()
    assert "from yaml" in (project.root / "report.html").read_text(encoding="utf-8")
    scores = project.cli(project.write("scores.py", SCORES), program=program.with_name("python"))
    assert scores.output.split() == ["graded", "graded"]

    for extra, use in USES.items():
        needy = Project(tmp_path_factory.mktemp(extra))
        needy.env = project.env
        with ExitStack() as cleanup:
            done = needy.gate(program=program, env=use(needy, cleanup))
        assert done.code == 2, done.output
        assert re.search(rf"pip install 'path/to/evalgate\[{extra}\]'", done.output), done.output

    listed = project.cli("--help", program=program.with_name("runtype"))
    assert listed.code == 0, listed.output
    needs = {"serve": "server", "view": "server", "worker": "server", "mcp": "mcp"}
    for command, extra in needs.items():
        refused = project.cli(command, program=program)
        assert refused.code == 2
        assert re.search(rf"pip install .*evalgate\[{extra}\]", refused.stderr), refused.output


def test_every_extra_is_tried():
    project = tomllib.loads((REPO / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert project["optional-dependencies"].keys() - {"dev", "frameworks"} == {
        *USES,
        "server",
        "mcp",
    }


# Two installs cover both sources, and both ends of the versions.
@pytest.mark.parametrize("install", INSTALLS[1:], ids="-".join, indirect=True)
@pytest.mark.parametrize("extra", USES)
def test_an_extra_works_with_nothing_else_installed(install, project, extra):
    program = install(extra)
    with ExitStack() as cleanup:
        done = project.gate(program=program, env=USES[extra](project, cleanup))
    assert (done.code, [*done.statuses.values()]) == (0, ["passed"]), done.output


def test_the_server_extra_serves_the_api_and_the_dashboard(install, project):
    server = Server(project.root)
    server.program = install("server")
    call(server.program.with_name("python"), "-c", "import psycopg", cwd=project.root)
    try:
        server.start()
        key = project.cli("keys", "create", "--db", server.db, program=server.program).stdout
        with httpx.Client(base_url=server.url, follow_redirects=True, trust_env=False) as http:
            assert http.get("/health").json()["status"] == "ok"
            assert "/v1/eval/suites" in http.get("/openapi.json").json()["paths"]
            page = http.post("/signin", data={"key": key}, headers={"Origin": server.url})
            assert (page.status_code, page.url.path) == (200, "/")
            assets = re.findall(r'(?:href|src)="(/static/[^"]+)"', page.text)
            assert assets
            assert all(http.get(asset).raise_for_status().content for asset in assets)
    finally:
        server.kill()


def test_the_mcp_extra_lists_and_calls_tools(install, project):
    command = StdioServerParameters(command=str(install("mcp")), args=["mcp"], cwd=project.root)

    async def converse():
        async with Client(command) as client:
            return await client.list_tools(), await client.call_tool("list_datasets", {})

    listed, called = asyncio.run(converse())
    assert {"list_runs", "score_run", "run_eval"} <= {tool.name for tool in listed.tools}
    assert called.structured_content == {"datasets": []}
