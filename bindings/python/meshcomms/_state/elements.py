"""The names of types of elements, as the library stores and compares them, and arrays of them.

They are torch's where torch has the type. NumPy's others are "numpy:" and what a .npy file says.
"""

import ast
import contextlib
import importlib
import importlib.util
import math
import sys
from collections.abc import Iterable
from typing import Any

from .. import _native
from .._arguments import Data
from .._memory import view_as
from ..errors import InvalidArgumentError, NotSupportedError
from ..sharding._values import Shape

_NUMPY = "numpy:"
_NUMBERS = {name: number for number, name in enumerate(_native.DTYPES)}
_PLAIN_KINDS = "biufc"

# Which library an array is of, in a letter.
TORCH, TORCH_ON_DEVICE, PARAMETER, FROZEN_PARAMETER, NUMPY, OTHER = "tcpfna"


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_ndarray(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def writing(arrays: Iterable[object]) -> contextlib.AbstractContextManager[Any]:
    """Torch writes to tensors that were made in inference mode only in that mode."""
    is_needed = any(is_tensor(each) and each.is_inference() for each in arrays)  # type: ignore[attr-defined]
    return sys.modules["torch"].inference_mode() if is_needed else contextlib.nullcontext()


def library_of(array: Any) -> str:
    if not is_tensor(array):
        return NUMPY if is_ndarray(array) else OTHER
    if isinstance(array, sys.modules["torch"].nn.Parameter):
        return PARAMETER if array.requires_grad else FROZEN_PARAMETER
    return TORCH_ON_DEVICE if array.is_cuda else TORCH


def _is_numpy_dtype(dtype: object) -> bool:
    return "numpy" in sys.modules and isinstance(dtype, sys.modules["numpy"].dtype)


def name_of(dtype: Any) -> str:
    """Of torch's or NumPy's dtype, or of an Array's name for its own."""
    if not _is_numpy_dtype(dtype):
        return str(dtype).removeprefix("torch.")
    if dtype.hasobject:
        raise InvalidArgumentError("it holds Python objects, which mean nothing to another process")
    if dtype.isbuiltin == 2:  # from ml_dtypes, whose names are torch's but for float8_e4m3 and such
        return str(dtype.name)
    if dtype.kind in _PLAIN_KINDS and dtype.isnative and dtype.name in _NUMBERS:
        return str(dtype.name)
    return _NUMPY + (str(dtype.str) if dtype.names is None else repr(dtype.descr))


def lend(role: str, arrays: list[Data], writes: bool) -> tuple[_native.Parts, str]:
    """Their memory, and the name of their type."""
    dtype = getattr(arrays[0], "dtype", None)
    if not is_ndarray(arrays[0]):
        parts = _native.Parts(role, arrays, writes, None)
        if parts.dtype >= 0:
            return parts, _native.DTYPES[parts.dtype]
        return parts, f"{-parts.dtype} bytes" if dtype is None else name_of(dtype)
    name = name_of(dtype)
    if dtype.kind in _PLAIN_KINDS and dtype.isbuiltin != 2:  # type: ignore[union-attr]
        return _native.Parts(role, arrays, writes, None), name
    # NumPy lends no dates, and none of the types that other packages define.
    if any(getattr(array, "dtype", None) != dtype for array in arrays):
        raise InvalidArgumentError(f"{role} has parts of different types")
    as_bytes = [array.view(f"V{array.itemsize}", sys.modules["numpy"].ndarray) for array in arrays]
    return _native.Parts(role, as_bytes, writes, _NUMBERS.get(name)), name


def numpy_dtype(name: str) -> Any:
    numpy = importlib.import_module("numpy")
    if name.startswith(_NUMPY):
        text = name.removeprefix(_NUMPY)
        dtype = numpy.lib.format.descr_to_dtype(ast.literal_eval(text) if text[0] == "[" else text)
        if dtype.hasobject:
            raise NotSupportedError(f"the type {name!r} holds Python objects")
        return dtype
    if name in _NUMBERS and hasattr(numpy, name):
        return numpy.dtype(name)
    has_more = importlib.util.find_spec("ml_dtypes") is not None
    kind = getattr(importlib.import_module("ml_dtypes"), name, None) if has_more else None
    return numpy.dtype(kind) if isinstance(kind, type) else None


def torch_dtype(name: str) -> Any:
    torch = importlib.import_module("torch")
    dtype = vars(torch).get(name)
    return dtype if isinstance(dtype, torch.dtype) else None


def is_only_numpys_float(name: str) -> bool:
    """Big-endian and extended floats, which NumPy casts and the library does not."""
    return name.startswith(_NUMPY) and name[len(_NUMPY) + 1 :][:1] in ("f", "c")


def shape_of(stored: Shape, name: str) -> Shape:
    """Without the dimension that the library adds for an element of several parts."""
    if name in _NUMBERS:
        return stored[:-1] if name.startswith("complex") else stored
    if name.startswith(_NUMPY):
        return stored if numpy_dtype(name).itemsize == 1 else stored[:-1]
    dtype = vars(sys.modules.get("torch", sys)).get(name)
    is_wide = getattr(dtype, "itemsize", 1) != 1 or name in ("bits16", "bcomplex32")
    return stored[:-1] if is_wide else stored


def is_only_safetensors(name: str) -> bool:
    """Packed floats of 6 bits, and the dtypes of later releases, which are read as uint8."""
    return name.endswith("_packed") or name.isupper()


def allocate(shape: Shape, name: str, library: str | None) -> Data:
    """Host memory of that library, or of the first that has the type."""
    name = "uint8" if is_only_safetensors(name) else name
    choices = [library] if library else [TORCH, NUMPY, OTHER]
    for choice in choices:
        if choice == OTHER and name in _NUMBERS:
            nbytes = math.prod(shape) * _native.element_bytes(_NUMBERS[name])
            return view_as(_native.allocate_private(nbytes), shape, name)
        module = "numpy" if choice in (NUMPY, OTHER) else "torch"
        if library or module in sys.modules or importlib.util.find_spec(module):
            dtype = numpy_dtype(name) if module == "numpy" else torch_dtype(name)
            if dtype is not None:
                return _empty(sys.modules[module], shape, dtype, choice)
    raise NotSupportedError(f"no array of the type {name!r} can be made; give a template")


def _empty(module: Any, shape: Shape, dtype: Any, library: str) -> Data:
    if module.__name__ == "numpy":
        return module.empty(shape, dtype)
    tensor = module.empty(shape, dtype=dtype, device="cpu")
    is_parameter = library in (PARAMETER, FROZEN_PARAMETER)
    return module.nn.Parameter(tensor, library == PARAMETER) if is_parameter else tensor
