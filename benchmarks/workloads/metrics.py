"""CASES cases of three checks or, with METRICS, of three metrics and three thresholds.

The graders are built in or, with OWN, call a function.
"""

import os

import evalgate as eg

CASES, METRICS, OWN = (int(os.environ.get(name, 0)) for name in ("CASES", "METRICS", "OWN"))


def search(question: str) -> list[str]:
    return [f"doc-{question}", "doc-a", "doc-b"]


def found(run) -> int:
    return len(run.output)


def found_some(run) -> bool:
    return len(run.output) > 0


if METRICS and OWN:
    graders = [eg.metric(name, found) for name in "abc"]
elif METRICS:
    graders = [eg.recall_at_k(5, name="a"), eg.mrr(name="b"), eg.ndcg_at_k(5, name="c")]
elif OWN:
    graders = [eg.check(found_some, name=name) for name in "abc"]
else:
    graders = [eg.contains("doc-a"), eg.matches_expected(), eg.latency(60_000)]
figures = [eg.mean("a"), eg.mean("b"), eg.percentile("c", 5)] if METRICS else []

suite = eg.define_eval(
    target=search,
    graders=graders,
    thresholds=[figure.at_least(0.8) for figure in figures],
    cases=[
        eg.Case(f"case-{n}", variables={"question": f"q{n}"}, expected=search(f"q{n}"))
        for n in range(CASES)
    ],
)
