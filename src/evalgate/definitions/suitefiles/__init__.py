"""Suites written in YAML, which end in `define_eval` as those in Python do."""

import os
from pathlib import Path

from evalgate.definitions.case import caller_source
from evalgate.definitions.imports import Importer
from evalgate.definitions.suite import Suite


def load_suites(path: str | os.PathLike[str]) -> list[Suite]:
    """Read the suites of a YAML file, which is code that you trust. Nothing is run or stored.

    A relative path is relative to the calling file.
    """
    from evalgate.definitions.suitefiles.load import import_suites

    file = Path(caller_source().file).parent.joinpath(os.path.expanduser(path)).resolve()
    suites: list[Suite] = import_suites(file, Importer(Path.cwd(), Path.cwd())).suites
    return suites
