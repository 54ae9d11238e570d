"""Arrays over the library's own memory."""

import math
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

from . import _native
from ._arguments import natural
from .errors import InvalidArgumentError

_MAX_DIMENSIONS = 64  # of a buffer


def empty(shape: SupportsIndex | Iterable[SupportsIndex], dtype: Any = "float32") -> Any:
    """Zeroed memory that peers reach without a copy, on this host or by RDMA. A local call.

    A torch dtype gives a tensor, a NumPy dtype an ndarray, and a name such as "bfloat16" an Array.
    The memory is freed with its last view. A forked child shares it with its parent.
    """
    lengths, nbytes = _measure(shape, dtype)
    return view_as(_native.allocate(nbytes), lengths, dtype)


def empty_on_device(shape: SupportsIndex | Iterable[SupportsIndex], dtype: Any, device: int) -> Any:
    if not (isinstance(dtype, str) or _is_torch(dtype)):
        raise TypeError(f"empty: on a device, dtype must be a name or torch's, not {dtype!r}")
    lengths, nbytes = _measure(shape, dtype)
    return view_as(_native.allocate_on_device(nbytes, device), lengths, dtype)


def _measure(shape: Any, dtype: Any) -> tuple[tuple[int, ...], int]:
    """The lengths, and the bytes."""
    is_single = not isinstance(shape, Iterable) or getattr(shape, "ndim", 1) == 0
    given: Any = [shape] if is_single else shape
    lengths = tuple(natural("empty", "a length", length, sys.maxsize) for length in given)
    size = element_bytes(dtype)
    if len(lengths) > _MAX_DIMENSIONS or size * math.prod(filter(None, lengths)) > sys.maxsize:
        raise InvalidArgumentError("empty: the shape is too large for an array")
    return lengths, size * math.prod(lengths)


def _is_torch(dtype: object) -> bool:
    return "torch" in sys.modules and isinstance(dtype, sys.modules["torch"].dtype)


def element_bytes(dtype: Any) -> int:
    if isinstance(dtype, str):
        if dtype not in _native.DTYPES:
            known = ", ".join(_native.DTYPES)
            raise InvalidArgumentError(f"dtype {dtype[:40]!r} is none of {known}")
        return _native.element_bytes(_native.DTYPES.index(dtype))
    if not _is_torch(dtype):
        if "numpy" not in sys.modules:
            raise TypeError(f"dtype must be a name, or NumPy's or torch's, not {dtype!r}")
        dtype = sys.modules["numpy"].dtype(dtype)
        if dtype.hasobject:
            raise InvalidArgumentError("Python objects cannot live in shared memory")
    return int(dtype.itemsize)


def view_as(raw: _native.Array, shape: tuple[int, ...], dtype: Any) -> Any:
    """The bytes of `raw`, as an array of the library that `dtype` comes from."""
    if isinstance(dtype, str):
        return raw._reinterpret(_native.DTYPES.index(dtype), shape)
    if not _is_torch(dtype):
        return sys.modules["numpy"].ndarray(shape, dtype, buffer=raw)
    torch = sys.modules["torch"]
    # Detached, so that autograd does not take it for a view of something else.
    return torch.from_dlpack(raw.__dlpack__()).view(dtype).view(shape).detach()


def dtype_of(data: Any, name: str) -> Any:
    """The dtype with which `view_as` gives something like `data`, whose type has this name."""
    dtype = getattr(data, "dtype", None)
    is_numpy = "numpy" in sys.modules and isinstance(data, sys.modules["numpy"].ndarray)
    return dtype if is_numpy or _is_torch(dtype) else name or "uint8"
