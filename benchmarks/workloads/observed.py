"""CASES calls by the app in sdk_app.py. A case passes only if its call's cost was observed."""

import os

from sdk_app import reply

from evalgate import Case, contains, cost, define_eval

suite = define_eval(
    target=reply,
    graders=[contains("answer"), cost(0.01)],
    cases=[
        Case(f"case-{n}", variables={"message": f"q{n}"}) for n in range(int(os.environ["CASES"]))
    ],
)
