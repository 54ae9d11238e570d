"""Arrays that are spread over ranks, and the memory of their local parts."""

import contextlib
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .. import _native
from .._arguments import Data
from .._memory import empty, view_as
from ..errors import Error, InvalidArgumentError
from ._base import Sharding
from ._values import Shape, ShapeLike, read_shape

NO_DEVICE = -1
_HUGE_PAGES_FROM = 4 << 20  # bytes


class ShardedArray:
    """One rank's view of an array: its own elements, the global shape, and who holds what.

    `local` is a NumPy array, a tensor, or any buffer or DLPack object, with any strides; a list of
    them for a list of boxes. A rank that has no shard gives an empty one, or None and `dtype`.
    """

    __slots__ = ("_dtype", "_shape", "_sharding", "local")

    def __init__(
        self, local: Data, shape: ShapeLike, sharding: Sharding, dtype: Any = None
    ) -> None:
        if not isinstance(sharding, Sharding):
            raise TypeError(f"ShardedArray: needs a Sharding, not {type(sharding).__name__}")
        self.local = local
        self._shape = read_shape("ShardedArray", shape)
        self._sharding = sharding
        self._dtype = dtype

    def __repr__(self) -> str:
        return f"<meshcomms.sharding.ShardedArray {self._shape} of {self.dtype}, {self._sharding}>"

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def sharding(self) -> Sharding:
        return self._sharding

    @property
    def dtype(self) -> Any:
        parts = self._parts()
        return getattr(parts[0], "dtype", self._dtype) if parts else self._dtype

    def _parts(self) -> list[Data]:
        local = self.local
        return local if isinstance(local, list) else [] if local is None else [local]

    def _samples(self) -> list[Data]:
        """The local arrays or, failing those, an empty one that has the kind and type."""
        if parts := self._parts():
            return parts
        if self._dtype is None:
            raise InvalidArgumentError("a rank that has no local array must give a dtype")
        return [empty(0, self._dtype)]


def of_known_shape(
    local: Data, shape: Shape, sharding: Sharding, dtype: Any = None
) -> ShardedArray:
    """A ShardedArray, without the cost of checking the arguments."""
    array = object.__new__(ShardedArray)
    array.local, array._shape, array._sharding, array._dtype = local, shape, sharding, dtype
    return array


def require_one_device(function: str, arrays: Iterable[_native.Parts]) -> None:
    if len(devices := sorted({array.device for array in arrays} - {NO_DEVICE})) > 1:
        raise InvalidArgumentError(
            f"{function}: a rank uses one device, but has arrays on cuda:{devices[0]} and "
            f"cuda:{devices[1]}"
        )


def allocate(like: Data, dtype_number: int, device: int, shape: Shape) -> Data:
    """Uninitialised memory: a tensor or a NumPy array if `like` is one, and otherwise an Array."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if numpy is not None and isinstance(like, numpy.ndarray):
        return numpy.empty(shape, like.dtype)
    if torch is not None and isinstance(like, torch.Tensor):
        tensor = torch.empty(shape, dtype=like.dtype, device=like.device)
        # NumPy asks by itself. Small pages' faults would take longer than the reshard.
        if tensor.is_cpu and tensor.nbytes >= _HUGE_PAGES_FROM:
            _native.advise_huge_pages(tensor.data_ptr(), tensor.nbytes)
        return tensor
    if dtype_number < 0:
        raise InvalidArgumentError("no array of this type can be made; pass `out`")
    nbytes = math.prod(shape) * _native.element_bytes(dtype_number)
    if device == NO_DEVICE:
        raw = _native.allocate_private(nbytes)
    else:
        raw = _native.allocate_on_device(nbytes, device)
    return view_as(raw, shape, _native.DTYPES[dtype_number])


def in_library_of(like: Data, filled: Data) -> Data:
    """Hands an Array to the library that `like` comes from, if that follows the array API."""
    if isinstance(filled, _native.Array) and hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(filled)
    return filled


def quoted(name: str) -> str:
    """A user's text in quotes, with what would steer a terminal escaped."""
    shown = (
        each if each.isprintable() else each.encode("unicode_escape").decode() for each in name
    )
    return f'"{"".join(shown)}"'


def name_within(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)


def blame(error: Exception, function: str, name: str) -> None:
    """Puts the call and the array in front of one of our own errors."""
    if isinstance(error, Error | TypeError) and len(error.args) == 1:
        cause = str(error).removeprefix(f"{_native.ARRAYS}: ")
        error.args = (f"{function}: {quoted(name)}: {cause}" if name else f"{function}: {cause}",)


@contextlib.contextmanager
def blaming(function: str, name: str) -> Iterator[None]:
    """Does `blame` for a block. Loops over many arrays catch for themselves, which is faster."""
    try:
        yield
    except Exception as error:
        blame(error, function, name)
        raise
