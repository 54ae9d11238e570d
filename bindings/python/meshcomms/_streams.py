"""Which CUDA stream a call runs on, and how other streams wait for it."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ._arguments import natural
from .errors import NotSupportedError

if TYPE_CHECKING:
    import torch

_PER_THREAD = 2  # cudaStreamPerThread

_chosen: ContextVar[int | None] = ContextVar("meshcomms stream", default=None)


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    else:
        stream = getattr(stream, "native_handle", getattr(stream, "ptr", stream))
    handle = natural("use_stream", "stream", stream, 2**64 - 1)
    if handle == _PER_THREAD:
        raise NotSupportedError(
            "use_stream: the per-thread default stream is another one on the library's threads"
        )
    return handle


@contextlib.contextmanager
def use_stream(stream: Any) -> Iterator[None]:
    """Within the block, this thread's device calls go on `stream`, and return once they are there.

    It is a cudaStream_t as an integer, or a stream of torch, CuPy or cuda.core.
    """
    token = _chosen.set(_handle_of(stream))
    try:
        yield
    finally:
        _chosen.reset(token)


def is_chosen() -> bool:
    return _chosen.get() is not None


def _torch_stream(device: int) -> "torch.Stream | None":
    loaded = sys.modules.get("torch")
    if loaded is None or not loaded.cuda.is_initialized():
        return None
    if not hasattr(loaded.Stream, "native_handle"):
        raise NotSupportedError(f"device calls need torch 2.11 or later, not {loaded.__version__}")
    stream: torch.Stream = loaded.accelerator.current_stream(device)
    return stream


def _native_handle(stream: Any) -> int:
    return int(stream.native_handle)  # which torch's stubs lack


def current_stream(device: int) -> int:
    """That of use_stream, or else torch's, or else CUDA's default."""
    if (chosen := _chosen.get()) is not None:
        return chosen
    stream = _torch_stream(device)
    return 0 if stream is None else _native_handle(stream)


class CurrentStreamCall:
    """A call on torch's current stream, so the caching allocator needs no record_stream."""

    def __init__(self, stream: "torch.Stream") -> None:
        self.stream = stream

    def mark(self) -> None:
        """Runs once the call has been enqueued."""

    def join(self) -> None:
        """Makes the current stream wait for the call."""
        current = _torch_stream(self.stream.device_index)
        if current is not None and current != self.stream:
            current.wait_stream(self.stream)


class SideStreamCall(CurrentStreamCall):
    """A call on a side stream. Its tensors get record_stream only if nobody joins it."""

    def __init__(
        self, stream: "torch.Stream", origin: "torch.Stream", tensors: list["torch.Tensor"]
    ) -> None:
        super().__init__(stream)
        self._origin = origin
        self._tensors = [tensor.detach() for tensor in tensors]  # safe from `tensor.data = ...`

    def mark(self) -> None:
        self._end = self.stream.record_event()

    def join(self) -> None:
        current = _torch_stream(self.stream.device_index)
        if current is not None:
            current.wait_event(self._end)
        # Their memory goes back to the stream that made the call, so that one must have waited.
        if current == self._origin:
            self._tensors.clear()

    def __del__(self) -> None:
        for tensor in self._tensors:
            tensor.record_stream(self.stream)


class StreamSelector:
    """Chooses the streams of one communicator's device calls."""

    def __init__(self, high_priority: bool) -> None:
        self._priority = -1 if high_priority else 0
        self._side_streams: dict[int, torch.Stream] = {}

    def __call__(
        self, device: int, async_op: bool, tensors: list["torch.Tensor"] | None
    ) -> tuple[int, bool, CurrentStreamCall | None]:
        """The stream, whether a blocking call only enqueues, and what Work.wait then joins.

        `tensors` is None if any array is not torch's: its library's stream cannot be made to wait.
        """
        current = _torch_stream(device)
        if tensors is None or current is None or is_chosen():
            return current_stream(device), is_chosen(), None
        if not async_op:
            return _native_handle(current), True, CurrentStreamCall(current)
        if device not in self._side_streams:
            new_stream = sys.modules["torch"].Stream
            self._side_streams[device] = new_stream(current.device, priority=self._priority)
        side = self._side_streams[device]
        side.wait_stream(current)
        return _native_handle(side), True, SideStreamCall(side, current, tensors)
