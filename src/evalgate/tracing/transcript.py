"""Finds the conversation among a run's model calls, of which some only help to write a reply."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from evalgate.schema.conversation import Turn, turns_in
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import Run

_SHARED_WORDS = 0.8


@dataclass(slots=True, eq=False)
class Completion:
    """One model call that was answered."""

    # Orders the calls. A stream that is dropped unclosed ends after those that follow it.
    began: int
    history: list[Turn]
    reply: str
    # None for a step, whose reply is in the run already.
    system: str | None = None
    # Where the provider keeps the history: the ids that name this point, and the one continued.
    ids: Sequence[str] = ()
    continues: str = ""
    model: str = ""


@dataclass(slots=True, eq=False)
class _Node:
    """A completion in the tree of those that continue one another."""

    completion: Completion
    parent: "_Node | None"
    # What its history adds to its parent's.
    added: list[Turn]
    is_continued: bool = False

    def path(self) -> list["_Node"]:
        nodes = [self]
        while parent := nodes[-1].parent:
            nodes.append(parent)
        return nodes[::-1]


class _Inputs(NamedTuple):
    """The texts of a case, and those among them that a list holds, as a script of turns does."""

    texts: set[str]
    listed: set[str]


class Dialogue:
    def __init__(self) -> None:
        self.completions: list[Completion] = []
        # What `record_messages` was given, one entry for each separate list.
        self.recorded: list[list[Turn]] = []

    def transcript(self, run: Run) -> list[JsonObject]:
        """Returns the user and assistant turns that the run added to its case's messages."""
        if not self.completions and not self.recorded:
            return []
        inputs = _inputs(run)
        recorded = [turn for turns in self.recorded for turn in _after_given(turns, inputs)]
        recorded = [turn for turn in recorded if turn.text]
        turns = _observed(sorted(self.completions, key=lambda c: c.began), run.text, inputs)
        if recorded and (not _has_turns(turns) or _replies(turns) <= _replies(recorded)):
            turns = recorded
        elif not _replies(recorded) <= _replies(turns):
            turns += recorded
        return [{"role": role, "content": text} for role, text in turns]

    def prompts(self) -> list[JsonObject]:
        """List the observed calls. One that `continues` the one before holds only what it adds."""
        prompts: list[JsonObject] = []
        system, earlier = None, list[Turn]()
        for call in sorted(self.completions, key=lambda c: c.began):
            if call.system is None:
                continue
            prompt: JsonObject = {"model": call.model}
            added = call.history
            if call.system == system and added[: len(earlier)] == earlier:
                prompt["continues"], added = True, added[len(earlier) :]
            elif call.system:
                prompt["system"] = call.system
            messages = [{"role": role, "content": text} for role, text in added if text]
            prompts.append(prompt | {"messages": messages, "reply": call.reply})
            system, earlier = call.system, [*call.history, Turn("assistant", call.reply)]
        return prompts


def is_conversation(run: Run) -> bool:
    """Whether the run has more than one turn. A tool loop is one, whatever is said on the way."""
    if run.turns:
        return True
    turns = [Turn(turn["role"], turn["content"]) for turn in run.transcript]
    return _has_turns(turns) or (len(_replies(turns)) > 1 and not run.tool_calls)


def _has_turns(turns: Iterable[Turn]) -> bool:
    roles = [turn.role for turn in turns]
    return "assistant" in roles and "user" in roles[roles.index("assistant") :]


def _replies(turns: Iterable[Turn]) -> set[str]:
    return {turn.text for turn in turns if turn.role == "assistant"}


def _inputs(run: Run) -> _Inputs:
    found = list(_strings(run.variables, False))
    found += ((turn.text, turn.role == "user") for turn in turns_in(run.messages) if turn.text)
    return _Inputs({text for text, _ in found}, {text for text, listed in found if listed})


def _strings(value: Json, listed: bool) -> Iterator[tuple[str, bool]]:
    if isinstance(value, str) and value.strip():
        yield value.strip(), listed
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, True)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in ("role", "type"):
                yield from _strings(item, listed)


def _after_given(turns: list[Turn], inputs: _Inputs) -> list[Turn]:
    """Drops the earlier turns that the case supplied."""
    start = 0
    for index, turn in enumerate(turns):
        if turn.text and turn.text not in inputs.texts:
            break
        if turn.role == "assistant" and turn.text:
            start = index + 1
    return turns[start:]


def _opening(history: list[Turn], inputs: _Inputs) -> list[Turn]:
    """Returns a first call's own turns, without the few-shot examples before them."""
    if len(history) < 2 and all(turn.role == "user" for turn in history):
        return history[:]
    given = (i for i, t in enumerate(history) if t.role == "assistant" and t.text in inputs.texts)
    history = history[max(given, default=-1) + 1 :]
    start = max((i for i, turn in enumerate(history) if turn.role == "user"), default=0)
    while start and history[start - 1].role == "user":
        start -= 1
    own = (i for i, turn in enumerate(history[:start]) if turn.text in inputs.texts)
    return history[next((i for i in own if history[i].role == "user"), start) :]


def _tree(completions: list[Completion], inputs: _Inputs) -> list[_Node]:
    nodes = []
    # The latest node that has each id, that gave each reply, and that answered each user turn.
    known: dict[str | Turn, _Node] = {}
    for completion in completions:
        history = completion.history
        if completion.continues and (parent := known.get(completion.continues)):
            node = _Node(completion, parent, history)
        else:
            node = _continuing(completion, known) or _Node(
                completion, None, _opening(history, inputs)
            )
        if node.parent:
            node.parent.is_continued = True
        asked = [turn for turn in history if turn.role == "user"][-1:]
        known.update((id_, node) for id_ in completion.ids)
        known.update((turn, node) for turn in (Turn("assistant", completion.reply), *asked))
        nodes.append(node)
    return nodes


def _continuing(completion: Completion, known: dict[str | Turn, _Node]) -> _Node | None:
    """Finds the call that this one continues, even if the app edited the reply or the question."""
    history = completion.history
    for index in reversed(range(len(history))):
        if history[index].role != "assistant":
            continue
        asked = next((history[i] for i in range(index, -1, -1) if history[i].role == "user"), None)
        for key in (history[index], asked):
            parent = known.get(key) if key and key.text else None
            # Examples that two calls both begin with do not make one continue the other.
            if parent and parent.completion.history[: index + 1] != history[: index + 1]:
                start = index + (history[index].text in parent.completion.reply)
                return _Node(completion, parent, history[start:])
    return None


def _turns(nodes: Iterable[_Node]) -> list[Turn]:
    turns = (t for node in nodes for t in (*node.added, Turn("assistant", node.completion.reply)))
    return [turn for turn in turns if turn.text]


def _observed(completions: list[Completion], output: str, inputs: _Inputs) -> list[Turn]:
    """Returns the turns of the thread that led to the output, and of any other conversation."""
    if len(completions) == 1:
        return _turns([_Node(completions[0], None, _opening(completions[0].history, inputs))])
    nodes = _tree(completions, inputs)
    if not nodes:
        return []
    last = max(reversed(nodes), key=lambda node: _share(node.completion.reply, output))
    main = last.path()
    heard = {turn.text for turn in _turns(main) if turn.role == "user"}
    chosen = set(main)
    for leaf in nodes:
        if leaf.is_continued or leaf in chosen:
            continue
        path = leaf.path()
        own = [node for node in path if node not in main]
        # A model that plays the user has the roles the other way round.
        plays_the_user = any(node.completion.reply in heard for node in own)
        # A router, say, reads the same history as the call that answers.
        is_beside = any(n.parent is own[0].parent and n.added == own[0].added for n in main)
        if plays_the_user or (is_beside and not _has_turns(_turns(own))):
            continue
        if _has_turns(_turns(path)) or _is_another_turn(path[0], main[0], inputs):
            chosen.update(path)
    return _turns(node for node in nodes if node in chosen)


def _share(reply: str, output: str) -> int:
    """Counts the characters of the output that the reply accounts for."""
    return len(reply) if reply in output else len(output) if output in reply else 0


def _is_another_turn(one: _Node, main: _Node, inputs: _Inputs) -> bool:
    """Whether two calls that share no history are turns of an app that keeps none."""
    system = one.completion.system
    if system is None or main.completion.system is None:
        return False
    ours, theirs = ("\n".join(t.text for t in n.added if t.role == "user") for n in (one, main))
    if ours == theirs:
        return False
    if {ours, theirs} <= inputs.listed:
        return True
    if not _is_same_prompt(system, main.completion.system):
        return False
    if {ours, theirs} <= inputs.texts:
        return True
    first, second = ({text for text in inputs.listed if text in said} for said in (ours, theirs))
    if first and second:
        return first != second
    # A helper's prompt quotes the question, or is quoted with its reply.
    shared = any(text in ours and text in theirs for text in inputs.texts)
    quoted = ours in theirs or theirs in ours
    quoted = quoted or one.completion.reply in theirs or main.completion.reply in ours
    return bool(system) and not shared and not quoted


def _is_same_prompt(one: str, other: str) -> bool:
    """Whether two system prompts differ in little more than a time, a count or a name."""
    ours, theirs = (set(re.findall(r"[^\W\d]+", prompt)) for prompt in (one, other))
    return len(ours & theirs) >= _SHARED_WORDS * len(ours | theirs)
