"""What is written to a case file reads back the same, beside what was there."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate import load_cases
from evalgate.definitions.casefiles import read_rows
from evalgate.definitions.casefiles.save import save_rows
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import canonical

TRAPS = ["no", "0123", "2024-01-02", "12:30", "1e3", "-0", "~", "null", "<<", "", "a\n\n", " a\nb"]
TEXT = st.sampled_from(TRAPS) | st.text() | st.text("a \n\r\t#:-'\"\x85\u2028\ufeff")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
NEW = {"name": "new", "input": {"variables": {"q": "two\nlines\n"}}}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".yaml"])
@settings(max_examples=80, derandomize=True, deadline=None)
@given(first=VALUES, second=VALUES)
def test_any_value_survives_adding_and_replacing(tmp_path_factory, suffix, first, second):
    def row(name, value):
        return {"name": name, "input": {"variables": {"v": value}}}

    file = tmp_path_factory.mktemp("saved") / f"cases{suffix}"
    save_rows(file, [], {}, [row("a", first), row("b", first)])
    save_rows(file, list(read_rows(file)), {0: row("a", second)}, [row("c", second)])
    loaded = [case.variables["v"] for case in load_cases(file)]
    assert canonical(loaded) == canonical([second, first, second])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "# note\n"),
        ("a.yaml", "[] # note"),
        ("a.yaml", "cases: # note\nowner: me\n"),
        ("a.yaml", "\ufeffcases:\r\n  - name: a\r\n  # note\r\n  - {name: b}\r\nowner: me\r\n"),
        ("a.yaml", "name: a\n---\n# note\nname: b\n"),
        ("a.yaml", "[{name: a}] # note\n"),
        ("a.json", '{"note": 1, "cases": [{"name": "a"}]}'),
        ("a.jsonl", '\n{"name": "a", "q": "note"}'),
    ],
)
def test_what_the_file_held_stays(tmp_path, name, text):
    file = tmp_path / name
    file.write_bytes(text.encode())
    present = list(read_rows(file, allow_empty=True))
    save_rows(file, present, {}, [NEW])
    assert [row for _, row in read_rows(file)] == [*(row for _, row in present), NEW]
    assert "note" in file.read_text()
    assert (b"\r\n" in file.read_bytes()) == ("\r\n" in text)


def test_a_change_that_would_break_another_row_is_refused(tmp_path):
    file, text = tmp_path / "a.yaml", "- name: a\n  q: &q hi\n- name: b\n  q: *q\n"
    file.write_text(text)
    with pytest.raises(DefinitionError, match="nothing was written"):
        save_rows(file, list(read_rows(file)), {0: NEW}, [])
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], text)


@pytest.mark.parametrize("key", ["toolMocks", "tool_mocks"])
def test_a_flat_row_may_list_its_mocks(tmp_path, key):
    mocks = [{"toolName": "look_up", "output": "found"}]
    file = tmp_path / "a.json"
    file.write_text(json.dumps([{"name": "a", "q": "hi", key: mocks}]))
    (case,) = load_cases(file)
    assert (case.variables, case.tool_mocks) == ({"q": "hi"}, mocks)


def test_json_lines_named_json_stay_json_lines(tmp_path):
    file = tmp_path / "cases.json"
    file.write_text('{"q": 1}\n{"q": 2}\n')
    save_rows(file, list(read_rows(file)), {}, [NEW])
    assert [row for _, row in read_rows(file)] == [{"q": 1}, {"q": 2}, NEW]
    assert file.read_text().startswith('{"q": 1}\n{"q": 2}\n')
