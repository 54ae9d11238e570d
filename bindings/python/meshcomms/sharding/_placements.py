"""DTensor's way to describe a sharding, with or without torch."""

import operator
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._arguments import natural
from ..errors import InvalidArgumentError, NotSupportedError
from ._base import GridSharding
from ._grid import PARTIAL, REPLICATED, Axis, Grid
from ._mesh import Mesh, TorchMesh
from ._values import MAX_RANK

REDUCE_OPS = ("sum", "product", "min", "max", "avg")  # in the order of mc_op


@dataclass(frozen=True)
class Shard:
    """Splits a dimension as torch.chunk does. A negative one counts from the last."""

    dim: int


@dataclass(frozen=True)
class StridedShard:
    """Cuts a dimension into `split_factor` blocks, splits each, and joins a rank's chunks."""

    dim: int
    split_factor: int = field(kw_only=True)


@dataclass(frozen=True)
class Replicate:
    """The ranks along this axis hold the same elements."""


@dataclass(frozen=True)
class Partial:
    """The array is the reduction of what the ranks along this axis hold."""

    reduce_op: str = "sum"


Placement: TypeAlias = Shard | StridedShard | Replicate | Partial
_OURS = Shard, StridedShard, Replicate, Partial
_TORCH_MODULE = "torch.distributed.tensor.placement_types"


def is_placement(value: object) -> bool:
    theirs = sys.modules.get(_TORCH_MODULE)
    return isinstance(value, _OURS) or (theirs is not None and isinstance(value, theirs.Placement))


def read_placement(value: Any) -> Placement:
    if isinstance(value, _OURS):
        return value
    if not is_placement(value):
        raise TypeError(f"{value!r} is not a placement, such as Shard(0) or Replicate()")
    # By the exact class: torch's subclasses of Partial have reductions of their own.
    kind, theirs = type(value), sys.modules[_TORCH_MODULE]
    if kind is theirs.Shard:
        return Shard(value.dim)
    if kind is theirs.Replicate:
        return Replicate()
    if kind is theirs.Partial:
        return Partial(value.reduce_op)
    if kind is theirs._StridedShard:
        return StridedShard(value.dim, split_factor=value.split_factor)
    raise NotSupportedError(f"the placement {value!r} is a {kind.__name__}; redistribute it first")


def to_torch(placement: Placement) -> Any:
    name = "_StridedShard" if isinstance(placement, StridedShard) else type(placement).__name__
    return getattr(sys.modules[_TORCH_MODULE], name)(**vars(placement))


_meshes: "weakref.WeakKeyDictionary[Any, Mesh]" = weakref.WeakKeyDictionary()


def read_mesh(mesh: Any) -> Mesh:
    """From a Mesh, or torch's DeviceMesh."""
    if isinstance(mesh, Mesh):
        return mesh
    theirs = sys.modules.get("torch.distributed.device_mesh")
    if theirs is None or not isinstance(mesh, theirs.DeviceMesh):
        raise TypeError(f"the mesh must be a Mesh or a DeviceMesh, not {type(mesh).__name__}")
    found = _meshes.get(mesh)
    if found is None:
        found = _meshes[mesh] = TorchMesh(mesh.mesh, mesh.mesh_dim_names)
    return found


class PlacementSharding(GridSharding):
    """A placement, torch's or this module's, for each axis of a Mesh or a DeviceMesh.

    Each axis divides what the one before has left: 5 over two axes of 2 gives 2, 1, 1 and 1.
    """

    def __init__(self, mesh: Any, placements: Iterable[Any]) -> None:
        self._mesh = read_mesh(mesh)
        self._placements = tuple(map(read_placement, placements))
        self._key = self._mesh, self._placements
        sizes = self._mesh.axis_sizes
        if len(self._placements) != len(sizes):
            message = f"{list(self._placements)} is not one placement for each of {len(sizes)} axes"
            raise InvalidArgumentError(message)
        # Until the array's dimensions are known, the last ones stand at the end of a longer shape.
        self._grid = self._grid_for(MAX_RANK)
        pairs = zip(self._placements, sizes, strict=True)
        ops = {p.reduce_op for p, size in pairs if isinstance(p, Partial) and size > 1}
        if len(ops) > 1:
            raise NotSupportedError(f"{list(self._placements)} has more than one reduction")
        self._reduce_op = ops.pop() if ops else None

    def __repr__(self) -> str:
        return f"PlacementSharding({self._mesh}, {list(self._placements)})"

    @property
    def mesh(self) -> Mesh:
        return self._mesh

    @property
    def placements(self) -> tuple[Placement, ...]:
        return self._placements

    @property
    def reduce_op(self) -> str | None:
        return self._reduce_op

    def _grid_for(self, dimensions: int) -> Grid:
        pairs = zip(self._placements, self._mesh.axis_sizes, strict=True)
        axes = tuple(_axis(placement, size, dimensions) for placement, size in pairs)
        return Grid(self._mesh.ranks, axes, is_nested=True)


def _axis(placement: Placement, size: int, dimensions: int) -> Axis:
    if isinstance(placement, Replicate):
        return Axis(size, REPLICATED)
    if isinstance(placement, Partial):
        if placement.reduce_op not in REDUCE_OPS:
            raise NotSupportedError(f"{placement}: the reduction is none of {REDUCE_OPS}")
        return Axis(size, PARTIAL)
    if not -dimensions <= operator.index(placement.dim) < dimensions:
        raise InvalidArgumentError(f"{placement} does not fit a shape of {dimensions} dimensions")
    factor = natural(repr(placement), "split_factor", getattr(placement, "split_factor", 1), 2**20)
    if factor == 0:
        raise InvalidArgumentError(f"{placement}: split_factor must be 1 or more")
    return Axis(size, operator.index(placement.dim) % dimensions, factor)
