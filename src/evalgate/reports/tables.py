"""The tables of metrics, thresholds and classes, which every format and the dashboard lay out.

They are made from the JSON of `measures`, since that is all that a stored suite run has.
"""

import heapq
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import TypeAlias

from evalgate.gate.thresholds import number
from evalgate.reports.numbers import score_text
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import one_line, plural, shorten

_Confusion: TypeAlias = Mapping[str, Mapping[str, int]]

MAX_ROWS = 50
# With more expected classes than this there is no matrix, and only the weakest are listed.
_MAX_CLASSES = 25
# Predictions that no case expects get this many columns, and the rest share one.
_MAX_STRAYS = 3
_MAX_MISTAKES = 10
_MAX_LABEL = 40
# Columns are headed by numbers once their names, end to end, are longer than this.
_MAX_HEADER = 70
_MAX_ROOMY_COLUMNS = 14
_UNKNOWN = "n/a"


class Quoted(str):
    """A user's or a model's words, which a format must keep from being read as markup."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The columns that hold numbers.
    numeric: range = range(0)
    note: str = ""
    # "good", "bad" or "warn" by row and column, for formats that have colour.
    tones: Mapping[tuple[int, int], str] = field(default_factory=dict)
    # The expected and predicted label that a cell counts, for formats that have links. None stands
    # for all the labels that no case expects.
    labels: Mapping[tuple[int, int], tuple[str, str | None]] = field(default_factory=dict)

    @property
    def is_dense(self) -> bool:
        """Whether it has so many columns that they should stand closer."""
        return len(self.headers) > _MAX_ROOMY_COLUMNS


@dataclass(frozen=True, slots=True)
class Measurements:
    """All that there is to show of what a suite measured."""

    # The metrics, their changes since the baseline, and the thresholds.
    summaries: list[Table]
    label_summary: list[str]
    labels: list[Table]
    # A calibration's, as `measures_report` has them.
    disagreements: list[JsonObject]


def measurements_of(record: JsonObject, changes: JsonObject | None = None) -> Measurements:
    """Lay out the JSON of `measures_report` and `changes_report`."""
    summaries = (_metrics(record), _changes(changes or {}), _thresholds(record))
    return Measurements(
        [table for table in summaries if table.rows],
        _label_summary(record),
        _label_tables(record),
        (record.get("classification") or {}).get("disagreements", []),
    )


def _label_tables(record: JsonObject) -> list[Table]:
    """Each class's scores, the confusion matrix, and the mistakes that it has no room for."""
    if not (confusion := record.get("confusion")):
        return []
    tables = [_classes(record["classification"]["classes"])]
    strays = _strays(confusion)
    if len(confusion) <= _MAX_CLASSES:
        tables.append(_matrix(confusion, strays))
    if len(confusion) > _MAX_CLASSES or len(strays) > _MAX_STRAYS:
        tables.append(_mistakes(confusion))
    return [table for table in tables if table.rows]


def _label_summary(record: JsonObject) -> list[str]:
    """The parts of a sentence on the labels as a whole, beside what guessing would score."""
    if not (found := record.get("classification")):
        return []
    right = "agreement" if record.get("calibration") else "accuracy"
    scores = (
        f"{right.capitalize()} {figure(found['accuracy'])}, macro F1 {figure(found['f1'])}, "
        f"kappa {figure(found['kappa'])} over {plural(found['count'], 'run')}"
    )
    if found["missing"]:
        scores += f", and {found['missing']:,} more with no label"
    guess = f" would score {right} {figure(found['majorityShare'])} and kappa 0."
    return [f"{scores}.\nAlways answering ", quoted(found["majority"]), guess]


def _changes(changes: JsonObject) -> Table:
    """Each metric in the baseline and now. `changes` is what `changes_report` gave."""
    rows, tones = [], {}
    for row, (name, change) in enumerate(list(changes.items())[:MAX_ROWS]):
        before, after, p = change["before"], change["after"], change["pValue"]
        is_known = before is not None and after is not None
        finding, tones[row, 6] = _finding(change)
        rows.append(
            [
                quoted(name, 100),
                figure(before),
                figure(after),
                _UNKNOWN
                if not is_known
                else "0"
                if after == before
                else figure(after - before, "+"),
                f"{change['count']:,}",
                "" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}",
                finding,
            ]
        )
    headers = ["Change in", "Baseline", "Now", "Change", "Paired", "p", ""]
    return Table("Since the baseline", headers, rows, range(1, 6), rest_note(len(changes)), tones)


def figure(value: float | None, sign: str = "") -> str:
    """A number with as many decimals as its size calls for."""
    if value is None:
        return _UNKNOWN
    size = abs(value)
    if size >= 1e12 or 0 < size < 0.001:
        return f"{value:{sign}.3g}"
    if 0.99995 <= size < 1 - 1e-12:
        return score_text(value, sign)
    return f"{value:{sign}z,.{1 if size >= 100 else 2 if size >= 10 else 4}f}"


def _finding(change: JsonObject) -> tuple[str, str]:
    if change["blocks"]:
        return "worse", "bad"
    if change["undecided"]:
        return "undecided", "warn"
    return ("warning", "warn") if change["reason"] else ("", "")


def _thresholds(record: JsonObject) -> Table:
    every = list(zip(record.get("thresholds", ()), record.get("thresholdDetails", ()), strict=True))
    shown = every
    if len(every) > MAX_ROWS:
        every.sort(key=lambda pair: (not pair[1]["blocking"], pair[0]["status"] == "passed"))
        shown = every[:MAX_ROWS]
    rows, tones = [], {}
    for row, (threshold, details) in enumerate(shown):
        value, status = threshold["value"], threshold["status"]
        bounds = [details[key] for key in ("atLeast", "atMost") if details.get(key) is not None]
        tones[row, 2] = "good" if status == "passed" else "warn"
        if status == "failed" and details["blocking"]:
            tones[row, 2] = "bad"
        elif status in ("failed", "undecided") and not details["blocking"]:
            status += " (warning)"
        text = _UNKNOWN if value is None else number(value, *bounds)
        rows.append([quoted(threshold["label"], 120), text, status])
    headers = ["Threshold", "Value", "Status"]
    return Table("Thresholds", headers, rows, range(1, 2), rest_note(len(every)), tones)


def _metrics(record: JsonObject) -> Table:
    metrics, missing = record.get("metrics", {}), record.get("missingValues", {})
    rows = [
        [
            quoted(name, 100),
            figure(each["mean"]),
            " to ".join(map(figure, each["interval"])) if each["interval"] else _UNKNOWN,
            f"{each['count']:,}"
            + (f" of {each['count'] + missing[name]:,}" if name in missing else ""),
        ]
        for name, each in list(metrics.items())[:MAX_ROWS]
    ]
    headers = ["Metric", "Mean", "95% interval", "Cases"]
    return Table("Metrics", headers, rows, range(1, 4), rest_note(len(metrics)))


def _classes(classes: JsonObject) -> Table:
    expected = [name for name, each in classes.items() if each["support"]]
    shown, notes = sorted(expected, key=_natural), []
    if len(expected) > _MAX_CLASSES:
        shown = heapq.nsmallest(
            _MAX_CLASSES, shown, key=lambda n: (classes[n]["recall"], -classes[n]["support"])
        )
        notes.append(f"These have the lowest recall of {len(expected):,} classes.")
    if strays := len(classes) - len(expected):
        notes.append(
            f"Macro averages also count {plural(strays, 'predicted label')} that no case "
            "expects, as 0."
        )
    rows = [
        [
            quoted(name),
            *(figure(classes[name][key]) for key in ("precision", "recall", "f1")),
            f"{classes[name]['support']:,}",
        ]
        for name in shown
    ]
    headers = ["Class", "Precision", "Recall", "F1", "Expected"]
    return Table("Classes", headers, rows, range(1, 5), "\n".join(notes))


def _strays(confusion: _Confusion) -> list[str]:
    """The predicted labels that no case expects, the commonest first."""
    counts: Counter[str] = Counter()
    for row in confusion.values():
        counts.update({label: count for label, count in row.items() if label not in confusion})
    return sorted(counts, key=lambda label: (-counts[label], label))


def _matrix(confusion: _Confusion, strays: list[str]) -> Table:
    classes = sorted(confusion, key=_natural)
    is_numbered = sum(len(quoted(name)) + 2 for name in classes) > _MAX_HEADER
    named = strays if len(strays) <= _MAX_STRAYS else []
    columns = [*classes, *named]
    headers: list[str] = ["Expected \\ predicted"]
    for place, name in enumerate(columns, 1):
        headers.append(str(place) if is_numbered and place <= len(classes) else quoted(name, 24))
    rows, tones, labels = [], {}, {}
    for row, name in enumerate(classes):
        counts = [confusion[name].get(column, 0) for column in columns]
        if strays and not named:
            counts.append(sum(confusion[name].values()) - sum(counts))
        for column, count in enumerate(counts):
            if count:
                tones[row, column + 1] = "good" if column == row else "bad"
                labels[row, column + 1] = name, columns[column] if column < len(columns) else None
        title = Quoted(f"{row + 1:2} {quoted(name)}") if is_numbered else quoted(name)
        rows.append([title, *(f"{count:,}" if count else "." for count in counts)])
    notes = ["Columns are numbered as the rows are."] if is_numbered else []
    if strays and not named:
        headers.append("others")
        notes.append(f"The last column adds up {len(strays):,} labels that no case expects.")
    numeric = range(1, len(headers))
    return Table("Confusion matrix", headers, rows, numeric, "\n".join(notes), tones, labels)


def _mistakes(confusion: _Confusion) -> Table:
    mistakes = [
        (-count, expected, predicted)
        for expected, row in confusion.items()
        for predicted, count in row.items()
        if predicted != expected
    ]
    commonest = heapq.nsmallest(_MAX_MISTAKES, mistakes)
    return Table(
        "Commonest mistakes",
        ["Expected", "Mistaken for", "Runs"],
        [[quoted(name), quoted(given, 60), f"{-count:,}"] for count, name, given in commonest],
        range(2, 3),
        rest_note(len(mistakes), _MAX_MISTAKES),
        labels={(row, 2): (name, given) for row, (_, name, given) in enumerate(commonest)},
    )


def _natural(name: str) -> list[str | tuple[int, str]]:
    """A sort key that puts `group-2` before `group-10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(part), part) if place % 2 else part for place, part in enumerate(parts)]


def quoted(text: str, limit: int = _MAX_LABEL) -> Quoted:
    return Quoted(shorten(one_line(shorten(text, limit)), limit) if text else '""')


def rest_note(count: int, shown: int = MAX_ROWS) -> str:
    return f"… and {count - shown:,} more." if count > shown else ""
