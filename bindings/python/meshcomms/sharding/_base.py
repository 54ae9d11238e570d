"""What every sharding can tell."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from typing import TypeAlias

from .._arguments import natural
from .._native import MAX_DIMENSIONS
from ..errors import InvalidArgumentError
from ._grid import REPLICATED, Grid, Runs, length_of, runs_of
from ._picture import draw
from ._values import Index, Piece, Shape, ShapeLike, Value, read_shape

# A list is for a rank that has a list of arrays, and None for one that has nothing.
LocalShape: TypeAlias = Shape | list[Shape] | None


class Sharding(Value, ABC):
    """Which rank holds which elements of an array. Shardings are immutable and hashable."""

    @property
    @abstractmethod
    def device_set(self) -> set[int]:
        """The ranks that take part, even if their shards are empty."""

    @property
    def num_devices(self) -> int:
        return len(self.device_set)

    @property
    @abstractmethod
    def is_fully_replicated(self) -> bool:
        """Whether each of its ranks holds the whole array, whatever the shape."""

    @property
    def reduce_op(self) -> str | None:
        """The reduction that is pending, if any."""
        return None

    def pieces(self, global_shape: ShapeLike) -> list[Piece]:
        """Every rank's boxes, by rank."""
        return sorted(self._pieces(self._read(global_shape)), key=lambda piece: piece.rank)

    def devices_indices_map(self, global_shape: ShapeLike) -> dict[int, Index]:
        """Each rank's box. As in JAX, a dimension that is not split has slice(None)."""
        shape = self._read(global_shape)
        is_split = self._splits(len(shape))
        boxes: dict[int, Index] = {}
        for rank, box, *_ in self._pieces(shape):
            if rank in boxes:
                raise InvalidArgumentError(f"rank {rank} holds several boxes; `pieces` lists them")
            spans = zip(box, is_split, strict=True)
            boxes[rank] = tuple(span if split else slice(None) for span, split in spans)
        return boxes

    def local_shape(self, global_shape: ShapeLike, rank: int) -> LocalShape:
        """The shape of a rank's array, a list for a list of boxes, or None if it takes no part."""
        return self._local_shape(self._read(global_shape), rank)

    def shard_shape(self, global_shape: ShapeLike) -> Shape:
        """The shape of every rank's array or, if they differ, the least that would hold each."""
        ends = ([span.stop for span in piece.local_box] for piece in self.pieces(global_shape))
        return tuple(map(max, zip(*ends, strict=True)))

    def is_equivalent_to(self, other: "Sharding", ndim: int) -> bool:
        """Whether the two give each rank the same part of every array of `ndim` dimensions."""
        if not isinstance(other, Sharding):
            raise TypeError(f"is_equivalent_to: needs a Sharding, not {type(other).__name__}")
        ndim = natural("is_equivalent_to", "ndim", ndim, MAX_DIMENSIONS)
        return self._positions(ndim) == other._positions(ndim) and self.reduce_op == other.reduce_op

    def picture(self, global_shape: ShapeLike) -> str:
        """A table of the array's tiles, with the ranks that hold each."""
        shape = self._read(global_shape)
        return draw(shape, list(self._pieces(shape)), self.reduce_op)

    def _read(self, shape: ShapeLike) -> Shape:
        return read_shape(type(self).__name__, shape)

    @abstractmethod
    def _pieces(self, shape: Shape) -> Iterator[Piece]: ...

    @abstractmethod
    def _local_shape(self, shape: Shape, rank: int) -> LocalShape: ...

    @abstractmethod
    def _positions(self, dimensions: int) -> dict[int, Hashable]:
        """Equal for equivalent shardings."""

    @abstractmethod
    def _splits(self, dimensions: int) -> list[bool]:
        """Whether each dimension is split."""

    def _plain_grid(self, shape: Shape) -> Grid | None:
        """A grid that the library can lay out by itself, which is much faster than `_pieces`."""
        return None


class GridSharding(Sharding):
    """A sharding that is a Grid. Its kinds differ only in how they describe one."""

    _grid: Grid

    @property
    def device_set(self) -> set[int]:
        return set(self._grid.ranks)

    @property
    def is_fully_replicated(self) -> bool:
        return all(axis.splits == REPLICATED or axis.size == 1 for axis in self._grid.axes)

    def _grid_for(self, dimensions: int) -> Grid:
        """Raises unless this can shard an array of so many dimensions."""
        return self._grid

    def _pieces(self, shape: Shape) -> Iterator[Piece]:
        grid = self._grid_for(len(shape))
        for number, rank in enumerate(grid.ranks):
            term, cuts = grid.position(number, len(shape))
            for spans in itertools.product(*map(_spans, map(runs_of, shape, cuts))):
                box, local_box = tuple(s[0] for s in spans), tuple(s[1] for s in spans)
                yield Piece(rank, box, local_box, 0, term)

    def _local_shape(self, shape: Shape, rank: int) -> LocalShape:
        grid = self._grid_for(len(shape))
        if rank not in grid.ranks:
            return None
        cuts = grid.position(grid.ranks.index(rank), len(shape)).cuts
        return tuple(map(length_of, map(runs_of, shape, cuts)))

    def _positions(self, dimensions: int) -> dict[int, Hashable]:
        grid = self._grid_for(dimensions)
        return {rank: grid.position(number, dimensions) for number, rank in enumerate(grid.ranks)}

    def _splits(self, dimensions: int) -> list[bool]:
        return list(map(bool, self._grid_for(dimensions).position(0, dimensions).cuts))

    def _plain_grid(self, shape: Shape) -> Grid | None:
        grid = self._grid_for(len(shape)).without_strides(shape)
        return grid and grid._replace(axes=tuple(axis for axis in grid.axes if axis.size > 1))


def _spans(runs: Runs) -> list[tuple[slice, slice]]:
    """Where each run lies in the global array, and in a local one that holds them all."""
    ends = itertools.accumulate(map(len, runs))
    return [
        (slice(run.start, run.stop), slice(end - len(run), end))
        for run, end in zip(runs, ends, strict=True)
    ]
