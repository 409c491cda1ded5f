"""Tells judges apart by what their outcomes keep: the label, and a hash of long criteria."""

import functools
import re

from evalgate.graders.judging.judge import judge
from evalgate.schema.jsonvalue import sha256
from evalgate.schema.results import Outcome
from evalgate.schema.secrets import mask

_CUTOFF = r"\.at_least\(\d\)$"
_PINNED = r'(?:(?:, |(?<=\())(?:model|judge_flow_id)="(?:[^"\\]|\\.)*")+\)$'


@functools.lru_cache(maxsize=256)
def criteria_hash(grader: judge) -> str | None:
    """Hash the criteria, if the judge's label cuts them short."""
    return sha256(mask(grader.criteria))[:12] if "…" in grader.label else None


def judge_identity(given: judge | Outcome) -> str:
    """Name a judge by its criteria and any pinned model or flow. A cutoff changes no verdict."""
    digest = given.criteria_hash if isinstance(given, Outcome) else criteria_hash(given)
    return _with_hash(re.sub(_CUTOFF, "", given.label), digest)


def criteria_name(outcome: Outcome) -> str:
    """Name a judge by its criteria alone, or by its place if another client sent no label."""
    if outcome.label == outcome.kind:
        return f"the judge at graderIndex {outcome.grader_index}"
    label = re.sub(_PINNED, ")", re.sub(_CUTOFF, "", outcome.label))
    return _with_hash(label, outcome.criteria_hash)


def _with_hash(label: str, digest: str | None) -> str:
    return f"{label} #{digest}" if digest else label
