"""Each fault strikes a real process: the exit code, the reports and the store must still agree."""

import json
import os
import resource
import shutil
import signal
import socket
import sqlite3
from contextlib import closing, contextmanager
from functools import partial

import pytest
from support.bedrock import NOVA, Bedrock
from support.cluster import own_cluster
from support.project import REPO, missing_program
from support.provider import Drop, Half, Hang, Provider, Vectors
from support.server import wait_until
from support.stored import Blocking
from support.traced_service import free_port

from evalgate.schema.shards import shard_of
from evalgate.store.revision import REVISION, VERSION_TABLE

pytestmark = pytest.mark.slow

KILLED = -signal.SIGKILL
STAGES = ("loading", "ensuring", "running", "grading", "storing")
SIGNALS = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: KILLED}
IMPATIENT = ("--db", "sqlite:///.evalgate/evalgate.db?timeout=1")
# Enough for the server to queue them as a batch.
A_BATCH = {"HOSTED": "1", "MORE_CASES": "50", "EVALGATE_DEPLOYED": "1"}
BAD_REPLIES = {"hangs": Hang(), "resets": Drop(reset=True), "sends half": Half()}
MODEL = "openai:gpt-5.4-mini"
# Those who call a model, as the arguments of a suite whose target says hello.
CALLERS = {
    "agent": f"target=define_agent(name='bot', model={MODEL!r})",
    "agent on Responses": "target=define_agent(name='bot', model='responses:gpt-5.4-mini')",
    "agent on Bedrock": f"target=define_agent(name='bot', model='bedrock:{NOVA}')",
    "judge": f"graders=[judge('It helps.', model={MODEL!r})]",
    "claims' judge": f"graders=[judges.faithfulness(model={MODEL!r}, context=['Hi']).at_least(1)]",
    "embedder": "graders=[similarity(model='text-embedding-3-small', to='Hi').at_least(0)]",
    "simulated user": f"cases=[Case('a', user=simulated_user('Greet.', model={MODEL!r}))]",
}


def signalled(scene, number, stage):
    process = scene.pause_at(stage)
    process.send_signal(number)
    # The user's code may stay stuck. The store's own commit is waited for.
    return scene.resume(process) if stage in ("ensuring", "storing") else scene.finish(process)


def signalled_in_a_stuck_store(scene):
    process = scene.pause_at("storing")
    process.terminate()
    return scene.finish(process)


def disk_fills(scene, stage, room):
    process = scene.pause_at(stage, PYTHONDONTWRITEBYTECODE="1")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
    return scene.resume(process)


def disk_is_full(scene):
    return scene.run(shell='ulimit -f 0; exec "$@"', PYTHONDONTWRITEBYTECODE="1")


def report_on_full_device(scene):
    return scene.run("--markdown", "/dev/full")


def read_only(scene, folder):
    shell = 'exec "$@"'
    # Without its capabilities, root is bound by a file's mode as any other owner is.
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            missing_program("install util-linux, so that `setpriv` is on PATH")
        shell = 'exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
    scene.file.chmod(0o444)
    scene.file.parent.chmod(0o555 if folder else 0o755)
    try:
        return scene.run(shell=shell)
    finally:
        scene.file.parent.chmod(0o755)
        for path in scene.file.parent.iterdir():
            path.chmod(0o644)


@contextmanager
def write_lock(scene):
    with closing(sqlite3.connect(scene.file, timeout=60)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield


def locked(scene, stage):
    process = scene.pause_at(stage, *IMPATIENT)
    with write_lock(scene):
        return scene.resume(process)


def corrupt(scene, damage, command="run"):
    whole = scene.file.read_bytes()
    scene.file.write_bytes(damage(whole))
    done = scene.run(command=command)
    assert scene.file.read_bytes() == damage(whole), "what might be rescued was overwritten"
    scene.file.write_bytes(whole)
    return done


def newer_store(scene):
    def stamp(revision):
        with closing(sqlite3.connect(scene.file)) as connection, connection:
            connection.execute(f"UPDATE {VERSION_TABLE} SET version_num = ?", [revision])

    stamp("9999")
    done = scene.run()
    stamp(REVISION)
    return done


def baseline(scene, change):
    scene.write("base.json", change((scene.root / "report.json").read_text(encoding="utf-8")))
    return scene.run("--baseline", "base.json")


def from_the_future(report):
    return json.dumps(json.loads(report) | {"format": 2})


def eight_at_once(scene, fresh):
    """Each has its own edition of the suite, as branches would, and all are released together."""
    if fresh:
        shutil.rmtree(scene.file.parent)
        scene.use(None)
    processes = []
    for number in range(8):
        own = ("--json", f"{number}.json", "--junit", f"{number}.xml") if number else ()
        processes.append(scene.pause_at("loading", *own, EDITION=f"branch-{number}"))
        (scene.root / "paused").unlink()
    first, *others = [scene.resume(process) for process in processes]
    for number, done in enumerate(others, 1):
        assert done.code == 0, done.output
        scene.acknowledge(json.loads((scene.root / f"{number}.json").read_bytes()))
    assert len(scene.stored()) == 8 + (not fresh)
    return first


def on_a_server(scene, db=None, **options):
    """Gives the server, and a run on it that has stopped in its third case."""
    hosting = {"apps": ["struck_eval"], "env": {"PAUSE": "running"}} if options else {}
    server = scene.fixture("serve")(db, **hosting)
    scene.use(server.db)
    process = scene.pause_at("running", "--url", server.url, EVALGATE_API_KEY=server.key, **options)
    return server, process


@contextmanager
def frozen(process):
    """So that a request in flight does not use up its retries while a busy machine restarts."""
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)


def server_restarts_in_a_batch(scene):
    server, process = on_a_server(scene, **A_BATCH)
    server.restart()
    done = scene.resume(process)
    with closing(sqlite3.connect(server.db.removeprefix("sqlite:///"))) as store:
        assert store.execute("SELECT mode FROM suite_runs").fetchall() == [("batch",)]
    return done


def server_killed(scene, restarted):
    server, process = on_a_server(scene)
    with frozen(process):
        server.kill()
        if restarted:
            server.start()
    return scene.resume(process)


def postgres_crashes(scene, restarted, behind_server=False):
    cluster = scene.cleanup.enter_context(own_cluster())
    if behind_server:
        _, process = on_a_server(scene, cluster.url)
    else:
        scene.use(cluster.url)
        process = scene.pause_at("running", "--db", cluster.url)
    with frozen(process):
        cluster.crash()
        if restarted:
            cluster.start()
    done = scene.resume(process)
    if not restarted:
        cluster.start()
    return done


def replace_suite(scene, arguments=""):
    scene.suite(
        f"""
        usual = dict(name="plain", target=lambda message: "Hello", graders=[contains("Hello")],
            cases=[Case("a", variables={{"message": "Hi"}})])
        suite = define_eval(**usual | dict({arguments}))
        """,
        name="struck_eval.py",
    )


def broken_provider(scene, reply):
    """Gives a provider of every protocol that has only this reply, and its variables."""
    provider = scene.cleanup.enter_context(closing(Bedrock()))
    provider.script(reply)
    responses = {"kind": "openai-responses", "base_url": f"{provider.url}/v1"}
    return provider, {
        **provider.env(),
        **Provider.env(provider, "openai"),
        "EVALGATE_PROVIDERS": json.dumps({"responses": responses}),
        "EVALGATE_MAX_RETRIES": "1",
    }


def provider_gives(scene, reply, to):
    if to == "embedder" and isinstance(reply, Half):
        reply = Half(Vectors([[1, 0], [1, 0]]))
    provider, env = broken_provider(scene, reply)
    replace_suite(scene, CALLERS[to])
    # A simulated user is waited for five times as long.
    timeout = ("--timeout", 2 if to == "simulated user" else 5) if isinstance(reply, Hang) else ()
    done = scene.run(*timeout, **env)
    assert done.statuses == {"a": "undecided"}, done.output
    assert provider.calls
    return done


def program_ends(scene, script, **env):
    target = f"command_target('app', ['sh', '-c', {script!r}], otel=True)"
    replace_suite(scene, f"target={target}, graders=[not_called_tool('refund')]")
    return scene.run(**{"EVALGATE_OTLP_PORT": str(free_port()), "EVALGATE_OTLP_WAIT": "1"} | env)


def span_port_in_use(scene):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return program_ends(scene, "true", EVALGATE_OTLP_PORT=str(taken.getsockname()[1]))


def resumed(scene, inject, **arguments):
    assert inject(scene, **arguments).code != 0
    return scene.run("--resume")


def resumed_with_journal(scene, damage):
    signalled(scene, signal.SIGKILL, "running")
    [journal] = (scene.file.parent / "resume").iterdir()
    journal.write_bytes(damage(journal.read_bytes()))
    return scene.run("--resume")


def resumed_with_no_store(scene):
    signalled(scene, signal.SIGKILL, "running")
    for path in scene.file.parent.glob("evalgate.db*"):
        path.unlink()
    scene.use(None)
    return scene.run("--resume")


def list_of_failures(scene, content, flags=()):
    (scene.file.parent / "failed.json").write_bytes(content)
    return scene.run(*flags)


def merged(scene, strike):
    """Merges two shards, of which `strike` runs the one that holds the case c."""
    struck = shard_of("c", 2)
    whole = scene.run("--shard", f"{3 - struck}/2", "--json", "whole.json")
    assert whole.code == 0, whole.output
    scene.came_before(scene.root / "whole.json")
    strike(scene, "--shard", f"{struck}/2", "--json", "struck.json")
    return scene.run("whole.json", "struck.json", command="merge")


def shard_signalled(scene, *flags, number):
    process = scene.launch(*flags, PAUSE="running")
    wait_until((scene.root / "paused").exists)
    process.send_signal(number)
    scene.finish(process)


def shard_cut_short(scene, *flags):
    scene.run(*flags)
    scene.came_before(scene.root / "struck.json")
    os.truncate(scene.root / "struck.json", 300)


def shard_resumed(scene, *flags):
    shard_signalled(scene, *flags, number=signal.SIGKILL)
    assert scene.run("--resume", "--json", "struck.json").code == 0
    scene.came_before(scene.root / "struck.json")


def regrade_of_a_judge(scene, reply, number=None):
    replace_suite(scene)
    assert scene.run().code == 0
    scene.came_before(scene.root / "report.json")
    provider, env = broken_provider(scene, reply)
    replace_suite(scene, CALLERS["judge"])
    process = scene.launch(command="regrade", **env)
    if number:
        wait_until(lambda: provider.calls)
        process.send_signal(number)
    return scene.finish(process)


def pruned_in_mid_run(scene):
    process = scene.pause_at("running")
    pruned = scene.cli("prune", "--older-than", "0")
    assert pruned.code == 0, pruned.output
    scene.acknowledged.pop(next(iter(scene.acknowledged)))
    assert scene.stored().keys() == scene.acknowledged.keys()
    return scene.resume(process)


def while_migrating(scene, inject, **arguments):
    """Strikes the first run on a store that the first release wrote."""
    released = REPO / "tests" / "release" / "fixtures" / "v0.1"
    for path in scene.file.parent.glob("evalgate.db*"):
        path.unlink()
    with closing(sqlite3.connect(scene.file)) as database:
        database.executescript((released / "store.sql").read_text(encoding="utf-8"))
    scene.use(None)
    scene.came_before(released / "report.json")
    return inject(scene, **arguments)


def output_lost(scene, redirection):
    return scene.run(shell=f'exec "$@" {redirection}')


def reader_leaves(scene):
    process = scene.pause_at("running")
    process.stdout.close()
    return scene.resume(process)


def row(name, code, words, inject, **arguments):
    return pytest.param(partial(inject, **arguments), code, words, id=name)


# fmt: off
FAULTS = [
    *(
        row(f"{number.name} while {stage}", code, "", signalled, number=number, stage=stage)
        for number, code in SIGNALS.items()
        for stage in STAGES
    ),
    row("SIGTERM while the store hangs", 143, "", signalled_in_a_stuck_store),
    row("disk full from the start", 2, "cannot write", disk_is_full),
    row("disk fills before ensuring", 3, "space", disk_fills, stage="loading", room=16384),
    row("disk fills for the store", 3, "space", disk_fills, stage="running", room=16384),
    row("disk fills for the reports", 2, "cannot write", disk_fills, stage="running", room=0),
    row("disk full for one report", 2, "No space left", report_on_full_device),
    row("read-only store file", 3, "can be written", read_only, folder=False),
    row("read-only store folder", 3, "can be written", read_only, folder=True),
    row("store locked from the start", 3, "locked", locked, stage="loading"),
    row("store locked in mid-run", 3, "locked", locked, stage="running"),
    row("store is no database", 3, "Move it aside", corrupt, damage=lambda _: b"words " * 999),
    row("store cut short", 3, "Move it aside", corrupt, damage=lambda b: b[: len(b) // 2]),
    row("store overwritten", 3, "Move it aside", corrupt,
        damage=lambda b: b[:4096].ljust(len(b), b"\xff")),
    row("newer store", 2, "newer evalgate", newer_store),
    row("newer report", 2, "newer format", baseline, change=from_the_future),
    row("report cut short", 2, "base.json", baseline, change=lambda text: text[:200]),
    row("eight on one store", 0, "", eight_at_once, fresh=False),
    row("eight create one store", 0, "", eight_at_once, fresh=True),
    row("server restarts while recording", 0, "", server_killed, restarted=True),
    row("server restarts in a batch", 0, "", server_restarts_in_a_batch),
    row("server dies while recording", 3, "cannot be reached", server_killed, restarted=False),
    row("PostgreSQL restarts", 0, "", postgres_crashes, restarted=True),
    row("PostgreSQL restarts under a server", 0, "", postgres_crashes,
        restarted=True, behind_server=True),
    row("PostgreSQL dies", 3, "cannot be used", postgres_crashes, restarted=False),
    *(
        row(f"provider of the {to} {does}", 3, "", provider_gives, reply=reply, to=to)
        for does, reply in BAD_REPLIES.items()
        for to in CALLERS
        if does != "hangs" or "agent on" not in to
    ),
    row("a program sends no span", 3, "span", program_ends, script="echo Hello"),
    row("a program reports an outage", 3, "75", program_ends, script="exit 75"),
    row("the port for spans is in use", 2, "otlp_port", span_port_in_use),
    *(
        row(f"resumed after SIGKILL while {stage}", 0, "", partial(resumed, inject=signalled),
            number=signal.SIGKILL, stage=stage)
        for stage in ("running", "grading", "storing")
    ),
    row("resumed after the store was locked", 0, "", partial(resumed, inject=locked),
        stage="running"),
    row("resumed with its last note cut short", 0, "", resumed_with_journal,
        damage=lambda whole: whole + b'\n["written",["a'),
    row("resumed with only a journal's start", 2, "without --resume", resumed_with_journal,
        damage=lambda whole: whole.partition(b"\n")[0]),
    row("resumed with a journal overwritten", 2, "nothing to resume", resumed_with_journal,
        damage=lambda whole: b"\xff" * len(whole)),
    row("resumed with its store deleted", 2, "without --resume", resumed_with_no_store),
    row("list of failures overwritten", 0, "", list_of_failures, content=b"\xff" * 99),
    row("list of failures cut short, and asked for", 2, "--failed", list_of_failures,
        content=b'{"struck": ["', flags=["--failed"]),
    *(
        row(f"merged after {number.name} in a shard", 2, "struck.json", merged,
            strike=partial(shard_signalled, number=number))
        for number in (signal.SIGTERM, signal.SIGKILL)
    ),
    row("merged with a shard cut short", 2, "struck.json", merged, strike=shard_cut_short),
    row("merged after a killed shard was resumed", 0, "", merged, strike=shard_resumed),
    *(
        row(f"{number.name} while regrading", code, "", regrade_of_a_judge,
            reply=Hang(), number=number)
        for number, code in SIGNALS.items()
    ),
    row("regraded by a judge that resets", 3, "", regrade_of_a_judge, reply=Drop(reset=True)),
    row("regraded from a store cut short", 3, "Move it aside", corrupt,
        damage=lambda b: b[: len(b) // 2], command="regrade"),
    row("pruned in mid-run", 0, "", pruned_in_mid_run),
    row("SIGKILL while migrating", KILLED, "", partial(while_migrating, inject=signalled),
        number=signal.SIGKILL, stage="ensuring"),
    row("disk fills while migrating", 3, "space", partial(while_migrating, inject=disk_fills),
        stage="loading", room=65536),
    row("stdout closed", 0, "", output_lost, redirection=">&-"),
    row("stdout and all else closed", 0, "", output_lost, redirection="<&- >&- 2>&-"),
    row("stdout full", 0, "", output_lost, redirection=">/dev/full"),
    row("stdout loses its reader", 0, "", reader_leaves),
]
# fmt: on


@pytest.mark.parametrize(("inject", "code", "words"), FAULTS)
def test_fault(scene, inject, code, words):
    done = inject(scene)

    assert done.code == code, done.output
    assert words in done.output
    assert "Traceback" not in done.output
    check_reports(scene, done)
    if code == 0 and all(suite["runId"] for suite in done.report["suites"]):
        scene.acknowledge(done.report)
    check_store(scene)


def check_reports(scene, done):
    if not (scene.root / "report.json").exists():
        # With no room even to say "incomplete", the stale green reports are removed.
        assert "cannot write" in done.output
        assert not (scene.root / "junit.xml").exists()
        return
    assert done.report["exitCode"] == (3 if done.code == KILLED else done.code)
    assert done.report.get("incomplete", False) == (done.code == KILLED)
    assert (done.junit.find(".//error") is None) == (done.code == 0)
    assert done.junit.find(".//failure") is None, "a fault was taken for a regression"
    passed = {name for name, status in done.statuses.items() if status == "passed"}
    assert passed <= scene.checked()
    if done.code == 0:
        assert passed == set(done.statuses) >= set("abcd")


def check_store(scene):
    stored = scene.stored()
    for run_id, names in scene.acknowledged.items():
        assert stored[run_id][1] >= names
    for run_id, (status, names) in stored.items():
        if status == "passed" and run_id not in scene.earlier:
            assert scene.checked() >= names >= set("abcd")
    with Blocking(scene.root, scene.db) as store:
        assert store.start("after the fault") in scene.stored()
