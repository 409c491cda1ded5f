"""Merges the tool calls that ran with those that a conversation asked for."""

from collections import defaultdict, deque
from contextlib import suppress
from datetime import datetime

from evalgate.schema.jsonvalue import Json, canonical
from evalgate.schema.run import Step, ToolCall


def merge_tool_calls(
    executed: list[ToolCall], reported: list[ToolCall], steps: list[Step]
) -> list[ToolCall]:
    """Merges the calls, counting each once, and renumbers them and `steps` in their joint order."""
    if not executed or not reported:
        return sorted(executed or reported, key=lambda call: call.position)
    twins = _pair(executed, reported)
    # A conversation may be reported after the fact: what it asked for earlier, came earlier.
    entries: list[Step | ToolCall] = [*executed, *steps]
    order = {id(entry): (entry.position, 0) for entry in entries}
    latest = max(call.position for call in reported)
    calls = list(executed)
    for index in reversed(range(len(reported))):
        asked = reported[index]
        ran = twins.get(index)
        if ran is None:
            latest = min(latest, asked.position)
            calls.append(asked)
        else:
            latest = min(latest, asked.position, ran.position)
            ran.id = asked.id
            ran.args = ran.args | asked.args
        order[id(ran or asked)] = (latest, index - len(reported))
    entries = [*calls, *steps]
    for position, entry in enumerate(sorted(entries, key=lambda entry: order[id(entry)])):
        entry.position = position
    return sorted(calls, key=lambda call: call.position)


def merge_asked(observed: list[ToolCall], recorded: list[ToolCall]) -> list[ToolCall]:
    """Merges the calls that a model was seen to ask for with those that the app recorded."""
    if not observed or not recorded:
        return observed or recorded
    alike: defaultdict[tuple[str, str], list[ToolCall]] = defaultdict(list)
    for call in observed:
        alike[call.name, canonical(call.args)].append(call)
    calls = list(observed)
    # From the end, since a recorded conversation may begin before the run did.
    for call in reversed(recorded):
        if not (twins := alike.get((call.name, canonical(call.args)))):
            calls.append(call)
        elif (twin := twins.pop()).output is None and twin.error is None:
            twin.output, twin.error = call.output, call.error
    return sorted(calls, key=lambda call: call.position)


def drop_deferred(
    executed: list[list[ToolCall]], asked: list[list[ToolCall]]
) -> list[list[ToolCall]]:
    """Drops from each turn's `asked` the calls that a later turn ran, as after an approval."""
    waiting: list[ToolCall] = []
    dropped = set()
    for ran, asks in zip(executed, asked, strict=True):
        twins = _pair(ran, asks)
        paired = {id(call) for call in twins.values()}
        unasked = [call for call in ran if id(call) not in paired]
        if unasked:
            waiting = [call for call in waiting if _is_open_at(call, unasked[0].started_ms)]
        for index, call in _pair(unasked, waiting).items() if unasked else ():
            call.id, call.args = waiting[index].id, call.args | waiting[index].args
            dropped.add(id(waiting[index]))
        waiting = [call for call in waiting if id(call) not in dropped]
        waiting += (call for index, call in enumerate(asks) if index not in twins)
    return [[call for call in asks if id(call) not in dropped] for asks in asked]


def _is_open_at(asked: ToolCall, moment_ms: float) -> bool:
    """Whether a call had no result yet. An observed one gets it when its model is next called."""
    if asked.duration_ms is not None:
        return asked.started_ms + asked.duration_ms > moment_ms
    return asked.output is None and asked.error is None


def _pair(executed: list[ToolCall], reported: list[ToolCall]) -> dict[int, ToolCall]:
    identical: defaultdict[tuple[str, str], deque[ToolCall]] = defaultdict(deque)
    for call in executed:
        identical[call.name, canonical(call.args)].append(call)
    twins: dict[int, ToolCall] = {}
    candidates = [(i, call) for i, call in enumerate(reported) if isinstance(call.args, dict)]
    for index, asked in candidates:
        if same := identical.get((asked.name, canonical(asked.args))):
            twins[index] = same.popleft()
    taken = {id(call) for call in twins.values()}
    unpaired: defaultdict[str, list[ToolCall]] = defaultdict(list)
    for call in executed:
        if id(call) not in taken and isinstance(call.args, dict):
            unpaired[call.name].append(call)
    for index, asked in candidates:
        if index not in twins:
            for at, ran in enumerate(unpaired[asked.name]):
                if arguments_agree(asked.args, ran.args):
                    twins[index] = unpaired[asked.name].pop(at)
                    break
    return twins


def arguments_agree(asked: Json, ran: Json) -> bool:
    """Whether two sets of arguments agree, allowing for a framework's defaults and conversions."""
    if isinstance(asked, dict) and isinstance(ran, dict):
        return all(arguments_agree(asked[key], ran[key]) for key in asked.keys() & ran.keys())
    if isinstance(asked, list) and isinstance(ran, list):
        return len(asked) == len(ran) and all(map(arguments_agree, asked, ran))
    with suppress(TypeError, ValueError):
        if datetime.fromisoformat(asked) == datetime.fromisoformat(ran):
            return True
    return bool(asked == ran) or str(asked).casefold() == str(ran).casefold()
