name: questions
target: {python: "support_bot:support"}
graders:
  - check: "questions_eval:states_the_fact"
  - check: "questions_eval:comes_from_the_help_centre"
  - not_called_tool: escalate
cases: [questions.csv]
