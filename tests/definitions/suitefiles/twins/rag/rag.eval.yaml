name: help-desk
target: {python: "help_desk:answer"}
cases: questions.jsonl
graders:
  - recall_at_k: 3
  - mrr
  - ndcg_at_k: 3
  - {metric: fact_stated, fn: "rag_eval:states_the_fact"}
  - check: "rag_eval:cites_a_passage"
thresholds:
  - {mean: recall@3, at_least: 0.9}
  - {mean: mrr, at_least: 0.85}
  - {mean: fact_stated, at_least: 0.75}
