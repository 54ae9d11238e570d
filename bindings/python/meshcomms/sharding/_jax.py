"""JAX's arrays and shardings, in and out. Nothing here imports jax."""

import functools
import math
import sys
from typing import Any

from ..errors import InvalidArgumentError, NotSupportedError
from ._arrays import of_known_shape
from ._boxes import BoxSharding
from ._values import Index, Shape

_ALIGNMENT = 64  # at which JAX takes host memory over without a copy

_Spans = tuple[tuple[int, int], ...]


class JaxSharding(BoxSharding):
    """The boxes of one of JAX's shardings. Its ranks are JAX's processes, not a communicator's."""


def _jax() -> Any:
    return sys.modules["jax"]


def jax_place() -> tuple[int, int]:
    """This process's index in a distributed JAX job, and the number of those; or -1 and 0."""
    # Older releases cannot tell without starting their backends.
    distributed = getattr(sys.modules.get("jax"), "distributed", None)
    is_there = getattr(distributed, "is_initialized", bool)()
    return (_jax().process_index(), _jax().process_count()) if is_there else (-1, 0)


def is_jax_array(value: object) -> bool:
    """A ShapeDtypeStruct counts, as the template of one."""
    return "jax" in sys.modules and isinstance(value, (_jax().Array, _jax().ShapeDtypeStruct))


def is_jax_target(value: object) -> bool:
    kinds = getattr(sys.modules.get("jax"), "sharding", None)
    return kinds is not None and isinstance(value, (kinds.Sharding, kinds.PartitionSpec))


def spans_job(sharding: Any) -> bool:
    """Otherwise an array is this process's own, as NumPy's are, however its devices share it."""
    if sharding is None or _jax().process_count() == 1:
        return False
    is_single = isinstance(sharding, _jax().sharding.SingleDeviceSharding)
    return not (is_single and sharding.is_fully_addressable)


def _spans_of(index: Index, shape: Shape) -> _Spans:
    return tuple(span.indices(length)[:2] for span, length in zip(index, shape, strict=True))


@functools.lru_cache(maxsize=1024)
def _read_sharding(sharding: Any, shape: Shape) -> tuple[JaxSharding, list[_Spans]]:
    """With this process's boxes, in order. A box that several of its devices hold counts once."""
    if getattr(getattr(sharding, "spec", None), "unreduced", None):
        raise NotSupportedError("it has a pending sum: reduce it first")
    try:
        sharding.shard_shape(shape)
    except ValueError as error:
        raise InvalidArgumentError(f"JAX cannot shard it so: {error}") from None
    held: dict[int, set[_Spans]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        held.setdefault(device.process_index, set()).add(_spans_of(index, shape))

    def box(spans: _Spans) -> Index:
        pairs = zip(spans, shape, strict=True)
        return tuple(slice(None) if span == (0, length) else slice(*span) for span, length in pairs)

    listed = {process: list(map(box, sorted(own))) for process, own in held.items()}
    boxes = {process: own if len(own) > 1 else own[0] for process, own in listed.items()}
    return JaxSharding(boxes), sorted(held.get(_jax().process_index(), ()))


def _as_sharded(parts: list[Any], shape: Shape, sharding: JaxSharding, dtype: Any) -> Any:
    parts = parts or [sys.modules["numpy"].empty(0, dtype)]
    return of_known_shape(parts if len(parts) > 1 else parts[0], shape, sharding)


def _is_key(array: Any) -> bool:
    return is_jax_array(array) and _jax().dtypes.issubdtype(array.dtype, _jax().dtypes.prng_key)


def _lend(array: Any) -> Any:
    """NumPy's view has every type, which DLPack has not. Only a gather from devices copies."""
    devices = array.sharding.device_set
    is_on_one_gpu = len(devices) == 1 and next(iter(devices)).platform == "gpu"
    return array if is_on_one_gpu else sys.modules["numpy"].asarray(array)


def from_jax(array: Any) -> Any:
    """A ShardedArray if it spans the job, and otherwise a plain array. Neither may be written."""
    if isinstance(array, _jax().ShapeDtypeStruct):
        raise TypeError("a ShapeDtypeStruct has no data")
    array = _jax().random.key_data(array) if _is_key(array) else array
    if not spans_job(array.sharding):
        return _lend(array)
    sharding, own = _read_sharding(array.sharding, array.shape)
    shards = {_spans_of(shard.index, array.shape): shard for shard in array.addressable_shards}
    parts = [_lend(shards[spans].data) for spans in own]
    return _as_sharded(parts, array.shape, sharding, array.dtype)


def read_jax_target(target: Any, array: Any, mesh: Any) -> Any:
    """JAX's sharding for that, or for JAX's PartitionSpec on `mesh` or on the array's."""
    kinds = _jax().sharding
    if isinstance(target, kinds.Sharding):
        return target
    mesh = getattr(getattr(array, "sharding", None), "mesh", None) if mesh is None else mesh
    if not isinstance(mesh, kinds.Mesh):
        raise InvalidArgumentError(f"JAX's {target} needs a mesh of JAX's")
    return kinds.NamedSharding(mesh, target)


def _aligned(shape: Shape, dtype: Any) -> Any:
    nbytes = math.prod(shape) * dtype.itemsize
    raw = sys.modules["numpy"].empty(nbytes + _ALIGNMENT, "uint8")
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + nbytes].view(dtype).reshape(shape)


class JaxOutput:
    """JAX's arrays never change. So a call fills `array`, in host memory, and `finish` makes a new
    one of that. With no sharding, it is uncommitted, and on the default device."""

    def __init__(self, shape: Shape, dtype: Any, sharding: Any, like: Any) -> None:
        if dtype is None or _jax().dtypes.canonicalize_dtype(dtype) != dtype:
            raise NotSupportedError(f"JAX has no arrays of {dtype or 'its type'} as it is set up")
        self._shape, self._dtype, self._sharding = shape, dtype, sharding
        self._key_type = like.dtype if _is_key(like) else None
        self._parts: dict[_Spans, Any] | None = None
        if not spans_job(sharding):
            self.array = _aligned(shape, dtype)
            return
        boxes, own = _read_sharding(sharding, shape)
        self._parts = {spans: _aligned(tuple(b - a for a, b in spans), dtype) for spans in own}
        self.array = _as_sharded(list(self._parts.values()), shape, boxes, dtype)

    @classmethod
    def like(cls, template: Any) -> "JaxOutput":
        data = (
            _jax().eval_shape(_jax().random.key_data, template) if _is_key(template) else template
        )
        is_placed = getattr(template, "committed", True) or spans_job(template.sharding)
        return cls(data.shape, data.dtype, template.sharding if is_placed else None, template)

    def _part(self, index: Index) -> Any:
        if self._parts is None:
            return self.array[index]
        return self._parts[_spans_of(index, self._shape)]

    def finish(self) -> Any:
        jax = _jax()
        if self._sharding is None:
            made = jax.device_put(self.array)
        else:
            own = self._sharding.addressable_devices_indices_map(self._shape)
            shards = [jax.device_put(self._part(index), device) for device, index in own.items()]
            made = jax.make_array_from_single_device_arrays(
                self._shape, self._sharding, shards, dtype=self._dtype
            )
        if self._key_type is None:
            return made
        return jax.random.wrap_key_data(made, dtype=self._key_type)
