"""A state's arrays, as the library takes them."""

import contextlib
import functools
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

from .. import _native
from ..errors import NotSupportedError
from ..sharding import ShardedArray, Sharding, SingleDeviceSharding
from ..sharding._arrays import blame, of_known_shape, require_one_device
from ..sharding._dtensor import from_dtensor, is_dtensor
from ..sharding._jax import from_jax, is_jax_array
from ..sharding._plans import Layouts
from ..sharding._values import read_shape
from . import elements
from .world import World

Traits: TypeAlias = tuple[str | None, str | None, bool]
Lent: TypeAlias = tuple[str, _native.Layout, Traits, _native.Parts]

_alone = functools.lru_cache(maxsize=64)(SingleDeviceSharding)


def is_array(value: object) -> bool:
    return (
        isinstance(value, ShardedArray)
        or hasattr(type(value), "__dlpack__")
        or ("__dlpack__" in getattr(value, "__dict__", ()))
        or is_jax_array(value)
    )


def is_sharded(value: object) -> bool:
    return isinstance(value, ShardedArray) or is_dtensor(value)


def as_sharded(value: Any, default: Sharding) -> ShardedArray:
    """A ShardedArray, a DTensor, a jax.Array, or a plain array that has the default sharding."""
    value = from_jax(value) if is_jax_array(value) else value
    if isinstance(value, ShardedArray):
        return value
    if is_dtensor(value):
        return from_dtensor(value)
    if not is_array(value):
        raise TypeError(f"a {type(value).__name__} is not an array")
    return of_known_shape(value, read_shape("an array", getattr(value, "shape", None)), default)


def innermost(tensor: Any) -> Any:
    """The first plain tensor within a DTensor or another wrapper."""
    while hasattr(tensor, "__tensor_flatten__"):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    return tensor


def storage_of(tensor: Any) -> int:
    """The same for all views of a tensor's memory, even if that is empty. 0 if it has none."""
    try:
        return int(innermost(tensor).untyped_storage()._cdata)
    except (RuntimeError, ValueError):  # it is sparse, or not initialised yet
        return 0


def identity_of(tensor: Any) -> Hashable:
    """The same for a parameter and for what a state dict has in its place."""
    inner = innermost(tensor)
    if not (storage := storage_of(inner)):
        return id(tensor)
    return storage, inner.storage_offset(), inner.shape, inner.stride(), inner.dtype


# ---- Pending reductions ----


def is_pending(value: Any) -> bool:
    return is_dtensor(value) and any(placement.is_partial() for placement in value.placements)


def _replicated(dtensor: Any) -> list[Any]:
    replicate = sys.modules["torch.distributed.tensor"].Replicate()
    return [replicate if each.is_partial() else each for each in dtensor.placements]


def reduced(dtensor: Any) -> Any:
    """A collective of its mesh, in torch, which alone knows all of its reductions."""
    return dtensor.detach().redistribute(placements=_replicated(dtensor))


def as_if_reduced(dtensor: Any) -> Any:
    return type(dtensor).from_local(
        dtensor._local_tensor.detach(),
        dtensor.device_mesh,
        _replicated(dtensor),
        shape=dtensor.shape,
        stride=dtensor.stride(),
    )


def neutral_term(dtensor: Any) -> float | None:
    """What this rank's term must be for the reduction to give the first term; None: the same."""
    places = dtensor.device_mesh.get_coordinate() or [0] * len(dtensor.placements)
    for placement, place in zip(dtensor.placements, places, strict=True):
        if hasattr(placement, "mask_buffer") or getattr(placement, "norm_type", 1) <= 0:
            raise NotSupportedError(f"no value can be put into the placement {placement!r}")
        if placement.is_partial() and place and placement.reduce_op in ("sum", "product"):
            return float(placement.reduce_op == "product")
    return None


# ---- Leaves ----

_borrowed: ContextVar[list[_native.Parts]] = ContextVar("borrowed")


@contextlib.contextmanager
def borrowing() -> Iterator[None]:
    """Around a call. Borrowed tensors cannot be resized, and a traceback would keep them so."""
    token = _borrowed.set(all_parts := list[_native.Parts]())
    try:
        yield
    finally:
        _borrowed.reset(token)
        for parts in all_parts:
            parts.release()


class Leaf:
    """An array in a state. The fields after `use_first` are set by `borrow`."""

    __slots__ = "array", "element", "name", "parts", "same_as", "sharded", "spans", "use_first"

    def __init__(self, name: str, array: Any, element: str | None = None) -> None:
        self.name = name
        self.array = array
        self.element = element  # in the place of the array's own
        self.same_as: str | None = None
        self.use_first = False

    def borrow(self, default: Sharding, writes: bool) -> None:
        self.sharded = as_sharded(self.array, default)
        role = "the output" if writes else "the local array"
        self.parts, element = elements.lend(role, self.sharded._samples(), writes)
        _borrowed.get().append(self.parts)
        self.element = self.element or element
        self.spans = self.parts.spans()

    def identity(self) -> Hashable:
        """The same for two names of one array."""
        array = self.array
        if is_jax_array(array):  # names that share one now may have their own after any step
            return self.name
        where = self.spans or (identity_of(array) if elements.is_tensor(array) else id(array))
        return where, self.parts.device, self.element, self.sharded.shape, self.sharded.sharding


def borrow_all(function: str, leaves: Iterable[Leaf], rank: int, writes: bool) -> None:
    """A plain array counts as this rank's own. The library finds out who else has it."""
    devices = []
    for leaf in leaves:
        try:
            leaf.borrow(_alone(rank), writes)
        except Exception as error:
            blame(error, function, leaf.name)
            raise
        devices.append(leaf.parts)
    require_one_device(function, devices)


def by_identity(leaves: Iterable[Leaf]) -> Iterable[list[Leaf]]:
    """The names of each array, in order."""
    groups: dict[Hashable, list[Leaf]] = {}
    for leaf in sorted(leaves, key=lambda leaf: leaf.name):
        groups.setdefault(leaf.identity(), []).append(leaf)
    return groups.values()


def mark_shared(leaves: Iterable[Leaf]) -> None:
    for first, *others in by_identity(leaves):
        for other in others:
            other.same_as = first.name
            first.use_first &= other.use_first


def lend_all(function: str, leaves: Iterable[Leaf], world: World) -> list[Lent]:
    layouts, lent = Layouts(), []
    for leaf in leaves:
        sharding = leaf.sharded.sharding
        try:
            sharding = world.renumber(sharding)
            layout = layouts.get(sharding, leaf.sharded.shape, leaf.parts.dtype)
        except Exception as error:
            blame(explained := world.explain(sharding, error), function, leaf.name)
            raise explained from None
        lent.append((leaf.name, layout, (leaf.element, leaf.same_as, leaf.use_first), leaf.parts))
    return lent
