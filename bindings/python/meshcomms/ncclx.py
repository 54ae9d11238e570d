"""Extensions to a stock NCCL, on a communicator of their own or on one that the program has.

Arrays are CUDA tensors or DLPack objects on the communicator's device, and counts are in elements.
Calls run on the current stream, and ncclx.h has their full contracts.
"""

import contextlib
import json
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, TypeVar

from . import _comm, _creation, _native
from ._arguments import Data, natural, read_cuda_device
from ._base_comm import reason_to_abort
from ._memory import empty_on_device
from ._ops import ReduceOp
from .errors import AbortedError, Error, InvalidArgumentError, NotSupportedError
from .sharding._agreement import Agreement

__all__ = [
    "Comm",
    "Info",
    "Persistent",
    "Route",
    "Window",
    "empty",
    "get_unique_id",
    "info",
    "new_comm",
]

Hints: TypeAlias = Mapping[str, str | float | bool] | None

_Self = TypeVar("_Self", bound="_Registered")

# ncclx keeps one state for each ncclComm_t, so there is one Comm for each.
_by_handle: "weakref.WeakValueDictionary[int, Comm]" = weakref.WeakValueDictionary()
_adopted: "set[Comm]" = set()


class Info(NamedTuple):
    nccl_version: int  # such as 22809; 0 if none was found
    cuda_version: int  # the runtime's, such as 13000; 0 if none was found
    devices: int
    has_kernels: bool  # False if the library was built without nvcc
    has_windows: bool
    problem: str | None  # why no call can work here


class Route(NamedTuple):
    """Which tokens go to which ranks. The arrays are int64, and are read when a call runs."""

    indices: Data  # rows of `tokens`: those for rank 0, then those for rank 1, and so on
    send_counts: Data  # how many of them are for each rank
    recv_counts: Data  # rows from each rank: dispatch writes it, and combine reads it
    max_rows: int  # the most that any rank sends to any rank, on every rank; or 0, which waits
    max_copies: int = 1  # the most times that one token is listed


def info() -> Info:
    """Loads NCCL and the CUDA runtime, and says what it found. Import torch first to use its."""
    return Info(*_native.nccl_info())


def get_unique_id() -> bytes:
    """For one rank to make, and for all to pass to Comm.create."""
    return _native.nccl_unique_id()


def empty(shape: SupportsIndex | Iterable[SupportsIndex], dtype: Any, device: Any) -> Any:
    """Uninitialised memory that a window can expose: a tensor, or for a dtype's name an Array."""
    return empty_on_device(shape, dtype, read_cuda_device("empty", device))


def _torch_frees_and_goes_on() -> bool:
    """After a failure. In mode 1, which torchrun sets, torch ends the process as well."""

    def setting(name: str) -> str:
        return os.environ.get(f"TORCH_{name}", os.environ.get(name, "0")).lower()

    waits_block = setting("NCCL_BLOCKING_WAIT") in ("1", "y", "yes", "t", "true")
    return waits_block or setting("NCCL_ASYNC_ERROR_HANDLING") == "2"


class _Registered:
    """A buffer that NCCL knows, until it is freed, as by a `with` block, or its Comm is closed."""

    def __init__(self, comm: "Comm", number: int) -> None:
        self._comm = comm
        self._number = number

    def free(self) -> None:
        self._comm._native.free(self._number)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None:  # otherwise peers may never call; closing the Comm frees it
            self.free()


class Persistent(_Registered):
    """A collective whose output and stream are fixed. `free` waits for that stream."""

    def run(self, input: Data) -> None:
        """Fills the start of the output with an equal block from each rank."""
        self._comm._native.run_persistent(self._number, input)


class Window(_Registered):
    """Each rank's tensor, open to the others' puts. Every rank frees it, once none is pending."""

    def put_signal(self, source: Data, peer: int, offset: int = 0) -> None:
        """Copies a part of any window's tensor into the peer's at `offset`, and signals it."""
        self._comm._native.put_signal(self._number, source, peer, offset)

    def signal(self, peer: int) -> None:
        """Arrives after this rank's earlier puts to the peer."""
        self._comm._native.signal(self._number, peer, None)

    def wait_signal(self, peer: int, count: int = 1) -> None:
        """Holds the stream until the peer has sent this many more, on any of the Comm's windows."""
        self._comm._native.signal(
            self._number, peer, natural("wait_signal", "count", count, 2**31 - 1)
        )


class Comm:
    """An ncclComm_t, from new_comm, create, from_torch or from_handle.

    Each rank needs a thread of its own. A `with` block closes it, and first aborts it if the block
    raises.
    """

    def __init__(self, native: _native.NcclComm) -> None:
        self._resource = native
        self._is_freed: Callable[[], bool] | None = None  # by its other owner
        self.handle, self.rank, self.size, self.device = native.place()
        _by_handle[self.handle] = self

    @property
    def _native(self) -> _native.NcclComm:
        if self._close_if_freed():
            raise AbortedError("torch has aborted or destroyed the group of this communicator")
        return self._resource

    def _close_if_freed(self) -> bool:
        if is_freed := self._is_freed is not None and self._is_freed():
            self._close(is_freed)
        return is_freed

    def _close(self, is_freed: bool) -> None:
        self._is_freed = None
        _adopted.discard(self)
        if _by_handle.get(self.handle) is self:
            del _by_handle[self.handle]
        self._resource.close(is_freed)

    def __repr__(self) -> str:
        return f"<meshcomms.ncclx.Comm, rank {self.rank} of {self.size} on cuda:{self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a communicator cannot be pickled or copied")

    @classmethod
    def create(
        cls, size: int, unique_id: bytes, rank: int, device: Any, hints: Hints = None
    ) -> "Comm":
        """A new communicator, like ncclCommInitRank's. It returns when all ranks have joined."""
        number = read_cuda_device("create", device)
        if not isinstance(unique_id, bytes):
            raise TypeError(f"create: unique_id must be bytes, not {type(unique_id).__name__}")
        return cls(_native.create_nccl(size, unique_id, rank, number, hints))

    @classmethod
    def from_handle(cls, handle: int) -> "Comm":
        """On another owner's ncclComm_t. Close this before the owner destroys that."""
        address = natural("from_handle", "handle", handle, 2**64 - 1)
        if (comm := _by_handle.get(address)) is None or comm._close_if_freed():
            _adopted.add(comm := cls(_native.adopt_nccl(address)))
        return comm

    @classmethod
    def from_torch(cls, group: Any = None) -> "Comm":
        """On an NCCL process group, or the default one. It closes once the group has ended."""
        import torch

        group = torch.distributed.group.WORLD if group is None else group
        try:
            get_handle = group._get_backend(torch.device("cuda"))._comm_ptr
        except (AttributeError, RuntimeError):
            raise NotSupportedError("from_torch: that is not a process group on NCCL") from None
        if not (handle := get_handle()):
            raise InvalidArgumentError(
                "from_torch: the group has not started NCCL on the current device; "
                "pass device_id to init_process_group"
            )
        comm = cls.from_handle(handle)

        def is_freed() -> bool:
            try:
                if get_handle() == handle:
                    return False
                with torch.accelerator.device_index(comm.device):  # it answers for the current one
                    return bool(get_handle() != handle)
            except RuntimeError:  # after an abort
                return True

        comm._is_freed = is_freed
        if _torch_frees_and_goes_on():  # our watchdog might then be polling the handle
            comm.set_hint("watchdog", "off")
        return comm

    def close(self) -> None:
        """Waits for pending calls, and destroys the ncclComm_t unless that has another owner."""
        if not self._close_if_freed():
            self._close(False)

    def __enter__(self) -> "Comm":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if (reason := reason_to_abort(error)) is None:
            return self.close()
        self.abort(reason)
        with contextlib.suppress(Error):  # it would only report the abort
            self.close()

    def abort(self, reason: str = "") -> None:
        """Stops this rank's pending calls, NCCL's own too. Peers learn from NCCL, or time out."""
        if not self._close_if_freed():
            self._resource.abort(reason)

    def synchronize(self) -> None:
        """Waits for the current stream, up to the timeout, and raises what get_error would give."""
        self._native.synchronize()

    def get_error(self) -> Error | None:
        """What has aborted the communicator, or, once, bad input found on the device."""
        try:
            return self._native.error()
        except AbortedError as error:
            return error

    def set_hint(self, key: str, value: str | float | bool) -> None:
        self._native.set_hint(key, value)

    def get_hint(self, key: str) -> str:
        return self._native.get_hint(key)

    def dump(self) -> dict[str, Any]:
        """The state, with past, current and pending calls. It works while a call is stuck."""
        state: dict[str, Any] = json.loads(self._native.dump())
        return state

    def all_to_all_v(
        self,
        output: Data,
        input: Data,
        output_counts: Sequence[int],
        input_counts: Sequence[int],
        output_offsets: Sequence[int] | None = None,
        input_offsets: Sequence[int] | None = None,
        hints: Hints = None,
    ) -> None:
        """With counts on the host. Without offsets, the blocks are packed in rank order."""
        self._native.all_to_all_v(
            output, input, output_counts, input_counts, output_offsets, input_offsets, hints
        )

    def device_all_to_all_v(
        self,
        output: Data,
        input: Data,
        output_counts: Data,
        input_counts: Data,
        max_count: int = 0,
        hints: Hints = None,
    ) -> None:
        """With int64 counts on the device, which `max_count` bounds. With 0, it waits for them."""
        self._native.device_all_to_all_v(
            output, input, output_counts, input_counts, max_count, hints
        )

    def dispatch(self, experts: Data, tokens: Data, route: Route, hints: Hints = None) -> None:
        """Sends the listed rows of `tokens`, which arrive packed in `experts`, in rank order."""
        self._native.dispatch(experts, tokens, route, hints)

    def combine(
        self, tokens: Data, experts: Data, route: Route, weights: Data = None, hints: Hints = None
    ) -> None:
        """Sums the rows that return for each token. `weights` has a float32 for each index."""
        self._native.combine(tokens, experts, route, weights, hints)

    def all_reduce_reproducible(
        self, output: Data, input: Data, op: ReduceOp = ReduceOp.SUM, hints: Hints = None
    ) -> None:
        """Reduces in rank order, so the bits do not depend on the size. `output` may be `input`."""
        self._native.all_reduce_reproducible(output, input, op, hints)

    def all_reduce_sparse_block(
        self, output: Data, blocks: Data, offsets: Data, hints: Hints = None
    ) -> None:
        """Sums all ranks' blocks into zeros. Row i of `blocks` belongs at the int64 offsets[i]."""
        self._native.all_reduce_sparse_block(output, blocks, offsets, hints)

    def reduce_scatter_quantize(
        self,
        output: Data,
        input: Data,
        seed: Data,
        op: ReduceOp = ReduceOp.SUM,
        hints: Hints = None,
    ) -> None:
        """Sends float32 as bfloat16, rounded at random. Change the 64-bit `seed` between calls."""
        self._native.reduce_scatter_quantize(output, input, seed, op, hints)

    def all_gather_init(self, output: Data, hints: Hints = None) -> Persistent:
        """Each run gathers every rank's input."""
        return Persistent(self, self._native.init_persistent(True, output, hints))

    def all_to_all_init(self, output: Data, hints: Hints = None) -> Persistent:
        """Each run sends the r-th equal part of its input to rank r."""
        return Persistent(self, self._native.init_persistent(False, output, hints))

    def new_window(self, tensor: Data) -> Window:
        """A blocking collective, on a tensor from `empty` that has one size on every rank."""
        return Window(self, self._native.register_window(tensor))


def new_comm(device: Any, comm: _comm.Comm | None = None, hints: Hints = None) -> Comm:
    """A new communicator of the ranks of `comm`, or of the launcher's processes. A collective."""
    if comm is None:
        with _creation.new_comm(name="ncclx") as launched:
            return new_comm(device, launched, hints)
    with Agreement(comm, "new_comm"):
        number = read_cuda_device("new_comm", device)
        found = info()
        if found.problem:
            raise NotSupportedError(f"new_comm: {found.problem}")
        if number >= found.devices:
            raise InvalidArgumentError(f"new_comm: no cuda:{number} among {found.devices} devices")
        unique_id = bytearray(get_unique_id() if comm.get_rank() == 0 else _native.UNIQUE_ID_BYTES)
    comm.broadcast(unique_id, 0)
    return Comm.create(comm.get_size(), bytes(unique_id), comm.get_rank(), number, hints)
