import contextlib
import functools
import json
import os
import re
import sqlite3
from unittest import mock

import pytest

from evalgate.pipeline.state import Footprint, SharedState

ALLOWED = {"a", "b"}
LIMIT = 5
served = 0
outbox = []


class Shop:
    last = None

    def __init__(self):
        self.stock = {"a": 5}

    def sell(self):
        self.stock["a"] -= 1


shop = Shop()


def target(message):
    global served
    served += 1
    shop.sell()
    Shop.last = message
    return message[:LIMIT]


def rate():
    return 1


@contextlib.contextmanager
def fixture():
    with mock.patch("shop.prices.rate"):
        yield


def words(text):
    return re.findall(r"\w+", text)


def stock():
    return shop.stock["a"]


def shorter_than(limit, run):
    return len(run.text) < limit


@pytest.mark.parametrize(
    ("check", "read"),
    [
        (lambda run: json.loads(run.text)["n"] in ALLOWED, None),
        (lambda run: len(words(run.text)) < LIMIT, None),
        (functools.partial(shorter_than, 9), None),
        (lambda run: served == 0, "served"),
        (lambda run: stock() == 5, "shop"),
        (lambda run: Shop.last is None, "last"),
        (lambda run: not outbox, "outbox"),
        (lambda run: rate() == 1, "rate"),
        (lambda run: "MODE" in os.environ, "environ"),
        (lambda run: sqlite3.connect("shop.db").total_changes == 0, "sqlite3"),
    ],
)
def test_what_a_check_reads_outside_its_run_is_named(check, read):
    assert SharedState(Footprint([target]), [fixture]).read_by(check) == read
