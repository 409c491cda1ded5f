"""Runs real promptfoo on the importer's test configs, and keeps its verdicts as expected values.

Usage: PYTHONPATH=tests python scripts/promptfoo_verdicts.py PATH/TO/promptfoo [CONFIG_NAME...]
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from support.promptfoo import CONFIGS, VERDICTS, Everything

_OFF = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION", "REDTEAM_REMOTE_GENERATION")
# With telemetry off, promptfoo still reports that it is off, so its sockets are held to loopback.
_LOOPBACK_ONLY = """
const { Socket } = require("node:net");
const connect = Socket.prototype.connect;
Socket.prototype.connect = function (...args) {
  const options = Array.isArray(args[0]) ? args[0][0] : args[0];
  if ((options.host ?? args[1]) === "127.0.0.1") return connect.apply(this, args);
  this.connecting = true;
  process.nextTick(() => this.destroy(new Error("only loopback is allowed")));
  return this;
};
"""


def verdicts(program: str, config: Path, env: dict[str, str], scratch: Path) -> dict[str, str]:
    """Give, for each provider and prompt, a letter for each test: P passed, F did not."""
    output = scratch / f"{config.stem}.json"
    flags = ["--no-cache", "--no-share", "--no-table", "--no-write", "--output", str(output)]
    done = subprocess.run(
        [program, "eval", "-c", str(config), *flags],
        env=env,
        cwd=scratch,
        capture_output=True,
        text=True,
    )
    if not output.exists():
        sys.exit(f"promptfoo could not run {config.name}:\n{done.stdout}{done.stderr}")
    columns: dict[str, str] = defaultdict(str)
    rows = json.loads(output.read_bytes())["results"]["results"]
    for row in sorted(rows, key=lambda row: (row["promptIdx"], row["testIdx"])):
        if row["failureReason"] == 2:
            print(f"{config.name}, test {row['testIdx'] + 1}: {row['error'][:200]}")
        provider = row["provider"].get("label") or row["provider"]["id"]
        columns[f"{row['promptIdx'] + 1} {provider}"] += "P" if row["success"] else "F"
    return dict(columns)


def main(program: str, *names: str) -> None:
    kept = json.loads(VERDICTS.read_bytes()) if names else {}
    provider = Everything()
    with tempfile.TemporaryDirectory() as folder:
        (guard := Path(folder, "loopback.cjs")).write_text(_LOOPBACK_ONLY)
        env = provider.environment() | {f"PROMPTFOO_DISABLE_{each}": "true" for each in _OFF}
        env |= {"PATH": os.environ["PATH"], "HOME": folder, "NODE_OPTIONS": f"--require {guard}"}
        env |= {"PROMPTFOO_PYTHON": sys.executable, "PYTHONDONTWRITEBYTECODE": "1"}
        version = subprocess.check_output([program, "--version"], env=env, text=True)
        kept["promptfoo"] = version.strip()
        for config in CONFIGS:
            if config.stem in names or not names:
                kept[config.name] = verdicts(program, config, env, Path(folder))
                VERDICTS.write_text(json.dumps(kept, indent=2, sort_keys=True) + "\n")
    provider.close()
    sys.exit("\n".join(provider.faults) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
