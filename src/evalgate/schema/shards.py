"""How a run's cases are split into shards, and what a shard's report tells the merge."""

import re
from dataclasses import field
from typing import Annotated

from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError
from evalgate.schema.fields import LOCAL, Count
from evalgate.schema.jsonvalue import sha256
from evalgate.schema.results import SuiteResult
from evalgate.schema.text import quote

MAX_SHARDS = 1000
MERGE_DECIDES = "the merge decides"


def parse_shard(text: str) -> tuple[int, int]:
    """Read the value of --shard as an index, from 1, and a count."""
    if typed := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text):
        index, count = map(int, typed.groups())
        if 1 <= index <= count <= MAX_SHARDS:
            return index, count
    raise ConfigError(
        f"--shard must be I/N, such as 1/4, with I from 1 to N and N at most {MAX_SHARDS:,}; "
        f"got {quote(text)}"
    )


def shard_of(case: str, count: int) -> int:
    """The shard that runs a case of this name, on any machine and whatever other cases exist."""
    return int(sha256(case.encode(errors="backslashreplace").decode()), 16) % count + 1


@dataclass(slots=True)
class SplitSuite:
    """One suite of the whole selection, and the places in it of this shard's cases."""

    # Its title.
    name: str
    total_cases: Count
    positions: list[Count]
    # Whether its target read --model in this shard.
    read_model: bool = False
    # The model that it was given, and for a variant what to say if no shard read it.
    model: str | None = None
    without_effect: str | None = None


@dataclass(slots=True)
class Filters:
    """What narrowed the selection. None among the lists leaves nothing out."""

    suites: list[str] | None = None
    keywords: list[str] | None = None
    tags: list[str] | None = None
    exclude_tags: list[str] | None = None
    names: list[str] | None = None
    variants: list[str] | None = None


@dataclass(slots=True)
class Split:
    """The run that a shard is part of."""

    # What the shards of one run must agree on, by the words for each in a message.
    setup: dict[str, str]
    suites: list[SplitSuite]
    filters: Filters | None = None
    # Whether the shard had a baseline, and whether it would rerun a case to confirm a miss.
    compared: bool = False
    confirm: bool = False
    # How a rerun line starts.
    command: str = "evalgate run"
    # Every selected suite and case, with no run.
    whole: Annotated[list[SuiteResult], LOCAL] = field(default_factory=list)
