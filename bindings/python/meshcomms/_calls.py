"""A communicator's collectives and messages."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from . import _native
from ._arguments import Data, Hints, Timeout
from ._native import Status, Work
from ._ops import ReduceOp
from ._options import CallOptions
from .errors import InvalidArgumentError


class P2POpType(enum.Enum):
    SEND = 0
    RECV = 1


@dataclass(eq=False)
class P2POp:
    """A message of a batch."""

    type: P2POpType
    tensor: Data
    peer: int | None
    tag: int | None = 0
    status: Status | None = None


class BatchSendRecv:
    """Sends and receives that progress together, so that an exchange cannot deadlock."""

    def __init__(self, comm: _native.Comm) -> None:
        self._comm = comm
        self.ops: list[P2POp] = []

    def send(self, tensor: Data, dst: int, *, tag: int = 0) -> None:
        self.ops.append(P2POp(P2POpType.SEND, tensor, dst, tag))

    def recv(
        self, tensor: Data, src: int | None, *, tag: int | None = 0, status: Status | None = None
    ) -> None:
        self.ops.append(P2POp(P2POpType.RECV, tensor, src, tag, status))

    def issue(
        self,
        async_op: bool = False,
        hints: Hints | CallOptions = None,
        timeout: Timeout = None,
        *,
        options: CallOptions | None = None,
    ) -> Work:
        """Starts all that have been added, in order. A batch may be issued again.

        As in torchcomms, `options` may also stand in the place of `hints`.
        """
        options = hints if isinstance(hints, CallOptions) else options
        if timeout is None and options is not None:
            timeout = options.timeout
        messages = []
        for op in self.ops:
            if not isinstance(op.type, P2POpType):
                raise TypeError(f"issue: an op's type must be a P2POpType, not {op.type!r}")
            messages.append((op.type is P2POpType.SEND, op.tensor, op.peer, op.tag, op.status))
        return self._comm.batch(messages, async_op, timeout)


class AllGatherPHandle:
    """The output and timeout of a persistent all-gather."""

    def __init__(self, comm: _native.Comm, output: Data, timeout: Timeout) -> None:
        _native.inspect_output("all_gather_p_init", "output", output)
        self._comm: _native.Comm | None = comm
        self._output = output
        self._timeout = timeout


class Calls:
    """The part of Comm that moves data.

    Each call blocks, unless `async_op` is True, and returns a Work. Until that has completed, its
    buffers are the library's, which keeps them alive. `hints` only tune other backends.

    On CUDA tensors, torch's current stream waits in place of this thread.
    """

    _handle: _native.Comm

    def barrier(self, async_op: bool = False, hints: Hints = None, timeout: Timeout = None) -> Work:
        """Completes once every rank has called it."""
        return self._handle.barrier(async_op, timeout)

    def broadcast(
        self,
        tensor: Data,
        root: int,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Copies the root's `tensor` into every other rank's."""
        return self._handle.broadcast(tensor, root, async_op, timeout)

    def all_reduce(
        self,
        tensor: Data,
        op: ReduceOp = ReduceOp.SUM,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Reduces in place. Every rank gets the same bits."""
        return self._handle.all_reduce(tensor, op, async_op, timeout)

    def reduce(
        self,
        tensor: Data,
        root: int,
        op: ReduceOp = ReduceOp.SUM,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Reduces into the root's `tensor`, and leaves the others' alone."""
        return self._handle.reduce(tensor, root, op, async_op, timeout)

    def all_gather(
        self,
        tensor_list: Sequence[Data],
        tensor: Data,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Fills `tensor_list[r]` with rank r's `tensor`. All have one size."""
        return self._handle.all_gather(False, tensor_list, tensor, async_op, timeout)

    def all_gather_v(
        self,
        tensor_list: Sequence[Data],
        tensor: Data,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Like all_gather, with a size for each rank."""
        return self._handle.all_gather(True, tensor_list, tensor, async_op, timeout)

    def all_gather_single(
        self,
        output: Data,
        input: Data,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Fills `output` with every rank's `input`, in rank order."""
        return self._handle.all_gather_single(output, input, async_op, timeout)

    def reduce_scatter(
        self,
        output: Data,
        input_list: Sequence[Data],
        op: ReduceOp = ReduceOp.SUM,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Reduces every rank's `input_list[r]` into rank r's `output`. All have one size."""
        return self._handle.reduce_scatter(False, output, input_list, op, async_op, timeout)

    def reduce_scatter_v(
        self,
        output: Data,
        input_list: Sequence[Data],
        op: ReduceOp = ReduceOp.SUM,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Like reduce_scatter, with a size for each rank."""
        return self._handle.reduce_scatter(True, output, input_list, op, async_op, timeout)

    def reduce_scatter_single(
        self,
        output: Data,
        input: Data,
        op: ReduceOp = ReduceOp.SUM,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Reduces the r-th equal part of every rank's `input` into rank r's `output`."""
        return self._handle.reduce_scatter_single(output, input, op, async_op, timeout)

    def all_to_all(
        self,
        output_tensor_list: Sequence[Data],
        input_tensor_list: Sequence[Data],
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Sends input r to rank r, and receives output r from it. Sizes may differ."""
        return self._handle.all_to_all(output_tensor_list, input_tensor_list, async_op, timeout)

    def all_to_all_single(
        self,
        output: Data,
        input: Data,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Like all_to_all, with equal parts of one buffer."""
        return self._handle.all_to_all_single(output, input, async_op, timeout)

    def all_to_all_v_single(
        self,
        output: Data,
        input: Data,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Like all_to_all, with parts of one buffer, cut along its first dimension."""
        return self._handle.all_to_all_v_single(
            output, input, output_split_sizes, input_split_sizes, async_op, timeout
        )

    def scatter(
        self,
        output_tensor: Data,
        input_tensor_list: Sequence[Data] | None,
        root: int,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Copies the root's input r into rank r's output. Other ranks' lists are ignored."""
        return self._handle.scatter(
            False, output_tensor, input_tensor_list, root, async_op, timeout
        )

    def gather(
        self,
        output_tensor_list: Sequence[Data] | None,
        input_tensor: Data,
        root: int,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Copies rank r's input into the root's output r. Other ranks' lists are ignored."""
        return self._handle.gather(False, output_tensor_list, input_tensor, root, async_op, timeout)

    def gather_single(
        self,
        output: Data,
        input: Data,
        root: int,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Fills the root's `output` with every rank's `input`. Other ranks' are ignored."""
        return self._handle.gather_single(output, input, root, async_op, timeout)

    def send(
        self,
        tensor: Data,
        dst: int,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
        *,
        tag: int = 0,
    ) -> Work:
        """Completes when `tensor` may be reused, which may take the matching recv."""
        return self._handle.send(tensor, dst, tag, async_op, timeout)

    def recv(
        self,
        tensor: Data,
        src: int | None,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
        *,
        tag: int | None = 0,
        status: Status | None = None,
    ) -> Work:
        """Takes the next message with this source and tag, which may be ANY_SOURCE and ANY_TAG.

        It must have this size and type, except that with a `status` it may be shorter.
        """
        return self._handle.recv(tensor, src, tag, status, async_op, timeout)

    def batch_op_create(self) -> BatchSendRecv:
        return BatchSendRecv(self._handle)

    def all_gather_p_init(
        self, output: Data, hints: Hints = None, timeout: Timeout = None
    ) -> AllGatherPHandle:
        """Fixes the output, and the default timeout, of all_gather_p_exec. A local call."""
        return AllGatherPHandle(self._handle, output, timeout)

    def all_gather_p_exec(
        self,
        handle: AllGatherPHandle,
        input: Data,
        async_op: bool = False,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> Work:
        """Does all_gather_single into the handle's output."""
        self._check_handle("all_gather_p_exec", handle)
        timeout = handle._timeout if timeout is None else timeout
        return self._handle.all_gather_single(handle._output, input, async_op, timeout)

    def all_gather_p_free(self, handle: AllGatherPHandle) -> None:
        """Lets go of the output. Calls that were started go on."""
        self._check_handle("all_gather_p_free", handle)
        handle._comm = handle._output = None

    def _check_handle(self, function: str, handle: AllGatherPHandle) -> None:
        if not isinstance(handle, AllGatherPHandle) or handle._comm is not self._handle:
            raise InvalidArgumentError(f"{function}: handle is freed, or not this communicator's")
