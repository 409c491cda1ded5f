"""Reads the last number in a text, whole or not at all, in linear time.

LaTeX and typography are rewritten as plain text first. Digits that touch, or that a separator
joins, are then one numeral, which is either one value or refused. Digits in a word or a
citation mark are passed over.
"""

import decimal
import re
import unicodedata
from collections import deque
from decimal import Decimal
from fractions import Fraction

from evalgate.schema.text import quote

EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)

_THIN = "\u2009"
_CHARACTERS = str.maketrans(
    dict.fromkeys("\u00a0\u2007\u2008\u200a\u202f", _THIN)
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
    | dict(zip("‐‑﹣－‒–⁄∕／．٫٬’", "----−−///..,'", strict=True))
)
_COMMANDS = {
    **dict.fromkeys([",", ";", ":", "thinspace"], _THIN),
    **dict.fromkeys(["!", "left", "right"], ""),
    "times": "×",
    "cdot": "×",
    "div": "/",
    "pm": "±",
    "pi": "π",
    "sqrt": "√",
    "circ": "°",
    "$": "$",
    "%": "%",
    " ": " ",
    "dfrac": r"\frac",
    "tfrac": r"\frac",
    "cfrac": r"\frac",
}
_ARGUMENT = r" ?(\{ ?[-−]?[\d.,\u2009]++ ?\}|\d)"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # The escapes of a string inside JSON.
        (r"\\u([0-9a-fA-F]{4})", lambda m: chr(int(m[1], 16)).translate(_CHARACTERS)),
        (r"\\\\(?=[A-Za-z,;!$%])", lambda m: "\\"),
        (r"\\[nrt](?![a-z])", lambda m: "; "),
        (r"\{([,.])\} ?|(,)\\! ?", lambda m: m[1] or m[2]),
        (r"\\([A-Za-z]++|[,;:!$% ])", lambda m: _COMMANDS.get(m[1], m[0])),
        (r"\\(?:text|math)[a-z]{0,6}\{([^{}]*+)\}", lambda m: m[1]),
        (r" ?\u2009[ \u2009]*+|(?<=\d)~(?=\d{3})", lambda m: _THIN),
        (r"\^\{?(?:°|st|nd|rd|th)\}?", lambda m: "°"),
        (rf"\\frac{_ARGUMENT}{_ARGUMENT}", lambda m: _slashed(m, m[1], m[2])),
        (r"[¼-¾⅐-⅞]", lambda m: _slashed(m, *_compatible(m[0]).split("⁄"))),
        (r"[⁺⁻]?[⁰¹²³⁴-⁹]++", lambda m: f"^{_compatible(m[0])}"),
        (r"(?<=\d)\*\*(?=-?\d)| \^ ?", lambda m: "^"),
        (r"\^[{(]([-−+]?\d++)[})]", lambda m: f"^{m[1]}"),
        (r"([={(] ?[-−]) (?=\$?\d)", lambda m: m[1]),
        (r"\+/-", lambda m: "±"),
        (r"(?i)\bnegative (?=\$?\d)", lambda m: "-"),
        (r"(?i)(^|\b(?:is|was|equals) |[:=] )minus (?=\$?\d)", lambda m: f"{m[1]}-"),
    )
]

# Powers of ten. The short ones count only after a currency: 5m is metres, and $5m is millions.
_SCALES = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9}
_SCALES |= {"trillion": 12, "千": 3, "万": 4, "亿": 8, "億": 8}
_SHORT_SCALES = {"k": 3, "m": 6, "mm": 6, "mn": 6, "b": 9, "bn": 9, "t": 12}
_SCALE = "|".join(_SCALES)
# Of scripts that put spaces between words. In others, a number touches its neighbours.
_LETTER = "[A-Za-zÀ-ÖØ-öø-ɏΑ-ορ-ӿ]"
_CURRENCY = r"(?:[$€£¥₹₩₽]|(?:USD|EUR|GBP|INR|JPY|CNY|CHF|CAD|AUD|RM|Rp|Rs\.?)(?=\d))"
_GAP = r"[ \u2009]?"
# "2 hours 30 minutes" and "5 ft 11" are one quantity, and neither part is its number.
_LARGER_UNIT = "(?:h|hrs?|hours?|min|minutes?|ft|foot|feet|lbs?)"
_SMALLER_UNIT = "(?:m|mins?|minutes?|s|secs?|seconds?|in|inch|inches|oz)"
_TOKEN = re.compile(
    rf"""
      https?://[^\s"]++
    | (?<!\w) [0-9a-fA-F]{{8}} (?:-[0-9a-fA-F]{{4}}){{3}} -[0-9a-fA-F]{{12}}
    | (?<![\w.]) (?: [23]D | 2FA | \d++- (?: [A-Z][A-Z\d]*+ | (?!to|by|in|or)[a-z]++-\d++ ) ) \b
    | \\[A-Za-z]++
    | # After a word, a number or a bracket, a dash is a hyphen or a subtraction.
      (?P<minus> (?<![\dA-Za-z)\]%-]) [-−] )?
      (?P<currency> {_CURRENCY} (?P<inner_minus> [-−] )? )?
      (?P<numeral>
        (?: (?<![\dA-Za-z.]) \. )? \d++
        (?: (?: [-−.,'_:·] | [eE^][-−+]? | {_GAP}[/±]{_GAP}[-−]?\.? | {_GAP}[×x*·]{_GAP}(?=10\^)
              | (?<!\d{{4}}) (?: ,?\u2009 | [ ，] ) (?=\d{{3}}(?!\d))
              | (?: [ \u2009] | \ and\  ) (?=\d++/\d)
              | {_GAP} (?:{_SCALE}) {_GAP}
              | °?[A-Za-z]{{1,3}}[-−]
              | \ ?{_LARGER_UNIT}\ (?=\d\d?(?:\ ?{_SMALLER_UNIT}\b|\.?\ *$))
              | (?! (?:[cdkm]?m|ft|in|yd|mi)[23]\b ) [A-Za-z]{{1,3}}
            ) \d++
        )*+
      )
      (?P<scale> (?: {_GAP} (?i:{_SCALE}) s? (?![A-Za-z]) )++ )?
    | # A word, with the digits, subscripts and powers that belong to it.
      {_LETTER}++
      (?: {_LETTER}++ | [-_]?\d++ (?:[-.,:/]\d++)*+ | _\{{\w++\}}
        | (?<!(?<![A-Za-z])[xyzen]) \)?\^[-−]?\d++  # A unit's power, and not a variable's.
      )*+
    """,
    re.VERBOSE,
)

_UNSIGNED = r"""(?:
    (?: (?!0)\d{1,3} (?: (?:,\d{3})++ | (?:\u2009\d{3})++ | (?:'\d{3})++ | (?:_\d{3})++
                       | (?=(?:\ \d{3})*?\ 0) (?:\ \d{3})++ )
      | (?!0)\d{1,2} (?:,\d\d(?!\d))++ ,\d{3}
      | \d++
    ) (?: \. (?: \d{3} (?:\u2009\d{3})++ | \d++ ) )?
  | \.\d++
)"""
_DECIMAL = re.compile(
    rf"({_UNSIGNED}) (?: (?: [eE] | {_GAP}[×x*·]{_GAP}10\^ ) ([-+]?\d{{1,3}}) )?", re.VERBOSE
)
_FRACTION = re.compile(
    rf"""(?: (\d{{1,3}}) (?:[ \u2009]|\ and\ ) (?=\d++/) )??
    ({_UNSIGNED}) {_GAP}/{_GAP} (-?{_UNSIGNED})""",
    re.VERBOSE,
)
_POWER = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\^([-+]?\d{1,3})")
_RANGE = re.compile(rf"({_UNSIGNED}) - (?!0\d) ({_UNSIGNED})", re.VERBOSE)
# What stands between the ends of a range, once the first one's currency and scale are read.
_RANGE_JOINT = re.compile(
    rf"{_GAP}(?:%|°[CF]?|[€£]|[A-Za-z]{{1,7}}?)??{_GAP}(?P<joint>[-−—~〜～]|\bto\b|\band\b){_GAP}"
)
_BETWEEN = re.compile(r"(?i)\bbetween \Z")
# After these, the second number is a result or a value: "rose from 10 to 15", "Day 3 - 15".
_NO_RANGE = re.compile(
    r"(?i)\b(?:from|(?:round|add|rais|increas|convert)(?:e?[sd]?|ing)"
    r"|step|day|week|month|year|option|question|item|part) \Z"
)
_IS_RANGE = "is a range, not one number"
_LIST = re.compile(r"\d++(?:,(?!0\d)\d\d?){2,}+")
_LONGEST_FRACTION = 200

_OPERATOR_BEFORE = re.compile(rf"(?:[/^√±]{_GAP}|[)}}]_\{{?|{_LETTER}−)\Z")
_OPERATOR_AFTER = re.compile(
    rf"{_GAP}(?:[π√^]|/{_GAP}(?:[(π√\\]|[xyzn]\b)|\\frac)|\.?\d*+\\(?:overline|bar|dot)\b|\)\^"
)
_BRACKET = re.compile(
    r"(?P<operand>(?:\\(?:frac|binom|overline|bar|dot)|[√^]|√\[\d\]) ?\{|[√^/] ?\()"
    r"|(?P<next>\} ?\{)|(?P<end>[})])|[{(]"
)
_SUFFIX = re.compile(rf"{_GAP}([A-Za-z]*+)")
_DIGIT = re.compile(r"[\d¼-¾⅐-⅞]")
_MARK = r"\[\[?\^?\d{1,3}(?: ?[-–,] ?\d{1,3}){0,9}\]\]?"
_CITATION = re.compile(
    rf"{_MARK}(?:,? ?{_MARK})*+|【\d[\d:]*+(?:†[^【】]*+)?】|(?<=[.,!?])[⁰¹²³⁴-⁹]++"
)
# Brackets in these places hold a value: "[42]", "x = [42]", "the answer is [42]".
_VALUE_BEFORE = re.compile(
    r"(?i)(?:\A|[=\[{(\\]|\\sqrt|√|(?<!source)(?<!sources)(?<!reference)(?<!references):"
    r"|\b(?:is|are|was|were|be|has|have|equals))[ *_`$]*+\Z"
)
_FOOTNOTE = re.compile(r"[-* ]*+(\[\^?\d{1,3}\]):? ")
_KINDS = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"[\d.\u2009 ]++,\d++", "is ambiguous: its comma may be a decimal comma or a separator"),
        (r"\d{1,3}(?:\.\d{3}){2,}+", "is ambiguous: its points may separate thousands"),
        (r"\d++(?:,?[ ，\u2009]\d[\d.]*+)++", "is ambiguous: it may be one number or several"),
        (r"\d{1,4}([-/])\d\d?\1\d{1,4}(?:T.*)?", "is a date or a code, not a number"),
        (r"[\d.,]++°?[A-Za-z]++-[\d.,]++", _IS_RANGE),
        (rf"\d++(?: ?{_LARGER_UNIT} \d++)++", "is in two units, not one number"),
        (r"\d++(?::\d++)++", "is a time or a ratio, not a number"),
        (r"\d++(?:\.\d++){2,}+", "is a version or a date, not a number"),
    )
]


class UnclearNumber(Exception):
    """A text's last numeral is not one value. The message quotes it and says why."""

    def __init__(self, written: str, why: str) -> None:
        super().__init__(f"{quote(written.replace(_THIN, ' '), 60)} {why}")


def last_number(text: str) -> Decimal | None:
    """Return the last number in a text, or None if it has none. Raises UnclearNumber."""
    for line in reversed(_uncited(text)):
        if _DIGIT.search(line):
            numerals = (token for token in _TOKEN.finditer(_plain(line)) if token["numeral"])
            if last := deque(numerals, maxlen=2):
                if len(last) == 2:
                    _refuse_range(*last)
                return _read(last[-1])
    return None


def _uncited(text: str) -> list[str]:
    """Split a text into lines, without its citation marks and the footnotes they point to."""
    cited: set[str] = set()

    def drop(mark: re.Match[str]) -> str:
        before = mark.string[max(mark.start() - 20, 0) : mark.start()]
        if "†" not in mark[0] and "^" not in mark[0] and _VALUE_BEFORE.search(before):
            return mark[0]
        cited.update(re.findall(r"\d++", mark[0]))
        return "; "

    lines = []
    for line in text.split("\n"):
        note = _FOOTNOTE.match(line)
        if not (note and note[1].strip("[^]") in cited):
            lines.append(_CITATION.sub(drop, line))
    return lines


def _refuse_range(low: re.Match[str], high: re.Match[str]) -> None:
    """Raise UnclearNumber if two numerals are the ends of a range, as in "$10 to $15"."""
    line, start = low.string, low.start()
    between = _RANGE_JOINT.fullmatch(line, low.end(), high.start())
    if not between:
        return
    before = line[max(start - 16, 0) : start]
    if between["joint"] == "and":
        is_range = bool(_BETWEEN.search(before))
    else:
        is_range = between[0] in ("-", "−") or not _NO_RANGE.search(before)
    try:
        is_range = is_range and _read(low) < _read(high)
    except UnclearNumber:
        return
    if is_range:
        raise UnclearNumber(line[start : high.end()], _IS_RANGE)


def _plain(line: str) -> str:
    line = line.translate(_CHARACTERS)
    for pattern, replacement in _REWRITES:
        line = pattern.sub(replacement, line)
    return line


def _compatible(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _slashed(written: re.Match[str], above: str, below: str) -> str:
    """Write a fraction with a slash, apart from the whole number or the word before it."""
    before = written.string[written.start() - 1 : written.start()]
    above, below = above.strip("{ }"), below.strip("{ }")
    if above.startswith(("-", "−")):
        above, below = above[1:], f"-{below}".replace("−", "-").removeprefix("--")
    return f"{' ' if before.isalnum() else ''}{above}/{below}"


def _read(token: re.Match[str]) -> Decimal:
    line, numeral = token.string, token["numeral"].replace("−", "-")
    start, end = token.span()
    is_negative = bool(token["minus"] or token["inner_minus"])
    if (
        _OPERATOR_BEFORE.search(line, max(start - 4, 0), start)
        or _OPERATOR_AFTER.match(line, end)
        or _is_operand(line, start)
    ):
        around = line[max(start - 12, 0) : end + 8].strip()
        raise UnclearNumber(around, "is an expression, which is not worked out")
    if _LIST.fullmatch(numeral):
        return Decimal(numeral.rpartition(",")[2])
    ends = _RANGE.fullmatch(numeral)
    if ends and _decimal(ends[1]) < _decimal(ends[2]):
        raise UnclearNumber(token[0], _IS_RANGE)
    if (value := _value(numeral)) is None:
        kinds = (kind for pattern, kind in _KINDS if pattern.fullmatch(numeral))
        raise UnclearNumber(token["numeral"], next(kinds, "cannot be read as one number"))
    if places := _scale(token):
        value = Decimal(format(EXACT.scaleb(value, places), "f"))
    return EXACT.minus(value) if is_negative else value


def _is_operand(line: str, position: int) -> bool:
    """Whether the position is inside the brackets of a fraction, a root or a power."""
    opened: list[bool] = []
    for bracket in _BRACKET.finditer(line, 0, position):
        if bracket["end"]:
            del opened[-1:]
        elif not bracket["next"]:
            opened.append(bool(bracket["operand"]))
    return any(opened)


def _value(numeral: str) -> Decimal | None:
    if plain := _DECIMAL.fullmatch(numeral):
        return EXACT.scaleb(_decimal(plain[1]), int(plain[2] or 0))
    if len(numeral) > _LONGEST_FRACTION:
        return None
    if (power := _POWER.fullmatch(numeral)) and Decimal(power[1]):
        return _as_decimal(Fraction(Decimal(power[1])) ** int(power[2]))
    if (parts := _FRACTION.fullmatch(numeral)) and _decimal(parts[3]):
        part = Fraction(_decimal(parts[2])) / Fraction(_decimal(parts[3]))
        if parts[1] is None or 0 < part < 1:
            return _as_decimal(int(parts[1] or 0) + part)
    return None


def _decimal(written: str) -> Decimal:
    return Decimal(re.sub(r"[,'_ \u2009]", "", written))


def _as_decimal(value: Fraction) -> Decimal:
    """Divide exactly, or else as Python does, so that `1/3` in a text equals `1 / 3` in code."""
    context = decimal.Context(prec=10_000)
    quotient = context.divide(value.numerator, value.denominator)
    if context.flags[decimal.Inexact] and abs(quotient.adjusted()) < 300:
        return Decimal(repr(float(value)))
    return quotient


def _scale(token: re.Match[str]) -> int:
    """Count the zeros that "million" or the like adds."""
    if token["scale"]:
        return sum(_SCALES[word] for word in re.findall(_SCALE, token["scale"].lower()))
    after = token.string[token.end() : token.end() + 4]
    suffix = _SUFFIX.findall(after)[0]
    if (
        not after.startswith(suffix)
        and suffix != "bn"
        and not (token["currency"] and suffix == "M")
    ):
        return 0
    if token["currency"] or suffix in ("k", "bn"):
        return _SHORT_SCALES.get(suffix.lower(), 0)
    if suffix in ("K", "M", "B"):
        raise UnclearNumber(token[0] + suffix, f"is ambiguous: {suffix} may be a unit or a scale")
    return 0
