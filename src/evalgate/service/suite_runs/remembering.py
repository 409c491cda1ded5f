"""Keeps what was worked out from closed suite runs, which do not change."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Generic, TypeVar

T = TypeVar("T")


class Remembered(Generic[T]):
    """The latest values by their keys. Unlike `lru_cache`, a miss may use a connection."""

    def __init__(self, most: int) -> None:
        self._slot: Callable[[Hashable], list[T]] = lru_cache(most)(lambda key: [])

    def get(self, key: Hashable, find: Callable[[], T]) -> T:
        if not (slot := self._slot(key)):
            slot.append(find())
        return slot[0]
