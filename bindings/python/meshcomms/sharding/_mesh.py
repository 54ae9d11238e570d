"""Ranks, laid out along named axes."""

import math
from collections.abc import Iterable
from typing import Any

from .._arguments import Timeout, natural
from .._base_comm import AnyComm
from ..errors import InvalidArgumentError
from ._agreement import Agreement
from ._values import MAX_RANK, Ranks, ShapeLike, Value, most_common, nested, read_ranks, transposed


class Mesh(Value):
    """An array of distinct ranks, with a name for each axis: "0", "1" and so on by default."""

    def __init__(self, devices: Ranks, axis_names: str | Iterable[str] | None = None) -> None:
        self._sizes, self._ranks = read_ranks("Mesh", devices)
        if axis_names is None:
            axis_names = map(str, range(len(self._sizes)))
        self._names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        if not all(isinstance(name, str) for name in self._names):
            raise TypeError(f"Mesh: the names of axes must be strings, not {self._names}")
        if len(self._names) != len(self._sizes):
            message = f"Mesh: ranks of shape {self._sizes} cannot have the axes {self._names}"
            raise InvalidArgumentError(message)
        self._find_axes("Mesh", self._names)
        self._key = self._names, self._sizes, self._ranks

    def __repr__(self) -> str:
        return f"Mesh({nested(self._ranks, self._sizes)}, {self._names})"

    @property
    def axis_names(self) -> tuple[str, ...]:
        return self._names

    @property
    def axis_sizes(self) -> tuple[int, ...]:
        return self._sizes

    @property
    def shape(self) -> dict[str, int]:
        return dict(zip(self._names, self._sizes, strict=True))

    @property
    def size(self) -> int:
        return len(self._ranks)

    @property
    def ranks(self) -> tuple[int, ...]:
        """In row-major order."""
        return self._ranks

    @property
    def devices(self) -> Any:
        """The ranks as a new NumPy array."""
        import numpy

        return numpy.array(self._ranks).reshape(self._sizes)

    def group(self, rank: int, *axes: str) -> list[int]:
        """The ranks that differ from `rank` only along these axes; none if it is outside."""
        inner = self._find_axes("Mesh.group", axes)
        if rank not in self._ranks:
            return []
        outer = [axis for axis in range(len(self._sizes)) if axis not in inner]
        ranks = transposed(self._ranks, self._sizes, outer + inner)
        size = math.prod(self._sizes[axis] for axis in inner)
        first = ranks.index(rank) // size * size
        return ranks[first : first + size]

    def split(self, comm: AnyComm, *axes: str, timeout: Timeout = None) -> AnyComm | None:
        """A collective of all of `comm`: the communicator of this rank's `group`, if it has one."""
        with Agreement(comm, "Mesh.split", timeout):
            group = self.group(comm.get_rank(), *axes)
            if not axes or max(self._ranks) >= comm.get_size():
                message = f"Mesh.split: needs an axis, and a mesh of ranks below {comm.get_size()}"
                raise InvalidArgumentError(message)
        return comm.split(group, timeout=timeout)

    def _find_axes(self, function: str, names: tuple[str, ...]) -> list[int]:
        for name in names:
            if name not in self._names:
                message = f"{function}: the mesh has no axis {name!r}, only {self._names}"
                raise InvalidArgumentError(message)
        if len(set(names)) < len(names):
            raise InvalidArgumentError(f"{function}: the axis {most_common(names)!r} is repeated")
        return [self._names.index(name) for name in names]


class TorchMesh(Mesh):
    """A DeviceMesh's ranks, which are torch.distributed's and not a communicator's."""


def make_mesh(
    axis_shapes: ShapeLike, axis_names: str | Iterable[str] | None = None, *, devices: Ranks = None
) -> Mesh:
    """A mesh of this shape, filled in row-major order with `devices`, or with 0, 1 and so on."""
    shape = tuple(natural("make_mesh", "a size", size, MAX_RANK) for size in axis_shapes)
    count = math.prod(shape)
    if not 1 <= count <= 2**20:
        raise InvalidArgumentError(f"make_mesh: {shape} is not a shape of 1 to 2**20 ranks")
    ranks = range(count) if devices is None else read_ranks("make_mesh", devices)[1]
    if len(ranks) != count:
        raise InvalidArgumentError(f"make_mesh: {len(ranks)} ranks do not fill the shape {shape}")
    return Mesh(nested(ranks, shape), axis_names)
