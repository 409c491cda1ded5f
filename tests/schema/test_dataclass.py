"""Classes whose methods are compiled on first use behave as the standard decorator's do."""

import copy
import dataclasses
import inspect
import itertools
import pickle
import pprint
from dataclasses import KW_ONLY, field

import pytest

from evalgate import Expected
from evalgate.schema.dataclass import dataclass

CHOICES = [
    {"frozen": frozen, "slots": slots, **others}
    for frozen, slots in itertools.product((False, True), repeat=2)
    for others in ({}, {"eq": False, "repr": False, "kw_only": True})
]


def classes(decorator, options):
    @decorator(**options)
    class Point:
        x: int
        tags: tuple = field(default_factory=tuple, repr=False)
        unit: str = field(default="m", init=False, compare=False)

        def __post_init__(self):
            if self.x < 0:
                raise ValueError("negative")

    @decorator(**options)
    class Named(Point):
        _: KW_ONLY
        name: str = "origin"

    @dataclasses.dataclass(frozen=options["frozen"])
    class UsersOwn(Point):
        extra: int = 0

    class Plain(Point):
        pass

    return Plain, Named, UsersOwn, Point


def behaviour(cls):
    uses = [
        lambda: "object at" in repr(cls(x=1)) or repr(cls(x=1)),
        lambda: "object at" in repr(cls(x=1)) or pprint.pformat(cls(x=1), width=10),
        lambda: str(inspect.signature(cls)),
        lambda: (cls(x=1) == cls(x=1), cls(x=1) == cls(x=2), cls(x=1) == 1),
        lambda: len({cls(x=1), cls(x=1)}),
        lambda: cls(1).x,
        lambda: cls(),
        lambda: cls(x=-1),
        lambda: dataclasses.asdict(dataclasses.replace(cls(x=1, tags=(2,)), x=3)),
        lambda: dataclasses.asdict(copy.deepcopy(cls(x=1, tags=(2,)))),
        lambda: setattr(cls(x=1), "x", 2),
        lambda: delattr(cls(x=1), "x"),
        lambda: hasattr(cls(x=1), "__dict__"),
        lambda: cls.__match_args__,
    ]
    for use in uses:
        try:
            yield use()
        except (TypeError, ValueError, AttributeError) as error:
            yield type(error), str(error).rpartition("<locals>.")[2]


@pytest.mark.parametrize("options", CHOICES, ids=str)
def test_a_class_behaves_as_a_standard_dataclass(options):
    ours, standard = classes(dataclass, options), classes(dataclasses.dataclass, options)
    assert [[*behaviour(cls)] for cls in ours] == [[*behaviour(cls)] for cls in standard]


def test_a_class_keeps_its_own_methods():
    @dataclass(frozen=True)
    class Word:
        text: str

        def __eq__(self, other):
            return self.text.lower() == other.text.lower()

        def __hash__(self):
            return len(self.text)

        def __repr__(self):
            return self.text

    assert (Word("Hi") == Word("hi"), hash(Word("Hi")), repr(Word("Hi"))) == (True, 2, "Hi")


def test_a_frozen_record_can_be_pickled():
    assert pickle.loads(pickle.dumps(Expected(text="hi"))) == Expected(text="hi")
