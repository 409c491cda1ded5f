import csv
import io
import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalgate.schema.errors import DefinitionError

quick = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
cells = st.text("ab1 ,;|\t\n\"'é\u2028\\{}[]:#", max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | cells,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(cells, inner, max_size=3),
    max_leaves=6,
)
WRITERS = {
    "json": lambda rows: json.dumps(rows, indent=1, ensure_ascii=False),
    "jsonl": lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    "yaml": yaml.safe_dump,
}
PIECES = [*"[]{}\",:;\n\t -&*!?|#'\\a1\0", "<<: ", "- ", "cases", "name", "NaN", "---\n", "sep="]


@quick
@given(
    rows=st.lists(st.tuples(cells, cells).filter(lambda row: "".join(row).strip()), min_size=1),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_written_table_is_read_back(load, rows, delimiter, quoting):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows([("q", "r"), *rows])
    assert [tuple(case.variables.values()) for case in load("csv", saved.getvalue())] == rows


@pytest.mark.parametrize("suffix", WRITERS)
@quick
@given(rows=st.lists(st.fixed_dictionaries({"q": values}), min_size=1, max_size=4))
def test_written_values_are_read_back(load, suffix, rows):
    cases = load(suffix, WRITERS[suffix](rows))
    assert [case.variables for case in cases] == rows
    assert len({case.name for case in cases}) == len(rows)


@pytest.mark.parametrize("suffix", ["csv", *WRITERS])
@quick
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=20))
def test_any_text_gives_cases_or_a_message_with_the_file(load, suffix, pieces):
    try:
        places = [case.source.file for case in load(suffix, "".join(pieces))]
    except DefinitionError as error:
        places = [str(error)]
    assert places
    assert all(f"cases.{suffix}" in place for place in places)
