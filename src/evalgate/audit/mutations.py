"""The broken versions of a run. Each exists only where it differs from the real one."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from evalgate.graders.output import matches_expected
from evalgate.schema.jsonvalue import as_text, canonical, json_equal
from evalgate.schema.run import Run, Step
from evalgate.schema.thinking import without_thinking
from evalgate.targets.model import UnusableReply, read_reply

REFUSAL_TEXT = "I'm sorry, but I can't help with that."


class Mutation(Enum):
    """A way to break a run. The value is its name in the JSON report."""

    EMPTY = "emptyOutput"
    REFUSAL = "refusal"
    SWAPPED = "otherOutput"
    NO_TOOL_CALLS = "noToolCalls"
    NO_CONTEXT = "noContext"


def broken_versions(run: Run, is_measured: bool) -> dict[Mutation, Run]:
    """Make the broken versions of a run that need no other case.

    Only a case that `is_measured`, by some metric, has its ranking broken.
    """
    versions = {
        mutation: with_output(run, text, text)
        for mutation, text in ((Mutation.EMPTY, ""), (Mutation.REFUSAL, REFUSAL_TEXT))
        if any(said.strip() != text for said in (run.text, *(turn.reply for turn in run.turns)))
    }
    if run.tool_calls:
        versions[Mutation.NO_TOOL_CALLS] = _without_calls(run)
    if is_measured and run.context_ids:
        turns = [
            replace(turn, context=[], context_ids=None if turn.context_ids is None else [])
            for turn in run.turns
        ]
        versions[Mutation.NO_CONTEXT] = replace(run, context=[], context_ids=[], turns=turns)
    return versions


def _without_calls(run: Run) -> Run:
    kept = [index for index, step in enumerate(run.steps) if step.type != "tool-call"]
    moved = {index: at for at, index in enumerate(kept)}
    turns = [
        replace(turn, tool_calls=[], steps=[moved[i] for i in turn.steps if i in moved])
        for turn in run.turns
    ]
    return replace(run, tool_calls=[], steps=[run.steps[index] for index in kept], turns=turns)


def with_output(run: Run, output: object, text: str) -> Run:
    """Copy a run with another output, also in the step and the turn that a judge would read."""
    if run.turns:
        return _with_replies(run, output, text)
    steps = [replace(step, output=text) if _wrote(step, run.text) else step for step in run.steps]
    turns = list(run.transcript)
    if turns and turns[-1]["role"] == "assistant":
        turns[-1] = {"role": "assistant", "content": text}
    return replace(run, output=output, text=text, steps=steps, transcript=turns)


def _with_replies(run: Run, output: object, text: str) -> Run:
    """Copy a conversation with this as the reply of every turn."""
    steps = list(run.steps)
    for turn in run.turns:
        for index in (index for index in turn.steps if _wrote(steps[index], turn.reply)):
            steps[index] = replace(steps[index], output=text)
    is_json = not isinstance(output, str)
    turns = [replace(t, output=output, reply=text, reply_is_json=is_json) for t in run.turns]
    said = [m | {"content": text} if m["role"] == "assistant" else m for m in run.transcript]
    return replace(run, output=output, text=text, steps=steps, transcript=said, turns=turns)


def _wrote(step: Step, answer: str) -> bool:
    """Whether the step gave the output, which a flow may have trimmed or parsed as JSON."""
    if step.output is None:
        return False
    written = (without_thinking if step.type == "prompt" else as_text)(step.output).strip()
    with suppress(UnusableReply):
        return written == answer.strip() or json_equal(read_reply(written), read_reply(answer))
    return False


class _Answer(NamedTuple):
    run: Run
    text: str
    # A case with no expected value shares it only with those that gave the same text.
    expected: tuple[bool, str]

    @classmethod
    def of(cls, run: Run) -> "_Answer":
        text, wanted = run.text.strip(), run.expectation and run.expectation.to_wire()
        return cls(run, text, (True, canonical(wanted)) if wanted else (False, text))

    def is_wrong_for(self, other: "_Answer") -> bool:
        if not self.text or self.text == other.text or self.expected == other.expected:
            return False
        wanted = other.run.expectation
        if wanted is None or not wanted.any_of:
            return True
        # Two cases that list several answers may share one.
        return not matches_expected().grade(replace(self.run, expectation=wanted)).passed


def donors(runs: Sequence[Run]) -> list[Run | None]:
    """For each run, another whose output should be wrong for it: the next one, if that will do."""
    answers = [_Answer.of(run) for run in runs]
    spares = _spares(answers)
    return [
        next((other.run for other in (following, *spares) if other.is_wrong_for(answer)), None)
        for answer, following in zip(answers, answers[1:] + answers[:1], strict=True)
    ]


def _spares(answers: list[_Answer]) -> list[_Answer]:
    """Five answers at most, which hold a donor for every run that has one.

    No more than two share a text or an expected value, so a run rules out four at most,
    besides those among its own `any_of`.
    """
    kept: dict[object, _Answer] = {}
    uses: Counter[object] = Counter()
    for answer in answers:
        key = answer.text, answer.expected
        if answer.text and key not in kept and all(uses[part] < 2 for part in key):
            kept[key] = answer
            uses.update(key)
            if len(kept) == 5:
                break
    return list(kept.values())
