"""Strategies that damage valid samples, which gets deeper into a parser than random input does."""

import copy
import json

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

# Mutations are drawn from a seed, which has no smaller form to shrink to.
fuzz = settings(
    max_examples=800,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)

_ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 0.5, 2**31, 2**63, 10**400, 1e308),
    *("", " ", "x", "\0", "\ud800", "é" * 300, "{", "null"),
    *([], {}, [None], [[]], [{}], ["x"], {"": None}, {"x": {}}),
]
_ODD_BYTES = [
    *(bytes([byte]) for byte in b"\0\n\r\t\"'\\,:[]{}-#&*!|>?%\xff"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\x80", b"\xe2\x80\xa8", b"\\ud800", b"\\UFFFFFFFF"),
    *(b"NaN", b"-Infinity", b"1e999", b"9" * 5000, b"[" * 3000, b"[" * 600 + b"]" * 600),
    *(b"!!int ", b"!!float ", b"!!bool ", b"!!binary ", b"!!set ", b"!!timestamp ", b"!!map "),
    *(b"&a ", b"*a", b"<<: ", b"---\n", b"0x", b"2024-13-45", b"%YAML 1."),
]

odd_values = st.sampled_from(_ODD_VALUES).map(copy.deepcopy)


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@st.composite
def changed(draw, *samples):
    """A sample with a few of its values removed, replaced or copied from elsewhere in it."""
    value = copy.deepcopy(draw(st.sampled_from(samples)))
    # Hypothesis favours a list's first items, and every place should have the same chance.
    random = draw(st.randoms(use_true_random=True))
    for _ in range(random.choice((1, 1, 2, 3))):
        if not (places := list(_places(value))):
            break
        (holder, key), (source, other) = random.choices(places, k=2)
        match random.randrange(6):
            case 0:
                del holder[key]
            case 1:
                holder[key] = copy.deepcopy(source[other])
            case _:
                holder[key] = copy.deepcopy(random.choice(_ODD_VALUES))
    return value


@st.composite
def damaged(draw, *samples):
    """A sample's bytes, with a few spans cut out or overwritten."""
    data = draw(st.sampled_from(samples))
    random = draw(st.randoms(use_true_random=True))
    for _ in range(random.randint(1, 3)):
        starts = [i + 1 for i, byte in enumerate(data) if byte in b' \n"'] or [0]
        start = random.choice((random.randint(0, len(data)), random.choice(starts)))
        end = start + random.choice((0, 0, 0, 1, 2, 8, len(data)))
        data = data[:start] + random.choice([b"", *_ODD_BYTES]) + data[end:]
    return data


def encoded(value):
    return json.dumps(value, indent=1).encode()


def broken_json(*samples):
    """Bytes that are nearly one of the samples, or nothing like any."""
    return st.one_of(
        changed(*samples).map(encoded),
        damaged(*map(encoded, samples)),
        st.binary(max_size=40) | odd_values.map(encoded),
    )
