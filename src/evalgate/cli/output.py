"""Prints to the process's own streams, whatever the user's code has done to `sys.stdout`."""

import sys

from evalgate.reports.terminal import Screen

STDOUT, STDERR = sys.stdout, sys.stderr


def echo(text: str = "") -> None:
    Screen(STDOUT).say(text)


def echo_error(text: str) -> None:
    Screen(STDERR).say(text)
