"""Results as the runner would hand them to the gate."""

from hypothesis import strategies as st

from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, Outcome, Problem, Results, RunResult, SuiteResult


def outcome(passed, severity="gate", *, crashed=False, reasoning="it is not in the output"):
    return Outcome(0, "contains", 'contains("refund")', severity, passed, reasoning, crashed)


ATTEMPTS = {
    "P": lambda: [RunResult([outcome(True)], "refund sent", duration_ms=1.23456)],
    "W": lambda: [RunResult([outcome(True), outcome(False, "soft")], "refund sent")],
    "F": lambda: [RunResult([outcome(False)], "no")],
    "E": lambda: [RunResult(error="KeyError: 'id'", traceback="bot.py:3 in triage")],
    "U": lambda: [RunResult(undecided="the index is down")],
    "N": list,
}


def suite(letters, min_score=1.0, name="flow:bot"):
    """One case a letter: Passed, Warned, Failed, Errored, Undecided, Never started."""
    cases = [
        CaseResult(f"case {index}", "f" * 64, line=index + 1, attempts=ATTEMPTS[letter]())
        for index, letter in enumerate(letters)
    ]
    return SuiteResult(name, "flow", cases, file="evals/bot_eval.py", min_score=min_score)


def saying(text):
    """A failed, an errored and an undecided case, and a problem, with `text` in every field."""
    miss = Outcome(0, "code", text, "gate", False, text)
    warning = Outcome(1, "code", text, "soft", False, text)
    attempts = [
        RunResult([miss, warning], text, printed=text, model=text),
        RunResult(error=text, traceback=text),
        RunResult(undecided=text),
    ]
    cases = [CaseResult(text, "f", (text,), text, 1, [attempt]) for attempt in attempts]
    return Results([SuiteResult(text, "flow", cases, text, warnings=[text])], [Problem(text, text)])


any_suite = st.builds(suite, st.text("PWFEUN", min_size=1, max_size=8), st.floats(0, 1))
any_results = st.builds(
    Results,
    st.lists(any_suite, max_size=3),
    st.sampled_from([[], [], [Problem("bad")], [Problem("down", None, ExitCode.UNDECIDED)]]),
    st.sampled_from([None, None, None, ExitCode.INTERRUPTED]),
)
