"""A communicator's ranks among the job's, of which it may be any part, in any order.

The job's ranks are torch.distributed's, or else JAX's processes.
"""

import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ..errors import InvalidArgumentError
from ..sharding import Piece, ShardedArray, Sharding
from ..sharding._base import LocalShape
from ..sharding._dtensor import is_dtensor
from ..sharding._grid import Grid
from ..sharding._jax import JaxSharding, is_jax_array, jax_place, spans_job
from ..sharding._mesh import TorchMesh
from ..sharding._values import Shape


def job_place() -> tuple[int, int]:
    """This process's rank in the job, and the number of those; or -1 and 0."""
    dist = sys.modules.get("torch.distributed")
    is_there = dist is not None and dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if dist and is_there else jax_place()


def lists_job_ranks(sharding: Sharding) -> bool:
    mesh = getattr(sharding, "mesh", None)
    return isinstance(mesh, TorchMesh) or isinstance(sharding, JaxSharding)


def lies_on_job_ranks(array: Any) -> bool:
    if isinstance(array, ShardedArray):
        return lists_job_ranks(array.sharding)
    return is_dtensor(array) or (is_jax_array(array) and spans_job(array.sharding))


def _name_of(rank: int, sharding: Sharding) -> str:
    is_jax = isinstance(sharding, JaxSharding)
    return f"process {rank} of JAX" if is_jax else f"rank {rank} of torch.distributed"


class _Renumbered(Sharding):
    """Another sharding's pieces under other ranks. Those of ranks that have none are left out."""

    def __init__(self, inner: Sharding, ranks: dict[int, int]) -> None:
        self._inner, self._ranks = inner, ranks
        self._key = inner, tuple(ranks.items())

    def __repr__(self) -> str:
        return f"{self._inner} as the ranks {self._ranks}"

    @property
    def device_set(self) -> set[int]:
        return set(self._ranks.values())

    @property
    def is_fully_replicated(self) -> bool:
        return self._inner.is_fully_replicated

    @property
    def reduce_op(self) -> str | None:
        return self._inner.reduce_op

    def _pieces(self, shape: Shape) -> Iterator[Piece]:
        pieces = self._inner._pieces(shape)
        return (p._replace(rank=self._ranks[p.rank]) for p in pieces if p.rank in self._ranks)

    def _local_shape(self, shape: Shape, rank: int) -> LocalShape:
        theirs = [old for old, new in self._ranks.items() if new == rank]
        return self._inner._local_shape(shape, theirs[0]) if theirs else None

    def _positions(self, dimensions: int) -> dict[int, Hashable]:
        positions = self._inner._positions(dimensions)
        return {new: positions[old] for old, new in self._ranks.items()}

    def _splits(self, dimensions: int) -> list[bool]:
        return self._inner._splits(dimensions)

    def _plain_grid(self, shape: Shape) -> Grid | None:
        grid = self._inner._plain_grid(shape)
        if grid is None or len(grid.ranks) > len(self._ranks):
            return None
        return grid._replace(ranks=tuple(self._ranks[rank] for rank in grid.ranks))


class World:
    """Turns shardings that list the job's ranks into the communicator's."""

    def __init__(self, rank: int, job_ranks: Sequence[int] | None) -> None:
        """With None, for one that only reads, the other ranks' numbers do not matter."""
        self.rank = rank
        self._job_ranks = job_ranks
        self._made: dict[Sharding, Sharding] = {}

    def renumber(self, sharding: Sharding) -> Sharding:
        if not lists_job_ranks(sharding):
            return sharding
        if sharding not in self._made:
            if isinstance(sharding, JaxSharding) and jax_place()[0] != job_place()[0]:
                raise InvalidArgumentError(
                    "JAX and torch.distributed number this process differently"
                )
            listed = sorted(sharding.device_set)
            ranks = self._swapped(listed) if self._job_ranks is None else self._found(sharding)
            is_same = ranks == {rank: rank for rank in listed}
            self._made[sharding] = sharding if is_same else _Renumbered(sharding, ranks)
        return self._made[sharding]

    def _swapped(self, listed: list[int]) -> dict[int, int]:
        own = job_place()[0]
        swap = {own: self.rank, self.rank: own} if own >= 0 else {}
        return {rank: swap.get(rank, rank) for rank in listed}

    def _found(self, sharding: Sharding) -> dict[int, int]:
        ranks: dict[int, int] = {}
        wanted = sharding.device_set
        for rank, theirs in enumerate(self._job_ranks or ()):
            if theirs in wanted and ranks.setdefault(theirs, rank) != rank:
                mesh = "sharding" if isinstance(sharding, JaxSharding) else "DeviceMesh"
                raise InvalidArgumentError(
                    f"its {mesh} lists {_name_of(theirs, sharding)}, which ranks "
                    f"{ranks[theirs]} and {rank} both are (use a communicator within one job)"
                )
        return ranks

    def explain(self, sharding: Sharding, error: Exception) -> Exception:
        """Why one that `renumber` gave leaves a gap, or else the error."""
        if not isinstance(sharding, _Renumbered) or "leave a gap" not in str(error):
            return error
        absent = min(sharding._inner.device_set - sharding._ranks.keys())
        where = "the communicator lacks" if len(self._job_ranks or ()) > 1 else "is another"
        cure = "" if len(self._job_ranks or ()) > 1 else ", and there is no communicator with it"
        return InvalidArgumentError(
            f"a part of it lies on {_name_of(absent, sharding._inner)}, which {where}{cure}"
        )
