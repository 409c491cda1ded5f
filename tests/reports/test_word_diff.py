from hypothesis import given
from hypothesis import strategies as st

from evalgate.reports.pages.rendering import word_diff

texts = st.text("ab1 \n.é中", max_size=120)


@given(texts, texts, texts, texts)
def test_the_pieces_spell_both_texts(start, old, new, end):
    pieces = word_diff(start + old + end, start + new + end)
    assert "".join(piece.old for piece in pieces) == start + old + end
    assert "".join(piece.new for piece in pieces) == start + new + end
    assert any(piece.changed for piece in pieces) == (old != new)


def test_one_word_is_found_in_a_huge_output():
    filler = "word " * 200_000
    pieces = word_diff(f"{filler}1002 {filler}", f"{filler}1020 {filler}")
    assert [(piece.old, piece.new) for piece in pieces if piece.changed] == [("1002", "1020")]
    assert sum(len(piece.old) for piece in pieces) < 5000


def test_huge_outputs_that_differ_throughout_are_cut():
    pieces = word_diff("a b " * 200_000, "a c " * 200_000)
    assert sum(len(piece.old) + len(piece.new) for piece in pieces) < 50_000
