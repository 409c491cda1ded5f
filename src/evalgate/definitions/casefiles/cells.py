"""Turns a workbook cell's value into the text that a spreadsheet saves for it in a CSV file."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal

# A workbook writes control characters in this form.
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_LITERAL = r'(?:"[^"]*"|\\.|[_*].|\[[^\]<>=]*\]|[^\w"\\*\[#?.,/@;])*'
_NUMBER_FORMAT = re.compile(
    rf"(?P<before>{_LITERAL})"
    r"(?:(?P<whole>[#0]+(?:,[#0]+)*)(?:\.(?P<fixed>0*)(?P<optional>#*))?|\?*)"
    rf"(?P<after>{_LITERAL})"
)
_PIECE = re.compile(r'"([^"]*)"|\\(.)|[_*].|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|(.)')
_UNFORMATTED = re.compile(r"(?:\[[^\]]*\])?general|@|[#0.]+e[+-]0+|", re.IGNORECASE)
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)


def cell_text(value: object, number_format: str) -> str | None:
    """Give a cell's text, or None for a number in a format that is not supported."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _moment(value, re.sub(r'"[^"]*"|\[\$[^\]]*\]', "", number_format.lower()))
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), str(value))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _number(value: float, number_format: str) -> str | None:
    # Spreadsheets show 15 digits, which hides the error in 0.1 + 0.2.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    sections = number_format.split(";")
    if _UNFORMATTED.fullmatch(sections[0]):
        return f"{number:f}"
    index = 1 if number < 0 else 2 if number == 0 else 0
    own_section = index < len(sections) and sections[index] != "@"
    parts = _NUMBER_FORMAT.fullmatch(sections[index if own_section else 0])
    if parts is None:
        return None
    before, after = (_PIECE.sub(r"\1\2\3\4", parts[side]) for side in ("before", "after"))
    if parts["whole"] is None:
        return (before + after).strip()
    if any(piece[4] == "%" for piece in _PIECE.finditer(parts["before"] + parts["after"])):
        number *= 100
    fixed, optional = len(parts["fixed"] or ""), len(parts["optional"] or "")
    number = _ROUNDING.quantize(number, Decimal(1).scaleb(-fixed - optional))
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    whole = f"{int(whole):,}" if "," in parts["whole"] else whole.zfill(parts["whole"].count("0"))
    fraction = fraction.rstrip("0").ljust(fixed, "0")
    sign = "-" if number < 0 and not own_section else ""
    return f"{sign}{before}{whole}{'.' if fraction else ''}{fraction}{after}".strip()


def _moment(value: datetime.date | datetime.time | datetime.timedelta, pattern: str) -> str:
    """Write a date or time in ISO order: how a spreadsheet shows one depends on the machine."""
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        text = f"{'-' if value.days < 0 else ''}{minutes // 60}:{minutes % 60:02}"
        return f"{text}:{seconds:02}" if "s" in pattern else text
    precision = "seconds" if "s" in pattern else "minutes"
    if isinstance(value, datetime.time):
        return value.isoformat(precision)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", precision) if "h" in pattern else value.date().isoformat()
    return value.isoformat()
