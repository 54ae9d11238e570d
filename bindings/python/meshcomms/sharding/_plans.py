"""Who sends what: shardings as the library takes them, and its plans."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from .. import _native
from .._arguments import natural
from .._memory import empty
from .._native import MAX_RANKS
from ..errors import InvalidArgumentError
from ._arrays import blame
from ._base import Sharding
from ._picture import box_text
from ._placements import REDUCE_OPS
from ._values import Index, Shape, ShapeLike, read_shape


class Layouts:
    """Lowers shardings for one call, in which many arrays have the same."""

    def __init__(self) -> None:
        self._made: dict[tuple[Sharding, Shape, int], _native.Layout] = {}

    def get(self, sharding: Sharding, shape: Shape, dtype_number: int) -> _native.Layout:
        key = sharding, shape, dtype_number
        if key not in self._made:
            self._made[key] = _lower(*key)
        return self._made[key]


def _lower(sharding: Sharding, shape: Shape, dtype_number: int) -> _native.Layout:
    op = REDUCE_OPS.index(sharding.reduce_op or "sum")
    if grid := sharding._plain_grid(shape):
        axes = [(size, splits) for size, splits, _ in grid.axes]
        return _native.mesh_layout(shape, dtype_number, op, axes, grid.ranks, grid.is_nested)
    return _native.box_layout(shape, dtype_number, op, sharding._pieces(shape))


class Move(NamedTuple):
    """A box of the global array that goes from one rank to another, or is copied within one."""

    name: str  # the array's
    source: int
    target: int
    box: Index
    nbytes: int


class Plan:
    """The moves of a reshard, or of a pull. It prints as a table."""

    def __init__(self, list_moves: Callable[[], Iterable[Move]]) -> None:
        self._list_moves = list_moves

    @cached_property
    def moves(self) -> list[Move]:
        """By array, source and target."""
        return sorted(self._list_moves(), key=lambda move: move[:3])

    def __str__(self) -> str:
        rows = [
            (f"{m.source} -> {m.target}", m.name + box_text(m.box), f"{m.nbytes} bytes")
            for m in self.moves
        ]
        if not rows:
            return "(nothing moves)"
        ranks, boxes, sizes = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(f"{a:<{ranks}}  {b:<{boxes}}  {c:>{sizes}}" for a, b, c in rows)


def plan_reshard(
    shape: ShapeLike,
    source: Sharding,
    target: Sharding,
    dtype: Any = "float32",
    *,
    rank: int | None = None,
    hosts: Sequence[int] | None = None,
) -> Plan:
    """What a reshard would move, or only the moves that involve `rank`. It needs no communicator.

    `hosts` is as Comm.get_hosts gives it. By default, one host has all ranks up to the last in use.
    """
    function = "plan_reshard"
    if not isinstance(source, Sharding) or not isinstance(target, Sharding):
        raise TypeError(f"{function}: the source and the target must be Shardings")
    lengths = read_shape(function, shape)
    if hosts is None:
        size = 1 + max(*source.device_set, *target.device_set)
    else:
        size = len(hosts := [natural(function, "a host", host, 2**31 - 1) for host in hosts])
    if not 1 <= size <= MAX_RANKS:
        raise InvalidArgumentError(f"{function}: {size} ranks are not from 1 to {MAX_RANKS}")
    ranks = range(size) if rank is None else [natural(function, "rank", rank, size - 1)]
    try:
        number = _native.Parts("dtype", [empty(0, dtype)], False, None).dtype
        changes = [("", _lower(source, lengths, number), _lower(target, lengths, number))]
    except Exception as error:
        blame(error, function, "")
        raise
    plans = [_native.preview(own, size, hosts, changes) for own in ranks]
    # Both of its ranks know of a move.
    return Plan(
        lambda: (
            Move("", *move[1:])
            for own, plan in zip(ranks, plans, strict=True)
            for move in plan.moves()
            if rank is not None or move[2] == own
        )
    )
