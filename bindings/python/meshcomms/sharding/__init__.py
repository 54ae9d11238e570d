"""Which rank holds which elements of an array. Comm.reshard moves them between shardings."""

from ._arrays import ShardedArray
from ._base import Sharding
from ._boxes import BoxSharding
from ._dtensor import from_dtensor
from ._mesh import Mesh, make_mesh
from ._named import NamedSharding, PartitionSpec
from ._placements import Partial, PlacementSharding, Replicate, Shard, StridedShard
from ._plans import Move, Plan, plan_reshard
from ._tiled import GSPMDSharding, PmapSharding, PositionalSharding, SingleDeviceSharding
from ._values import Piece

__all__ = [
    "BoxSharding",
    "GSPMDSharding",
    "Mesh",
    "Move",
    "NamedSharding",
    "Partial",
    "PartitionSpec",
    "Piece",
    "PlacementSharding",
    "Plan",
    "PmapSharding",
    "PositionalSharding",
    "Replicate",
    "Shard",
    "ShardedArray",
    "Sharding",
    "SingleDeviceSharding",
    "StridedShard",
    "from_dtensor",
    "make_mesh",
    "plan_reshard",
]
