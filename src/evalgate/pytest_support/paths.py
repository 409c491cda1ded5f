"""Reconciles the paths that pytest was given with the files that discovery finds."""

import os
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

import pytest


def requested(config: pytest.Config) -> list[Path]:
    here = config.invocation_params.dir
    return [Path(os.path.abspath(here / arg.partition("::")[0])) for arg in config.args]


def working_folder(config: pytest.Config) -> Path:
    """Where pytest was started, unless it was pointed somewhere else."""
    here, paths = config.invocation_params.dir, requested(config)
    if all(path.is_relative_to(here) or not path.exists() for path in paths):
        return here
    common = Path(os.path.commonpath([path for path in paths if path.exists()]))
    return common if common.is_dir() else common.parent


def wanted_files(config: pytest.Config, files: Iterable[Path]) -> list[Path]:
    """Keep the suite files that the command line selects. `testpaths` hides none."""
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        paths = requested(config)
        paths += [path.resolve() for path in paths]
        files = [file for file in files if any(map(file.is_relative_to, paths))]
    ignored = [Path(os.path.abspath(path)) for path in config.getoption("ignore") or ()]
    globs = [os.path.abspath(glob) for glob in config.getoption("ignore_glob") or ()]
    return [
        file
        for file in files
        if not any(map(file.is_relative_to, ignored))
        and not any(fnmatch(str(path), glob) for path in (file, *file.parents) for glob in globs)
    ]


def unreached(config: pytest.Config, files: Iterable[Path]) -> list[Path]:
    """The files that pytest's own walk would miss."""
    starts, skipped = requested(config), config.getini("norecursedirs")

    def reaches(start: Path, file: Path) -> bool:
        return file.is_relative_to(start) and not any(
            fnmatch(folder, pattern)
            for folder in file.relative_to(start).parts[:-1]
            for pattern in skipped
        )

    return [file for file in files if not any(reaches(start, file) for start in starts)]
