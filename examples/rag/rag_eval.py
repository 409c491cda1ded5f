"""Gates a retriever on its rankings, and the answers on what it retrieved."""

from help_desk import answer

from evalgate import check, define_eval, load_cases, mean, metric, mrr, ndcg_at_k, recall_at_k


def cites_a_passage(run):
    cited = any(run.text.endswith(f"[{each}]") for each in run.context_ids)
    return cited, f"the answer should cite one of {run.context_ids}"


def states_the_fact(run):
    return float(run.expected["text"] in run.text), f"the fact is {run.expected['text']!r}"


suite = define_eval(
    name="help-desk",
    target=answer,
    cases=load_cases("questions.jsonl"),
    graders=[
        recall_at_k(3),
        mrr(),
        ndcg_at_k(3),
        metric("fact_stated", states_the_fact),
        check(cites_a_passage),
    ],
    thresholds=[
        mean("recall@3").at_least(0.9),
        mean("mrr").at_least(0.85),
        mean("fact_stated").at_least(0.75),
    ],
)
