"""Times whole processes, in turns, so that a busy moment slows both sides of a ratio."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

WORKLOADS = Path(__file__).with_name("workloads")
EVALGATE = str(Path(sys.executable).with_name("evalgate"))
_AMBIENT = ("EVALGATE_", "RUNTYPE_", "OPENAI_", "GITHUB_", "PYTHONDONTWRITEBYTECODE")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    processor_seconds: float


@dataclass
class Command:
    words: list[str]
    folder: Path
    env: dict[str, object]

    def start(self, output=subprocess.PIPE) -> subprocess.Popen:
        env = {name: value for name, value in os.environ.items() if not name.startswith(_AMBIENT)}
        env |= {name: str(value) for name, value in self.env.items()}
        return subprocess.Popen(
            self.words, cwd=self.folder, env=env, stdout=output, stderr=subprocess.STDOUT, text=True
        )

    def measure(self) -> Cost:
        with tempfile.TemporaryFile("w+") as log:
            started = time.perf_counter()
            process = self.start(log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                log.seek(0)
                sys.exit(f"{' '.join(self.words)} exited {process.returncode}:\n{log.read()}")
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return Cost(seconds, megabytes, usage.ru_utime + usage.ru_stime)

    @contextmanager
    def running(self) -> Iterator[str]:
        """Keeps a server up, and gives the first line that it prints."""
        with self.start() as process:
            try:
                yield process.stdout.readline().strip()
            finally:
                process.terminate()
                process.communicate()


def project(scratch: Path, workload: str) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    shutil.copy(WORKLOADS / f"{workload}.py", folder / "bench_eval.py")
    return folder


def gate(folder: Path, *flags: str, **env: object) -> Command:
    return Command([EVALGATE, "run", "--junit", "junit.xml", *flags], folder, env)


def script(name: str, folder: Path, python: str = sys.executable, **env: object) -> Command:
    return Command([python, str(WORKLOADS / f"{name}.py")], folder, env)


def in_turns(commands: list[Command], rounds: int) -> list[Cost]:
    """The median of each."""
    costs = [[command.measure() for command in commands] for _ in range(rounds)]
    return [
        Cost(*map(statistics.median, zip(*samples, strict=True)))
        for samples in zip(*costs, strict=True)
    ]


def show(work: str, ours: str, beside: str, result: str, goal: str = "", holds: bool | None = None):
    verdict = {None: "", True: "yes", False: "NO"}[holds]
    print(f"| {work} | {ours} | {beside} | {result} | {goal} | {verdict} |", flush=True)
