"""DTensors, in and out. Nothing here imports torch."""

import functools
import sys
from typing import Any

from .._native import MAX_DIMENSIONS
from ._arrays import ShardedArray, of_known_shape
from ._mesh import Mesh
from ._placements import Placement, PlacementSharding, read_mesh, read_placement, to_torch
from ._values import Shape, nested, read_shape, transposed


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


@functools.lru_cache(maxsize=256)
def placed(mesh: Mesh, placements: tuple[Placement, ...]) -> PlacementSharding:
    return PlacementSharding(mesh, placements)


def local_of(dtensor: Any) -> Any:
    local = dtensor._local_tensor
    # A collective's result may still be on its way.
    return local.trigger_wait() if hasattr(local, "trigger_wait") else local


def from_dtensor(dtensor: Any) -> ShardedArray:
    """A DTensor as a ShardedArray, which shares its memory."""
    if not is_dtensor(dtensor):
        raise TypeError(f"from_dtensor: needs a DTensor, not {type(dtensor).__name__}")
    spec, local = dtensor._spec, local_of(dtensor)
    mesh, placements = read_mesh(spec.mesh), tuple(map(read_placement, spec.placements))
    for entry in getattr(spec, "shard_order", None) or ():
        if len(entry.mesh_dims) > 1:
            mesh, placements = _reordered(mesh, placements, tuple(entry.mesh_dims))
    shape = tuple(spec.shape)
    if len(shape) > MAX_DIMENSIONS:
        read_shape("DTensor", shape)
    return of_known_shape(local, shape, placed(mesh, placements))


@functools.lru_cache(maxsize=256)
def _reordered(
    mesh: Mesh, placements: tuple[Placement, ...], outer_first: tuple[int, ...]
) -> tuple[Mesh, tuple[Placement, ...]]:
    """Swaps some axes about, so that they split their dimension from left to right."""
    replacements = iter(outer_first)
    order = [next(replacements) if axis in outer_first else axis for axis in range(len(placements))]
    ranks = transposed(mesh.ranks, mesh.axis_sizes, order)
    sizes = [mesh.axis_sizes[axis] for axis in order]
    names = [mesh.axis_names[axis] for axis in order]
    return type(mesh)(nested(ranks, sizes), names), tuple(placements[axis] for axis in order)


def to_dtensor(
    local: Any, shape: Shape, device_mesh: Any, placements: tuple[Placement, ...]
) -> Any:
    strides = [1] * len(shape)
    for dimension in reversed(range(1, len(shape))):
        strides[dimension - 1] = strides[dimension] * max(1, shape[dimension])
    return sys.modules["torch.distributed.tensor"].DTensor.from_local(
        local,
        device_mesh,
        list(map(to_torch, placements)),
        shape=sys.modules["torch"].Size(shape),
        stride=tuple(strides),
    )
