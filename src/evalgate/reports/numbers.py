"""Formats a score so that rounding never makes a near miss look whole."""

import math


def score_text(value: float, sign: str = "", digits: int = 4) -> str:
    """Round to significant digits, with as many more as keep 0.99996 from reading as 1."""
    if 1000 <= abs(value) < 1e15:
        return f"{value:{sign},.{max(digits - len(str(int(abs(value)))), 0)}f}"
    while _looks_whole(text := f"{value:{sign}z.{digits}g}", value) and abs(value) < 1000:
        digits += 1
    return text


def _looks_whole(text: str, value: float) -> bool:
    """Whether `text` is a whole number that `value` misses by more than floating-point error."""
    shown = float(text)
    return shown.is_integer() and not math.isclose(shown, value, rel_tol=1e-12)
