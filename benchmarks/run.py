"""Prints the table in docs/reference/performance.md. `make bench` runs it."""

import argparse
import tempfile
from pathlib import Path

import footprint
import gate
import hosted
import limits
import sdk
import sharing
import spans

PARTS = {
    "peer": gate.beside_the_peer,
    "agent": gate.beside_sockets,
    "sdk": sdk.observed,
    "sharing": sharing.many_suites,
    "limits": limits.rate_limits,
    "growth": gate.growth,
    "metrics": gate.metrics,
    "memory": gate.memory,
    "suites": footprint.many_suites,
    "install": footprint.install_size,
    "probes": hosted.probes,
    "datasets": hosted.datasets,
    "spans": spans.ingestion,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has pydantic-evals")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=PARTS)
    asked = parser.parse_args()
    print("| Work | evalgate | Beside | Ratio | At most | Holds |\n|---|---|---|---|---|---|")
    for name in asked.only or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch), str(Path(asked.peer).absolute()), asked.rounds)


if __name__ == "__main__":
    main()
