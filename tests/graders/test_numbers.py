"""`numeric` reads a number whole or not at all."""

import random
from decimal import Decimal

import pytest

from evalgate import Expected, numeric
from evalgate.graders.numerals import UnclearNumber, last_number
from evalgate.schema.errors import DefinitionError
from evalgate.schema.run import Run

READ = {
    7250: [
        *(r"\boxed{\$7{,}250}", r"\boxed{7\,250}", r"\boxed{7,\!250}", r"7\, 250", "7~250"),
        *("Total: 7\u202f250", "7\u2009250", "7\u00a0250", "7'250", "7’250", "7_250", "7,250."),
        *("7.25e3", "7.25E+03", r"7.25 \times 10^{3}", "7.25 × 10³", "7.25 x 10^3", "7.25k"),
        *("USD7,250", "Rs.7250", "US$7,250", "7,250€", "$7.25K", "7.25 thousand", "72\u200b50"),
        *(r'{"a": "7\u202f250"}', r'{"a": "Total\n7250"}', r'"\\boxed{7\\,250}"', "٧٬٢٥٠"),
    ],
    0.75: ["The chance is 3/4.", "3 / 4", "¾", "3⁄4", r"\dfrac{3}{4}", r"\frac34", "just .75"],
    0.5: [r"\boxed{\frac{1}{2}}", "2^-1", "2⁻¹", r"\frac{-1}{-2}", r"$\frac{1}{2}$ cup", "5e-1"],
    -0.5: [r"-\frac{1}{2}", r"\frac{-1}{2}", "−1/2", "-½", "−0.5", "-$.50", "$-0.50", "–0.5"],
    2.5: ["2 1/2 cups", "2½", r"2\frac{1}{2}", "2 and 1/2", "2.50%", r"2.5\%", "２．５"],
    1 / 3: ["1/3", "⅓", r"\frac{2}{6}"],
    12: [
        *("The area is 12 m^2.", "12 m²", "12m2", "12cm^2", r"12\,\text{m}^{2}", "12 m/s^2"),
        *("It emits 12 kg of CO2.", "12 kg of CO₂", r"12 \mathrm{CO}_2", "12 H_{2}O", "12 s⁻¹"),
        *("$12 for order RF-1002", "12 for RF\u20111002", "12, says GPT-4.1", "12 in v1.2.3"),
        *("12 for order_7", "12 in 3D", "12 on 1002-A", "12\nSee https://example.com/a/3?b=4"),
        *("12 for 550e8400-e29b-41d4-a716-446655440000", "**12**", "_12_", "x=12", "答案是12"),
        *(r"12^\circ", "12th", "$12/day", "a 12-day trip", "12kg", r"\approx12", "- 12"),
        *("12ft2", "12 on 56-ab-34", "12 M", "$12 t-shirts"),
        *("1,2,12", "3, 12", "wait...12", r"\frac{x}{2} = 12", "#### 12"),
        *("12 days [1].", "12[1][2]", "12.[3]", "12 [1, 2]", "12[^1]", "12【4:0†source】"),
        *("12 days.¹", "12 [[1]](https://example.com)", "12\nSources: [1], [2]"),
        *("12 [1]\n\n[1] Returns policy, 2024", "[12]", "Of 3, it is [12]", '{"a": [12]}'),
        *("[1] 12", "It rose from 10 to 12", "Day 3 - 12", "Round 11.6 to 12", "10 and 12"),
    ],
    -5: ["答案是-5", "It is minus 5.", "negative 5", "(−5)", r"\boxed{- 5}"],
    250: ["In 2020 250 came", "In 2 hours 250 came", "7, 250", "7\n250"],
    1024: ["2^10", "2^{10}", "2**10", "2¹⁰"],
    1_500_000: ["1.5 million", "$1.5M", "₹15,00,000", "15 lakh", "1 500 000", "150万", "$1.5 M"],
}
UNCLEAR = {
    "decimal comma": ["3,5 Liter", "1.234,56 €", "0,125", "1,2345", "3{,}5", "1\u202f234,5"],
    "separate thousands": ["1.234.567"],
    "one number or several": ["7 250", r"7,\,250"],
    "date": ["2024-03-15", "3/4/2024", "15.03.2024", "2024-03-15T10:30:00"],
    "time": ["3:45", "10:30:15"],
    "range": [
        *("10-15 days", "10–15", "$10-$15", "10 – 15", "10%-15%", "10 to 15 days", "10—15"),
        *("between 10 and 15", "$10k to $15k", "1.5-2 million", "-5 to 5", "10kg-15kg", "10~15"),
        *("from $10-$15", "10-15 days [1]", "10°C to 15°C", "10°C-15°C"),
    ],
    "two units": ["12 h 30", "It takes 2 hours 30 minutes.", "5 ft 11 in tall"],
    "version": ["3.11.4"],
    "unit or a scale": ["5M", "300K"],
    "one number": [
        *("1/0", "1,000,00", "1h30", "0x1F", "5'10", "5 ± 2", "2024-03", "1e9999"),
        *("2 million 500", "2^3^2", "1-1/2", "2 3/2", "3,5/7", "2^0.5"),
    ],
    "expression": [
        *(r"\sqrt{2}", "√2", r"2\pi", r"\frac{\sqrt{3}}{2}", r"\frac{x}{y+2}", "x/2", "3y^2"),
        *(
            r"\frac{3}{x}",
            "(1+2)/3",
            "1/(2+3)",
            "2^x",
            "x^2",
            "(3+4)^2",
            r"0.\overline{3}",
            "e^{x+1}",
        ),
    ],
}


def grade(grader, reply, **expected):
    return grader.grade(Run(output=reply, text=reply, expectation=Expected(**expected)))


@pytest.mark.parametrize(("number", "text"), [(n, t) for n in READ for t in READ[n]])
def test_a_number_is_read_whole_on_both_sides(number, text):
    assert grade(numeric(number), text) == (True, "")
    assert grade(numeric(), str(number), text=text) == (True, "")
    assert not grade(numeric(number + 1), text).passed


@pytest.mark.parametrize(("why", "text"), [(w, t) for w in UNCLEAR for t in UNCLEAR[w]])
def test_an_unclear_number_is_named_and_no_earlier_one_stands_in(why, text):
    finding = grade(numeric(99), f"First 99, and then {text}.")
    assert not finding.passed
    assert why in finding.reasoning.partition("cannot be compared")[2]
    with pytest.raises(DefinitionError, match=why):
        numeric().check_case(Expected(text=text))


def test_an_id_is_no_number():
    assert "inside a word or an id" in grade(numeric(1002), "Order RF-1002").reasoning


def test_a_citation_mark_is_no_number():
    assert "has no number" in grade(numeric(1), "The policy does not say [1].").reasoning


def test_any_of_several_answers_will_do():
    answers = ["1/2", 50, "half"]
    assert grade(numeric(), "0.5", any_of=answers).passed
    assert grade(numeric(), "50%", any_of=answers).passed
    assert "expected 0.5 or 50, but" in grade(numeric(), "2", any_of=answers).reasoning


def written(rng):
    """Returns a number's text, its value, and whether a reader may refuse it."""
    whole, cents = rng.randrange(1000, 10 ** rng.randint(4, 12)), rng.randrange(100)
    small, below = rng.randint(1, 999), rng.choice([2, 4, 5, 8, 16, 25])
    above, power = rng.randrange(1, below), rng.randint(-9, 9)
    part, grouped = Decimal(above) / below, f"{whole:,}"
    separator = rng.choice([",", "{,}", r"\,", r",\!", "\u202f", "\u2009", "\u00a0", "'", "_", ""])
    slash = rng.choice(["%d/%d", r"\frac{%d}{%d}", r"\tfrac{%d}{%d}", "%d⁄%d"]) % (above, below)
    exponent = rng.choice(["e%d", r" \times 10^{%d}", "×10^%d", r"\cdot10^{%d}"]) % power
    amount = Decimal(f"{whole}.{cents:02}")
    return rng.choice(
        [
            (grouped.replace(",", separator), whole, False),
            (f"{grouped.replace(',', separator)}.{cents:02}", amount, False),
            (slash, part, False),
            (f"{small} {slash}", small + part, False),
            (f"{small}.{cents}{exponent}", Decimal(f"{small}.{cents}e{power}"), False),
            (f"{small} million", small * 10**6, False),
            (grouped.replace(",", " "), whole, True),
            (f"{grouped.replace(',', rng.choice('. '))},{cents:02}", amount, True),
            (f"{small},{cents}", Decimal(f"{small}.{cents}"), True),
        ]
    )


def test_no_part_of_a_number_is_ever_returned():
    rng = random.Random(0)
    frames = ["@", r"\boxed{@}", "**@**", "$@$", "(@)", "@ m^2", "@ kg of CO2", "@%", "@ on RF-7"]
    for _ in range(3000):
        text, value, may_refuse = written(rng)
        sign = rng.choice(["", "", "-", "−"])
        before = rng.choice(["", "Of 17 tries, it is ", "3 + 4 = ", "1.\n"])
        reply = (
            before + rng.choice(frames).replace("@", sign + text) + rng.choice(["", ".", ", so"])
        )
        try:
            assert last_number(reply) == (-value if sign else value), reply
        except UnclearNumber:
            assert may_refuse, reply


def test_any_text_is_read_or_refused():
    rng = random.Random(0)
    pieces = [*"0019.,/^-−e {}()½²\u2009٣k$:", "000", r"\frac", r"\u", " million", "×10^"]
    for _ in range(5000):
        assert grade(numeric(0.123), "".join(rng.choices(pieces, k=rng.randint(1, 9)))).reasoning
