"""A suite of one case and three checks, named after its file."""

from evalgate import Case, contains, define_eval, latency, matches_expected


def answer(question: str) -> str:
    return f"answer {question}"


suite = define_eval(
    name=__name__,
    target=answer,
    graders=[contains("answer"), matches_expected(), latency(60_000)],
    cases=[Case("case", variables={"question": "q"}, expected="answer q")],
)
