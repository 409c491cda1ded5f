"""CASES calls by the built-in agent."""

import os

from evalgate import Case, contains, define_agent, define_eval

suite = define_eval(
    target=define_agent(name="brief", model="openai:gpt-5.4-mini", system_prompt="Be brief."),
    graders=[contains("answer")],
    cases=[
        Case(f"case-{n}", variables={"message": f"q{n}"}) for n in range(int(os.environ["CASES"]))
    ],
)
