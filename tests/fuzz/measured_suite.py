"""Suites whose reports hold metrics, labels, conversations, variants and known failures."""

from evalgate import (
    Case,
    Turn,
    called_tool,
    contains,
    define_calibration,
    define_eval,
    f1,
    label,
    mean,
    metric,
    percentile,
    recall,
    tool,
)


@tool
def look_up(message):
    return message


def reply(message, style="short"):
    return look_up(message) if style == "short" else look_up(message.upper())


routing = define_eval(
    name="routing",
    target=reply,
    graders=[label(), metric("length", lambda run: len(run.text))],
    cases=[
        Case(n, variables={"message": n[0]}, expected="a", tags=["t"]) for n in ("ab", "b", "c")
    ],
    thresholds=[
        mean("length", tag="t").at_most(5),
        percentile("length", 95).at_least(2).soft(),
        recall("a").at_least(0.3),
    ],
    variants={"short": {}, "long": {"variables": {"style": "long"}}},
)
talking = define_eval(
    name="talking",
    target=reply,
    repeats=2,
    cases=[
        Case("misses", turns=[Turn("hi", expect=[contains("ho")])], known_failure="late"),
        Case("passes", turns=["hi", "ho"], expect=[called_tool("look_up")]),
    ],
)
calibration = define_calibration(
    name="calibration",
    grader=contains("yes"),
    cases=[Case(word, variables={"output": word}, expected="pass") for word in ("yes", "no")],
    thresholds=[f1("pass").at_least(0.5)],
)
