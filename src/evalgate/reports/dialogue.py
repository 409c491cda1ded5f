"""The words for a conversation that did not pass: the turn at fault, and what led to it."""

from collections.abc import Collection, Sequence

from evalgate.schema.broken_turns import broken_turn, is_of_finished_turn
from evalgate.schema.results import Exchange, Outcome, RunResult
from evalgate.schema.text import one_line, plural, shorten_middle

# Characters for all the turns together, so that a pull request's comment has room for them whole.
_ROOM = 1400
_MAX_TURNS = 8
_MIN_TEXT = 80
_MAX_TEXT = 600


def in_turn(turn: int | None, text: str) -> str:
    return f"turn {turn}: {text}" if turn else text


def outcome_title(outcome: Outcome) -> str:
    """Name a grader as it would be typed, after its turn if it has one."""
    return in_turn(outcome.turn, outcome.label)


def dialogue_lines(attempt: RunResult, noted: Sequence[Outcome]) -> list[str]:
    """Write the turns up to the last that was noted, or all of them for a fault of the whole."""
    at_fault = {each.turn for each in noted}
    if attempt.error is not None or attempt.undecided is not None or not at_fault:
        at_fault = {
            broken_turn(attempt),
            *(o.turn for o in noted if is_of_finished_turn(o, attempt)),
        }
    marked = {turn for turn in at_fault if turn}
    final = attempt.dialogue[-1].turn
    last = final if None in at_fault else max(marked)
    shown = _leading_to([each for each in attempt.dialogue if each.turn <= last], marked)
    texts = sum(2 + bool(each.calls) for each in shown)
    limit = min(max(_ROOM // max(texts, 1), _MIN_TEXT), _MAX_TEXT)
    lines, previous, width = ["  dialogue:"], 0, len(str(last))
    for each in shown:
        if each.turn > previous + 1:
            lines.append(f"    … {plural(each.turn - previous - 1, 'turn')} left out")
        previous = each.turn
        is_key = each.turn in marked or each.turn == last
        margin = f"{'>' if each.turn in marked else ' '} {each.turn:>{width}}"
        for who, text in _speeches(each):
            said = one_line(shorten_middle(text, _MAX_TEXT if is_key else limit))
            lines.append(f"  {margin} {who:<10} {said}")
            margin = " " * len(margin)
    if final > previous:
        lines.append(f"    … {plural(final - previous, 'later turn')}")
    return lines


def _leading_to(exchanges: list[Exchange], marked: Collection[int]) -> list[Exchange]:
    """Choose the first turn, the last, the marked ones, and then the nearest before those."""
    if not exchanges:
        return []
    first, last = exchanges[0].turn, exchanges[-1].turn
    ends = [*marked, last]

    def distance(each: Exchange) -> int:
        if each.turn in (first, last):
            return -1
        return min(end - each.turn for end in ends if end >= each.turn)

    return sorted(sorted(exchanges, key=distance)[:_MAX_TURNS], key=lambda each: each.turn)


def _speeches(exchange: Exchange) -> list[tuple[str, str]]:
    calls = [("called:", ", ".join(exchange.calls))] if exchange.calls else []
    reply = "(no reply)" if exchange.reply is None else exchange.reply or "(empty)"
    user = "simulator:" if exchange.simulated else "user:"
    return [(user, exchange.message), *calls, ("assistant:", reply)]
