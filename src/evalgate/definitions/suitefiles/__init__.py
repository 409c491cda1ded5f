"""Suites written in YAML, which end in `define_eval` as those in Python do."""

from evalgate.definitions.suitefiles.load import load_suites

__all__ = ["load_suites"]
