"""One-sided access to a buffer of each rank."""

import copy
import enum
import math
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arguments import Data, Hints, Timeout
from ._memory import dtype_of, element_bytes, view_as
from ._native import Work
from .errors import InvalidArgumentError, MismatchError, NotSupportedError

_UNREGISTERED = 0  # the extension numbers windows from 1


class TorchCommWinAccessType(enum.Enum):
    WIN_ACCESS_TYPE_UNIFIED = 0  # map_remote_tensor works
    WIN_ACCESS_TYPE_SEPARATE = 1


@dataclass
class TorchCommWindowAttr:
    access_type: TorchCommWinAccessType = TorchCommWinAccessType.WIN_ACCESS_TYPE_SEPARATE


class Window:
    """Exposes a tensor of each rank to the others' puts and gets. Comm.new_window makes one."""

    def __init__(self, comm: _native.Comm) -> None:
        self._comm = comm
        self._number = _UNREGISTERED
        self._tensor: Data = None
        self._shape: tuple[int, ...] = ()
        self._dtype: Any = None
        self._nbytes = 0

    def __copy__(self) -> "Window":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Window":
        """A window on a copy of the tensor. If there is one, this is a blocking collective."""
        clone = memo[id(self)] = Window(self._comm)
        if self._tensor is not None:
            clone.tensor_register(copy.deepcopy(self._tensor, memo))
        return clone

    def tensor_register(self, tensor: Data, owning: bool = True) -> None:
        """A blocking collective. Sizes may differ. The tensor is held, whatever `owning` says."""
        if self._number != _UNREGISTERED:
            raise InvalidArgumentError("tensor_register: the window has a tensor already")
        shape, dtype_name, nbytes = _native.inspect_output("tensor_register", "tensor", tensor)
        self._number = self._comm.create_window(tensor)
        self._tensor, self._shape, self._nbytes = tensor, shape, nbytes
        self._dtype = dtype_of(tensor, dtype_name)

    def tensor_deregister(self) -> None:
        """A blocking collective, which ends every rank's transfers first."""
        number, self._number = self._number, _UNREGISTERED
        self._tensor, self._shape, self._dtype, self._nbytes = None, (), None, 0
        self._comm.free_window(number)

    @property
    def shape(self) -> list[int]:
        return list(self._shape)

    @property
    def dtype(self) -> Any:
        return self._dtype

    @property
    def device(self) -> Any:
        """The tensor's, which is always the host."""
        return getattr(self._tensor, "device", "cpu")

    def get_attr(self, peer_rank: int) -> TorchCommWindowAttr:
        """Tells whether map_remote_tensor can reach that rank's tensor."""
        try:
            self._comm.map_window(self._number, peer_rank)
        except NotSupportedError:
            return TorchCommWindowAttr(TorchCommWinAccessType.WIN_ACCESS_TYPE_SEPARATE)
        return TorchCommWindowAttr(TorchCommWinAccessType.WIN_ACCESS_TYPE_UNIFIED)

    def get_size(self) -> int:
        """The bytes that this rank exposes."""
        return self._nbytes

    def get_tensor(self) -> Data:
        return self._tensor

    def put(
        self,
        tensor: Data,
        dst_rank: int,
        target_offset_nelems: int,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Copies into the peer's tensor. Complete means visible there."""
        return self._comm.transfer(
            self._number, True, tensor, dst_rank, target_offset_nelems, async_op, timeout
        )

    def get(
        self,
        tensor: Data,
        src_rank: int,
        target_offset_nelems: int,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Fills `tensor` from the peer's."""
        return self._comm.transfer(
            self._number, False, tensor, src_rank, target_offset_nelems, async_op, timeout
        )

    def signal(
        self, peer_rank: int, async_op: bool = False, hints: Hints = None, timeout: Timeout = None
    ) -> Work:
        """Reaches the peer after this rank's earlier puts and gets with it, pending ones too."""
        return self._comm.signal(self._number, True, peer_rank, async_op, timeout)

    def wait_signal(
        self, peer_rank: int, async_op: bool = False, hints: Hints = None, timeout: Timeout = None
    ) -> Work:
        """Takes one of the peer's signals."""
        return self._comm.signal(self._number, False, peer_rank, async_op, timeout)

    def map_remote_tensor(self, rank: int) -> Data:
        """The tensor of a rank on this host, which must come from `empty`, for loads and stores.

        It has the kind and type of this rank's, and its shape too if the sizes are equal; otherwise
        it is flat. When the window ends, it is cut off from the peer, and holds zeros.
        """
        raw = self._comm.map_window(self._number, rank)
        if raw is None:
            return self._tensor
        length, rest = divmod(raw.nbytes, element_bytes(self._dtype))
        if rest:
            raise MismatchError(f"map_remote_tensor: rank {rank}'s tensor has another type", [rank])
        shape = self._shape if length == math.prod(self._shape) else (length,)
        return view_as(raw, shape, self._dtype)
