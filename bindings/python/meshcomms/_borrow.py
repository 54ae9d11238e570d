"""Finds the memory of objects that lack the buffer protocol, for the extension to borrow."""

import ctypes
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from ._streams import current_stream
from .errors import InvalidArgumentError, NotSupportedError

if TYPE_CHECKING:
    import torch

_ON_DEVICE = (2, 13)  # DLPack's CUDA memory, and managed memory
_LEGACY_STREAM = 1  # DLPack forbids 0

_dtype_numbers: dict["torch.dtype", int] = {}


def describe(value: Any, any_order: bool, dtypes: tuple[str, ...]) -> object:
    """A tensor's fields, a DLPack capsule, or an exception that lacks only the argument's name."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _describe_tensor(value, torch.strided, any_order, dtypes)
    if not hasattr(value, "__dlpack__"):
        return TypeError(
            f"must be an array, a tensor, or a buffer or DLPack object, not {type(value).__name__}"
        )
    kind, device = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    # The producer makes this stream wait for its own.
    order = {"stream": current_stream(device) or _LEGACY_STREAM} if kind in _ON_DEVICE else {}
    try:
        try:
            return value.__dlpack__(max_version=(1, 1), copy=False, **order)
        except TypeError:  # from before DLPack 1.0
            return value.__dlpack__(**order)
    except BufferError as error:
        return InvalidArgumentError(f"does not lend its memory: {error}")


def _describe_tensor(
    tensor: "torch.Tensor", strided: "torch.layout", any_order: bool, dtypes: tuple[str, ...]
) -> object:
    """Not through DLPack, which is several times as slow, and refuses tensors that require grad."""
    if not (tensor.is_cpu or tensor.is_cuda):
        return NotSupportedError(f"is on {tensor.device}; only host and CUDA memory are supported")
    if tensor.layout is not strided or tensor.is_nested or tensor.is_quantized:
        return NotSupportedError("is sparse, nested or quantized; pass a dense tensor")
    span = nbytes = tensor.nbytes
    if not tensor.is_contiguous():
        if not any_order:
            return InvalidArgumentError("is not contiguous in row-major order; pass a copy that is")
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        span = tensor.itemsize * (1 + sum((length - 1) * stride for length, stride in steps))
    if tensor.is_conj() or tensor.is_neg():
        return InvalidArgumentError("is a lazy view; pass tensor.resolve_conj().resolve_neg()")
    try:
        storage = tensor.untyped_storage()
        address, start = tensor.data_ptr(), storage.data_ptr()
        has_memory = start != 0 and address + span <= start + storage.nbytes()
    except RuntimeError:
        storage, address, has_memory = None, 0, False
    if nbytes and not has_memory:
        return InvalidArgumentError("has no memory of its own; of a DTensor, pass to_local()")
    dtype = tensor.dtype
    if dtype not in _dtype_numbers:
        name = str(dtype).removeprefix("torch.")
        _dtype_numbers[dtype] = dtypes.index(name) if name in dtypes else -dtype.itemsize
    # The storage is held too, since `tensor.data = ...` would free it.
    return address, nbytes, _dtype_numbers[dtype], tensor, storage, tensor.get_device()


def pinning() -> tuple[int, dict[str, Callable[..., NoReturn]]]:
    """For the extension's Pin: the offset of a storage's `resizable` flag, and methods to hide."""
    movers = ("resize_", "_share_fd_cpu_", "_share_filename_cpu_", "_swap_data_ptr_")
    return _find_resizable_flag(), dict.fromkeys(movers, _refuse_move)


def _refuse_move(*_arguments: object, **_options: object) -> NoReturn:
    raise InvalidArgumentError(
        "cannot resize or share a storage while meshcomms uses it: do so beforehand, or first wait "
        "for its call, or end its registration or window"
    )


def _find_resizable_flag() -> int:
    """Torch clears that flag when it lends memory to NumPy, but Python cannot set it again.

    It follows the storage's size, and is found by probing a private storage.
    """
    torch = sys.modules["torch"]
    size, word = 12345, ctypes.sizeof(ctypes.c_int64)
    probe = torch.UntypedStorage(size, device="cpu")
    ends = range(word, 11 * word, word)
    end = next((at for at in ends if _int_at(probe._cdata + at - word) == size), None)
    for offset in range(end, end + word) if end else ():
        byte = ctypes.c_uint8.from_address(probe._cdata + offset)
        if byte.value == 1:
            byte.value = 0
            is_flag = not probe.resizable()
            byte.value = 1
            if is_flag:
                return offset
    raise NotSupportedError(
        f"cannot keep the storages of torch {torch.__version__} from being resized during a call: "
        "upgrade meshcomms, or use the PyTorch backend"
    )


def _int_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value
