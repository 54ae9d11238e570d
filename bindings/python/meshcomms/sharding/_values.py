"""What meshes and shardings are made of: immutable values, shapes and arrays of ranks."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, TypeVar

from .._arguments import natural
from .._native import MAX_DIMENSIONS
from ..errors import InvalidArgumentError

MAX_RANK = 2**31 - 1

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = Iterable[SupportsIndex]
Index: TypeAlias = tuple[slice, ...]
# Nested sequences of integers, a NumPy array or a tensor.
Ranks: TypeAlias = Any

_Item = TypeVar("_Item")


class Piece(NamedTuple):
    """A box of the global array, and where a rank keeps it."""

    rank: int
    box: Index
    local_box: Index
    part: int = 0  # which of the rank's arrays
    term: int = 0  # of a pending reduction


class Value:
    """Equal to another of its class with the same `_key`. Hashing is cheap after the first time."""

    _key: Hashable

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and type(other) is type(self) and other._key == self._key

    def __getstate__(self) -> dict[str, Any]:
        # Strings hash differently in another process.
        return {name: value for name, value in vars(self).items() if name != "_hash"}


def read_shape(function: str, shape: ShapeLike | None) -> Shape:
    if not isinstance(shape, Iterable):
        raise TypeError(f"{function}: a shape is a sequence of lengths, not {type(shape).__name__}")
    lengths = tuple(natural(function, "a length", length, sys.maxsize) for length in shape)
    if len(lengths) > MAX_DIMENSIONS:
        message = f"{function}: the shape has {len(lengths)} dimensions; {MAX_DIMENSIONS} at most"
        raise InvalidArgumentError(message)
    return lengths


def read_ranks(function: str, ranks: Ranks) -> tuple[Shape, tuple[int, ...]]:
    """The shape of an array of distinct ranks, and its elements in row-major order."""
    level = [ranks.tolist() if hasattr(ranks, "tolist") else ranks]
    shape: list[int] = []
    while _is_row(level[0]):
        shape.append(len(level[0]))
        if shape[-1] == 0 or not all(_is_row(row) and len(row) == shape[-1] for row in level):
            raise InvalidArgumentError(f"{function}: the array of ranks is empty or ragged")
        level = [item for row in level for item in row]
    if set(map(type, level)) != {int} or min(level) < 0 or max(level) > MAX_RANK:
        level = [natural(function, "a rank", rank, MAX_RANK) for rank in level]
    if len(set(level)) < len(level):
        raise InvalidArgumentError(f"{function}: rank {most_common(level)} appears more than once")
    return tuple(shape), tuple(level)


def _is_row(item: object) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def most_common(items: Iterable[_Item]) -> _Item:
    return Counter(items).most_common(1)[0][0]


def transposed(items: Sequence[_Item], shape: Sequence[int], order: Iterable[int]) -> list[_Item]:
    """A row-major array's elements, once its axes are in this order."""
    strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = strides[axis] * shape[axis]
    offsets = [0]
    for axis in order:
        steps = range(0, shape[axis] * strides[axis], strides[axis])
        offsets = [offset + step for offset in offsets for step in steps]
    return [items[offset] for offset in offsets]


def nested(items: Sequence[Any], shape: Sequence[int]) -> Any:
    """A row-major array's elements, as lists of lists."""
    for length in reversed(shape):
        items = [list(items[first : first + length]) for first in range(0, len(items), length)]
    return items[0]
