"""A classifier, gated on its scores over all cases and on its recall of the rarest class.

The tickets in tickets.csv are made up, and model-labelled.
"""

from ticket_router import route

from evalgate import accuracy, define_eval, f1, label, load_cases, precision, recall

suite = define_eval(
    name="routing",
    target=route,
    graders=[label()],
    cases=load_cases("tickets.csv"),
    thresholds=[
        accuracy().at_least(0.8),
        f1().at_least(0.8),
        recall("fraud").at_least(1),
        precision("fraud").at_least(0.75).soft(),
    ],
)
