import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalgate import Expected
from evalgate.audit.mutations import donors
from evalgate.schema.run import Run

ANSWERS = st.tuples(st.sampled_from(["", *"abcd"]), st.sampled_from([None, *"wxyz"]))


@pytest.mark.slow
@given(st.lists(ANSWERS, max_size=12))
def test_a_donor_is_found_whenever_there_is_one(answers):
    runs = [Run(text=text, expectation=e and Expected(text=e)) for text, e in answers]
    for run, donor in zip(runs, donors(runs), strict=True):
        suitable = [
            other
            for other in runs
            if other.text not in ("", run.text)
            and (run.expected is None or other.expected != run.expected)
        ]
        assert donor in (suitable or [None])
