"""Compares texts by their embeddings, checking the vectors and splitting what is too long."""

import math
import numbers
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import TypeAlias

from evalgate.graders.arguments import describe
from evalgate.llm.failures import ModelError
from evalgate.schema.errors import GraderError
from evalgate.schema.text import plural, quote

Embed: TypeAlias = Callable[[list[str]], Awaitable[object]]
_Vector: TypeAlias = list[float]

# The smallest limit on a request's texts among common servers.
_BATCH = 32
# Every model reads this many characters.
_SHORTEST_PIECE = 128
# Closer than this, two vectors differ only by rounding.
_SAME = 1 - 1e-9


async def cosines(
    embed: Embed, who: str, output: str, answers: Sequence[str], longest: int | None = None
) -> list[float]:
    """Compute the cosine of `output` with each answer. `who` names `embed` in a GraderError.

    A text of more than `longest` characters is the mean of its pieces. The pieces are halved while
    the model refuses them as too long, or shows that it read only their beginning.
    """
    texts = [output, *answers]
    size = min(max(map(len, texts)), longest or math.inf)
    while True:
        split = [list(_pieces(text, int(size))) for text in texts]
        may_halve = size >= 2 * _SHORTEST_PIECE
        try:
            vectors = await _embed_all(embed, who, (piece for each in split for piece in each))
        except ModelError as error:
            if not (error.too_long and may_halve):
                raise
        else:
            if not (may_halve and _was_cut(split, vectors)):
                first, *others = (_mean(pieces, vectors, who) for pieces in split)
                return [_cosine(first, other) for other in others]
        size //= 2


def _pieces(text: str, size: int) -> Iterator[str]:
    """Split a text into pieces of up to `size` characters, between words where it has any."""
    while len(text) > size:
        space = max(text.rfind(mark, size // 2, size) for mark in " \n")
        end = size if space < 0 else space
        yield text[:end]
        text = text[end:].lstrip()
    yield text


def _was_cut(split: list[list[str]], vectors: Mapping[str, _Vector]) -> bool:
    """Whether two pieces that start alike and end differently got one vector."""
    return any(
        ours != theirs
        and ours[:_SHORTEST_PIECE] == theirs[:_SHORTEST_PIECE]
        and _cosine(vectors[ours], vectors[theirs]) >= _SAME
        for answer in split[1:]
        for ours, theirs in zip(split[0], answer, strict=False)
    )


async def _embed_all(embed: Embed, who: str, pieces: Iterable[str]) -> dict[str, _Vector]:
    texts = list(pieces)
    vectors: dict[str, _Vector] = {}
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        returned = await embed(batch.copy())
        rows = _listed(returned)
        if rows is None or len(rows) != len(batch):
            got = describe(returned) if rows is None else plural(len(rows), "item")
            raise GraderError(
                f"{who} returned {got} for {plural(len(batch), 'text')}; "
                "it must return a list with one vector for each"
            )
        vectors |= {text: _read(row, who, text) for text, row in zip(batch, rows, strict=True)}
    if len(sizes := sorted({len(vector) for vector in vectors.values()})) > 1:
        raise GraderError(f"{who} returned vectors of different sizes: {sizes[0]} and {sizes[-1]}")
    return vectors


def _listed(value: object) -> list[object] | None:
    """Convert a list, a generator, or an array or tensor of any library."""
    if callable(convert := getattr(value, "tolist", None)):
        value = convert()
    if isinstance(value, str | bytes | Mapping | Set) or not isinstance(value, Iterable):
        return None
    return list(value)


def _read(row: object, who: str, text: str) -> _Vector:
    def refusal(what: str) -> GraderError:
        return GraderError(f"{who} returned {what} for {quote(text, 80)}, which has no cosine")

    items = _listed(row)
    if items is None:
        raise refusal(f"{describe(row)} in place of a vector")
    vector = []
    for item in items:
        is_number = type(item) is float or (
            not isinstance(item, bool) and isinstance(item, numbers.Real)
        )
        if not is_number or not -1e300 < item < 1e300:  # type: ignore[operator]
            raise refusal(f"a vector that holds {describe(item)}")
        vector.append(float(item))  # type: ignore[arg-type]
    if not (length := math.hypot(*vector)):
        raise refusal("a vector of zeros" if vector else "an empty vector")
    return [value / length for value in vector]


def _mean(pieces: list[str], vectors: Mapping[str, _Vector], who: str) -> _Vector:
    if len(pieces) == 1:
        return vectors[pieces[0]]
    weighted = ([len(piece) * value for value in vectors[piece]] for piece in pieces)
    return _read([*map(math.fsum, zip(*weighted, strict=True))], who, pieces[0])


def _cosine(left: _Vector, right: _Vector) -> float:
    """Take the product of two unit vectors, without the rounding that would miss 1 or pass it."""
    product = math.fsum(a * b for a, b in zip(left, right, strict=True))
    return max(-1.0, min(1.0, round(product, 12)))
