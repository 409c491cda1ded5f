"""What evalgate costs before any model is called: the store's share of many suites, and disk."""

import shutil
import subprocess
import sys
from pathlib import Path

from processes import WORKLOADS, gate, in_turns, show

_FILES = 1000
_MOST_RATIO = 2
_MOST_MEGABYTES = 90


def many_suites(scratch: Path, peer: str, rounds: int) -> None:
    source = (WORKLOADS / "small.py").read_text(encoding="utf-8")
    for n in range(_FILES):
        (scratch / f"s{n}_eval.py").write_text(source, encoding="utf-8")
    virtual, stored = gate(scratch, "--virtual"), gate(scratch)
    virtual.measure()  # Fills the bytecode caches.
    first = stored.measure()
    theirs, again = in_turns([virtual, stored], rounds)
    for label, ours, goal in (("unchanged", again, _MOST_RATIO), ("first run", first, None)):
        work = f"{_FILES:,} suite files, stored beside virtual, {label}: processor time"
        ratio = ours.processor_seconds / theirs.processor_seconds
        times = f"{ours.processor_seconds:.2f} s", f"{theirs.processor_seconds:.2f} s"
        show(work, *times, f"{ratio:.2f}", str(goal or ""), goal and ratio <= goal)


def install_size(scratch: Path, peer: str, rounds: int) -> None:
    repository, source, home = Path(__file__).parents[1], scratch / "source", scratch / "venv"
    shutil.copytree(repository / "src", source / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(repository / name, source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python"]
    subprocess.run([*pip, "install", "-qq", "--compile", source], check=True)
    [packages] = home.glob("lib/*/site-packages")
    size = sum(path.stat().st_size for path in packages.rglob("*") if path.is_file()) / 1e6
    work, share = "The base install, with bytecode and without pip", size / _MOST_MEGABYTES
    show(work, f"{size:.1f} MB", f"{_MOST_MEGABYTES} MB", f"{share:.2f}", "1", share <= 1)
