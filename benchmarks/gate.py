"""The gate beside pydantic-evals, beside bare sockets, and beside itself at a tenth the size."""

from pathlib import Path

from processes import Cost, gate, in_turns, project, script, show

_MANY = 10_000


def _ratio(work: str, ours: Cost, other: Cost, goal: float) -> None:
    ratio = ours.seconds / other.seconds
    times = f"{ours.seconds:.2f} s", f"{other.seconds:.2f} s"
    show(work, *times, f"{ratio:.2f}", f"{goal:g}", ratio <= goal)


def _peak(work: str, ours: Cost, limit: float) -> None:
    share = ours.megabytes / limit
    peaks = f"{ours.megabytes:.0f} MB", f"{limit:.0f} MB"
    show(f"{work}: peak memory", *peaks, f"{share:.2f}", "1", share <= 1)


def beside_the_peer(scratch: Path, peer: str, rounds: int) -> None:
    for label, cases, is_async, goals, turns in (
        ("1 case", 1, 0, (0.25, 0.4), rounds * 3),
        (f"{_MANY:,} cases, sync", _MANY, 0, (0.15, 0.3), rounds * 2 + 1),
        (f"{_MANY:,} cases, async, 64 at once", _MANY, 1, (0.15, 0.3), rounds * 2 + 1),
    ):
        folder, work = project(scratch, "checks"), {"CASES": cases, "ASYNC": is_async}
        flags = ["--concurrency", "64"] if is_async else []
        ours = [gate(folder, "--virtual", *flags, **work), gate(folder, *flags, **work)]
        # Fills the bytecode caches, and saves the suite so that it is unchanged from here on.
        in_turns([*ours, script("peer", folder, peer, CASES=1)], 1)
        virtual, stored, theirs = in_turns([*ours, script("peer", folder, peer, **work)], turns)
        _ratio(f"{label}, virtual", virtual, theirs, goals[0])
        _ratio(f"{label}, stored", stored, theirs, goals[1])
    _peak(f"{label}, virtual", virtual, theirs.megabytes)


def beside_sockets(scratch: Path, peer: str, rounds: int) -> None:
    folder = project(scratch, "agent")
    with script("provider", folder).running() as port:
        address = f"http://127.0.0.1:{port}/v1"
        ours = gate(folder, "--virtual", "--concurrency", "64", CASES=1000, OPENAI_BASE_URL=address)
        request = {"ROUTE": "/v1/chat/completions", "BODY": '{"messages": []}', "WANTED": "answer"}
        bare = script("sockets", folder, CASES=1000, LANES=64, PORT=port, **request)
        ours.measure()
        _ratio("1,000 agent calls, beside bare sockets", *in_turns([ours, bare], rounds), 1.4)


def growth(scratch: Path, peer: str, rounds: int) -> None:
    for work, large, small in (
        ("20,000 cases beside 2,000, stored", {"CASES": 20_000}, {"CASES": 2000}),
        ("5,000 steps a run beside 500, stored", *({"CASES": 8, "STEPS": n} for n in (5000, 500))),
    ):
        pair = [gate(project(scratch, "checks"), **sizes) for sizes in (large, small)]
        in_turns(pair, 1)
        _ratio(work, *in_turns(pair, rounds), 12)
    long, short = project(scratch, "checks"), project(scratch, "checks")
    in_turns([gate(long, CASES=_MANY)], 10)
    in_turns([gate(short, CASES=_MANY)], 1)
    pair = [gate(long, CASES=100), gate(short, CASES=100)]
    in_turns(pair, 1)
    _ratio("A history of 100,000 runs beside 10,000", *in_turns(pair, rounds * 2), 1.2)


def metrics(scratch: Path, peer: str, rounds: int) -> None:
    for own, whose in enumerate(("built-in", "own")):
        for label, flags in (("virtual", ["--virtual"]), ("stored", [])):
            pair = [
                gate(project(scratch, "metrics"), *flags, CASES=_MANY, METRICS=n, OWN=own)
                for n in (1, 0)
            ]
            in_turns(pair, 1)
            work = f"{_MANY:,} cases, {whose} metrics beside checks, {label}"
            _ratio(work, *in_turns(pair, rounds), 1.2)


def memory(scratch: Path, peer: str, rounds: int) -> None:
    large = gate(project(scratch, "checks"), CASES=_MANY, SIZE=50_000)
    _peak("10,000 outputs of 50 KB, stored", large.measure(), 300)
    many = gate(project(scratch, "checks"), "--virtual", "--json", "report.json", CASES=100_000)
    _peak("100,000 cases, virtual, with `--json`", many.measure(), 400)
