"""Renders a run as the text that a judge reads.

Identical runs give identical text, so that the judge's calls can be recorded and replayed: there
are no timings and no ids. Whatever the run or the case supplied is inside a data block, or quoted.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from evalgate.schema.conversation import content_text, tool_events
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, content_hash, readable, sha256
from evalgate.schema.results import Evidence, Outcome
from evalgate.schema.run import Expected, Run, Step, ToolCall
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote, shorten, shorten_middle
from evalgate.schema.thinking import without_thinking
from evalgate.tracing.transcript import is_conversation

MAX_CHARACTERS = 300_000

_MIN_KEPT = 200
# What a block's two tags, and the note that it was shortened, take up.
_BLOCK_OVERHEAD = 80


class JudgeInput(NamedTuple):
    """The texts sent to a judge. `tag` names the data blocks, and occurs in none of them."""

    criteria: str
    case_name: str
    expected: str
    transcript: str
    tag: str
    shortened: bool
    # The cut hides something that the run said or did, and not only what it was given.
    partial: bool


class _Entry(NamedTuple):
    section: str
    heading: str
    data: str | None = None
    # The run's own words or actions.
    is_behaviour: bool = False


class Transcript:
    """A run, for a judge. Steps are messages 0, 1, ..., and the final output is the last."""

    def __init__(self, criteria: str, run: Run, checks: Sequence[Outcome]) -> None:
        self._criteria = mask(criteria)
        self._run = run
        self._expected = mask(_expected_text(run.expectation))
        self._output = mask(run.text)
        self._checks = [
            _Entry("Deterministic check results", _check_line(check))
            for check in checks
            # Whether a run was fast enough differs between identical runs.
            if not check.crashed and check.kind != "latency"
        ]
        self._entries = [*_inputs(run), *_conversation(run), *_trajectory(run), *_context(run)]

    def page(self, room: int = MAX_CHARACTERS) -> JudgeInput:
        """Fits about `room` characters. The final output is the last thing to be cut."""
        expected = shorten_middle(self._expected, max(room // 4, _MIN_KEPT))
        room -= len(expected)
        wanted = sum(_size(entry, room) for entry in self._entries)
        output = shorten_middle(self._output, max(room - wanted, room // 2, _MIN_KEPT))
        kept = _fit(self._entries, room - len(output))
        heading = f"[message {len(self._run.steps)}]"
        entries = [*kept, *self._checks, _Entry("Final output", heading, output)]
        name = shorten(self._run.case_name, 500)
        tag = tag_for([self._criteria, name, expected, *(f"{e.heading}{e.data}" for e in entries)])
        shortened = (kept, output, expected) != (self._entries, self._output, self._expected)
        partial = (output, expected) != (self._output, self._expected) or (
            shortened and _hides_behaviour(self._entries, kept)
        )
        text = _render(entries, tag)
        return JudgeInput(self._criteria, name, expected, text, tag, shortened, partial)

    def evidence(self, cited: Iterable[tuple[str, int]]) -> tuple[Evidence, ...]:
        """Describes what each citation points to, and drops those that point to nothing."""
        steps, calls = self._run.steps, self._run.tool_calls
        found = []
        for kind, index in dict.fromkeys(cited):
            if kind == "tool_call" and 0 <= index < len(calls):
                call = calls[index]
                found.append(Evidence(kind, index, f"{shorten(call.name)}({quote(call.args)})"))
            elif kind == "message" and 0 <= index < len(steps):
                found.append(Evidence(kind, index, f"step {shorten(steps[index].name)}"))
            elif kind == "message" and index == len(steps):
                found.append(Evidence(kind, index, "the final output"))
        return tuple(found)


def tag_for(texts: Sequence[str]) -> str:
    """Derive a name for data blocks from `texts`, such that none of them holds it."""
    digest = content_hash(texts)
    while any(digest[:12] in text for text in texts):
        digest = sha256(digest)
    return f"data-{digest[:12]}"


def block(tag: str, data: str) -> str:
    return f"<{tag}>\n{data}\n</{tag}>"


def _render(entries: list[_Entry], tag: str) -> str:
    lines, section = [], None
    for entry in entries:
        if entry.section != section:
            section = entry.section
            lines.append(f"\n## {section}")
        lines.append(entry.heading)
        if entry.data is not None:
            lines.append(block(tag, entry.data))
    return "\n".join(lines).lstrip()


def _size(entry: _Entry, cap: int) -> int:
    data = 0 if entry.data is None else min(len(entry.data), cap) + _BLOCK_OVERHEAD
    return len(entry.heading) + data


def _fit(entries: list[_Entry], room: int) -> list[_Entry]:
    """Cuts the longest values first. If that is not enough, leaves out the middle entries."""
    cap = max(room, _MIN_KEPT)
    while (size := sum(_size(entry, cap) for entry in entries)) > room and cap > _MIN_KEPT:
        cap = max(cap * 3 // 4, _MIN_KEPT)
    if size > room and len(entries) > 2:
        each_end = max(len(entries) * max(room, 0) // size // 2, 1)
        note = f"[…{len(entries) - 2 * each_end:,} entries left out…]"
        gap = _Entry(entries[each_end - 1].section, note)
        entries = [*entries[:each_end], gap, *entries[-each_end:]]
    return [
        entry._replace(data=entry.data and shorten_middle(entry.data, cap)) for entry in entries
    ]


def _hides_behaviour(entries: list[_Entry], kept: list[_Entry]) -> bool:
    if len(kept) != len(entries):
        return True
    return any(
        entry.is_behaviour and entry != cut for entry, cut in zip(entries, kept, strict=True)
    )


def _text(value: Json) -> str:
    return mask(as_text(value))


def _expected_text(expected: Expected | None) -> str:
    parts = expected.to_wire() if expected else {}
    if "anyOf" in parts:
        parts["any one of these answers is right"] = parts.pop("anyOf")
    elif len(parts) == 1 and "facts" not in parts:
        return _text(*parts.values())
    return readable(parts) if parts else ""


def _check_line(check: Outcome) -> str:
    return f"{'PASS' if check.passed else 'FAIL'}: {' '.join(mask(check.label).splitlines())}"


def _inputs(run: Run) -> Iterator[_Entry]:
    for message in run.messages:
        # A seeded conversation may be a log that is itself being graded.
        is_behaviour = message.get("role") == "assistant"
        for heading, value in _turn(message):
            yield _Entry("Seeded conversation", heading, _text(value), is_behaviour)
    for name in sorted(run.variables):
        yield _Entry("Input variables", f"{quote(name)}:", _text(run.variables[name]))


def _conversation(run: Run) -> Iterator[_Entry]:
    """Yield the run's turns, unless the input and the final output show them already."""
    section = "Conversation during the run, every turn of which counts"
    for index, turn in enumerate(run.transcript if is_conversation(run) else ()):
        role, text = turn["role"], turn["content"]
        heading = f"{quote(role)} said"
        if run.turns:
            heading = f"in turn {index // 2 + 1}, {heading}"
            if index == 2 * len(run.turns) - 1 and text == run.text:
                yield _Entry(section, f"{heading} what is under Final output.")
                continue
        yield _Entry(section, f"{heading}:", mask(text), role == "assistant")


def _turn(message: JsonObject) -> Iterator[tuple[str, Json]]:
    role, content = message.get("role"), message.get("content")
    events = list(tool_events(message))
    if role not in ("tool", "function") and ((text := content_text(content)) or not events):
        yield f"{quote(role)} said:", text
    for event in events:
        if isinstance(event, ToolCall):
            yield f"{quote(event.name)} was called with:", event.args
        else:
            yield f"the tool {'failed' if event.is_error else 'returned'}:", event.output


def _trajectory(run: Run) -> Iterator[_Entry]:
    section = "Steps and tool calls"
    spans: list[tuple[int, Step | ToolCall]] = [*enumerate(run.steps), *enumerate(run.tool_calls)]
    if not spans:
        unseen = "Not recorded: the run may have taken steps or called tools."
        yield _Entry(section, "None." if run.has_trace else unseen)
    made_in = {index: n for n, turn in enumerate(run.turns, 1) for index in turn.tool_calls}
    for index, span in sorted(spans, key=lambda pair: pair[1].position):
        if isinstance(span, Step):
            name, given = f"[message {index}]", span.input
            title = f"{name} step {quote(span.name)} of type {quote(span.type)}"
        else:
            name, given = f"[tool_call {index}]", span.args
            title = f"{name} {quote(span.name)}"
            title += f" in turn {made_in[index]}" if index in made_in else ""
        if given is None:
            yield _Entry(section, title)
        else:
            yield _Entry(section, f"{title}, input:", _text(given), isinstance(span, ToolCall))
        is_reply = isinstance(span, Step) and span.type == "prompt"
        output = span.output
        if is_reply and isinstance(output, str):
            output = without_thinking(output)
        for part, value in (("output", output), ("error", span.error)):
            if value is not None:
                yield _Entry(section, f"{name} {part}:", _text(value), is_reply)


def _context(run: Run) -> Iterator[_Entry]:
    for passage in run.context:
        yield _Entry("Retrieved context", "passage:", mask(passage))
