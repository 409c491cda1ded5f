name: routing
target: {python: "ticket_router:route"}
graders: [label]
cases: tickets.csv
thresholds:
  - accuracy: {at_least: 0.8}
  - f1: {at_least: 0.8}
  - {recall: fraud, at_least: 1}
  - {precision: fraud, at_least: 0.75, soft: true}
