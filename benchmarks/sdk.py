"""An app on OpenAI's SDK under the gate, beside the same app with no evalgate.

Both are whole processes, start-up included. They call one async function 1,000 times, through one
client, against a provider on loopback that takes 100 ms. The gate also observes and prices each
call, grades it twice and writes JUnit.

At the gate's default concurrency the provider sets the pace. At 64 the SDK alone keeps a core
busy, so all of the gate's processor time shows.
"""

import shutil
from pathlib import Path

from processes import WORKLOADS, gate, in_turns, project, script, show

_CALLS = 1000
_MARK = 1.2


def observed(scratch: Path, peer: str, rounds: int) -> None:
    folder = project(scratch, "observed")
    shutil.copy(WORKLOADS / "sdk_app.py", folder)
    with script("provider", folder).running() as port:

        def pair(calls: int, lanes: int) -> list:
            env = {"CASES": calls, "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}
            return [
                gate(folder, "--virtual", "--concurrency", str(lanes), **env),
                script("sdk_app", folder, LANES=lanes, **env),
            ]

        in_turns(pair(1, 1), 1)  # Fills the bytecode caches.
        for lanes in (8, 64):
            ours, alone = (cost.seconds for cost in in_turns(pair(_CALLS, lanes), rounds))
            work = f"{_CALLS:,} observed calls on OpenAI's SDK, {lanes} at once, beside no evalgate"
            times, ratio = (f"{ours:.2f} s", f"{alone:.2f} s"), ours / alone
            show(work, *times, f"{ratio:.2f}", f"{_MARK:g}", ratio <= _MARK)
