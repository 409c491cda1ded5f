"""Loaded by every pytest run, so it imports nothing until `--evalgate` asks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: "pytest.Parser") -> None:
    parser.getgroup("evalgate").addoption(
        "--evalgate",
        action="store_true",
        help="Collect the suites in *_eval.py and *.eval.yaml files, as one test per case.",
    )


def pytest_configure(config: "pytest.Config") -> None:
    if config.getoption("evalgate"):
        from evalgate.pytest_support.plugin import Plugin

        config.addinivalue_line("markers", "evalgate: a case of an evalgate suite")
        config.pluginmanager.register(Plugin(config), "evalgate-suites")
