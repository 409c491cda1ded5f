"""An app on OpenAI's SDK under the gate, beside the same app with no evalgate.

Both are whole processes, start-up included. They call one async function 1,000 times, 64 at once,
through one client, against a provider on loopback that takes 100 ms. The gate also observes and
prices each call, grades it twice and writes JUnit.
"""

import shutil
from pathlib import Path

from processes import WORKLOADS, gate, in_turns, project, script, show

_CALLS, _LANES = 1000, 64
_MARK = 1.2


def observed(scratch: Path, peer: str, rounds: int) -> None:
    folder = project(scratch, "observed")
    shutil.copy(WORKLOADS / "sdk_app.py", folder)
    with script("provider", folder).running() as port:
        env = {"CASES": _CALLS, "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}
        pair = [
            gate(folder, "--virtual", "--concurrency", str(_LANES), **env),
            script("sdk_app", folder, LANES=_LANES, **env),
        ]
        in_turns(pair, 1)  # Fills the bytecode caches.
        ours, alone = (cost.seconds for cost in in_turns(pair, rounds))
    work = f"{_CALLS:,} calls on OpenAI's SDK, observed, beside no evalgate"
    ratio = ours / alone
    show(work, f"{ours:.2f} s", f"{alone:.2f} s", f"{ratio:.2f}", f"{_MARK:g}", ratio <= _MARK)
