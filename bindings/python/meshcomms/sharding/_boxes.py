"""Shardings that are given box by box."""

import sys
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeAlias

from .._arguments import natural
from ..errors import InvalidArgumentError
from ._base import LocalShape, Sharding
from ._grid import Position
from ._values import MAX_RANK, Index, Piece, Shape

# For each dimension, a start, and a stop or None. Slices themselves cannot be hashed.
_Box: TypeAlias = tuple[tuple[int, int | None], ...]
_WHOLE = 0, None


class BoxSharding(Sharding):
    """For each rank a box, which is a tuple of slices, or a list of boxes.

    A rank with a list of boxes has a list of local arrays. The boxes must leave no gap, and
    only those of different ranks may overlap.
    """

    def __init__(self, boxes: Mapping[int, Index | list[Index]]) -> None:
        if not isinstance(boxes, Mapping):
            raise TypeError(f"BoxSharding: needs a dict of ranks, not {type(boxes).__name__}")
        self._boxes: dict[int, tuple[_Box, ...]] = {}
        listed = set()
        for key, given in boxes.items():
            rank = natural("BoxSharding", "a rank", key, MAX_RANK)
            if isinstance(given, list):
                listed.add(rank)
            own = given if isinstance(given, list) else [given]
            self._boxes[rank] = tuple(_read_box(rank, box) for box in own)
        lengths = {len(box) for own in self._boxes.values() for box in own}
        if len(lengths) != 1:
            message = "BoxSharding: needs a box at least, and as many slices in each"
            raise InvalidArgumentError(message)
        self._dimensions = lengths.pop()
        self._listed = frozenset(listed)
        self._key = tuple(sorted(self._boxes.items())), self._listed

    def __repr__(self) -> str:
        shown = {}
        for rank, own in self._boxes.items():
            boxes = [tuple(slice(*span) for span in box) for box in own]
            shown[rank] = boxes if rank in self._listed else boxes[0]
        return f"BoxSharding({shown})"

    @property
    def device_set(self) -> set[int]:
        return set(self._boxes)

    @property
    def is_fully_replicated(self) -> bool:
        return all((_WHOLE,) * self._dimensions in own for own in self._boxes.values())

    def _check(self, dimensions: int) -> None:
        if dimensions != self._dimensions:
            message = f"the boxes have {self._dimensions} dimensions, and the shape {dimensions}"
            raise InvalidArgumentError(message)

    def _pieces_of(self, shape: Shape, rank: int) -> Iterator[Piece]:
        self._check(len(shape))
        for part, box in enumerate(self._boxes.get(rank, ())):
            spans = []
            for (start, stop), length in zip(box, shape, strict=True):
                if max(start, stop or 0) > length:
                    raise InvalidArgumentError(
                        f"a box of rank {rank} reaches past the shape {shape}"
                    )
                spans.append(slice(start, length if stop is None else stop))
            local_box = tuple(slice(0, span.stop - span.start) for span in spans)
            yield Piece(rank, tuple(spans), local_box, part)

    def _pieces(self, shape: Shape) -> Iterator[Piece]:
        for rank in sorted(self._boxes):
            yield from self._pieces_of(shape, rank)

    def _local_shape(self, shape: Shape, rank: int) -> LocalShape:
        pieces = self._pieces_of(shape, rank)
        shapes = [tuple(span.stop for span in piece.local_box) for piece in pieces]
        return shapes if rank in self._listed else shapes[0] if shapes else None

    def _positions(self, dimensions: int) -> dict[int, Hashable]:
        self._check(dimensions)
        whole = ((_WHOLE,) * dimensions,)
        uncut = Position(0, ((),) * dimensions)
        return {rank: uncut if own == whole else own for rank, own in self._boxes.items()}

    def _splits(self, dimensions: int) -> list[bool]:
        self._check(dimensions)
        boxes = [box for own in self._boxes.values() for box in own]
        return [set(spans) != {_WHOLE} for spans in zip(*boxes, strict=True)]


def _read_box(rank: int, box: object) -> _Box:
    function = f"BoxSharding: rank {rank}"
    if not isinstance(box, tuple) or not all(isinstance(span, slice) for span in box):
        raise TypeError(f"{function}: a box is a tuple of slices, not {box!r}")
    spans = []
    for span in box:
        start = natural(function, "a start", span.start or 0, sys.maxsize)
        stop = None if span.stop is None else natural(function, "a stop", span.stop, sys.maxsize)
        if span.step not in (None, 1) or (stop is not None and stop < start):
            raise InvalidArgumentError(f"{function}: {span} has a step, or ends before it starts")
        spans.append((start, stop))
    return tuple(spans)
