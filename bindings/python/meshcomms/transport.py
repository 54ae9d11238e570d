"""One-sided reads and writes of another process's memory, with no communicator."""

import os
import re
from typing import Any

from . import _native
from ._arguments import Data, Timeout, natural, read_device
from ._native import Work
from .errors import InvalidArgumentError, OutOfRangeError

__all__ = [
    "RdmaMemory",
    "RdmaMemoryMutableView",
    "RdmaMemoryView",
    "RdmaRemoteBuffer",
    "RdmaTransport",
]

_MAX_UINT64 = 2**64 - 1


def _part(function: str, offset: int | None, length: int | None, total: int) -> tuple[int, int]:
    start = 0 if offset is None else natural(function, "offset", offset, _MAX_UINT64)
    size = (
        max(total - start, 0)
        if length is None
        else natural(function, "length", length, _MAX_UINT64)
    )
    if start + size > total:
        raise OutOfRangeError(f"{function}: {size} bytes from {start} pass the end, at {total}")
    return start, size


class RdmaRemoteBuffer:
    """What a peer needs to reach registered memory. It pickles; pass it on like a password."""

    __slots__ = ("_remote",)

    def __init__(self, ptr: int, len: int, access_key: str) -> None:
        function = "RdmaRemoteBuffer"
        if not isinstance(access_key, str) or not re.fullmatch("[0-9a-f]{32}", access_key):
            raise InvalidArgumentError(f"{function}: access_key is not from to_remote_buffer")
        address = natural(function, "ptr", ptr, _MAX_UINT64)
        size = natural(function, "len", len, _MAX_UINT64 - address)
        self._remote = address, size, int(access_key[:16], 16), int(access_key[16:], 16)

    @property
    def ptr(self) -> int:
        return self._remote[0]

    @property
    def len(self) -> int:
        return self._remote[1]

    @property
    def access_key(self) -> str:
        return f"{self._remote[2]:016x}{self._remote[3]:016x}"

    def slice(self, offset: int | None = None, length: int | None = None) -> "RdmaRemoteBuffer":
        """A part of these bytes."""
        start, size = _part("slice", offset, length, self.len)
        return RdmaRemoteBuffer(self.ptr + start, size, self.access_key)

    def __getstate__(self) -> tuple[int, int, str]:
        return self.ptr, self.len, self.access_key

    def __reduce__(self) -> tuple[Any, ...]:
        return RdmaRemoteBuffer, self.__getstate__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RdmaRemoteBuffer) and self._remote == other._remote

    def __hash__(self) -> int:
        return hash(self._remote)

    def __repr__(self) -> str:
        return f"<RdmaRemoteBuffer of {self.len} bytes at {self.ptr:#x}>"


class RdmaMemoryView:
    """Registered bytes to write from. It keeps their registration alive."""

    __slots__ = ("_memory", "_offset", "_size")

    def __init__(self, memory: _native.Memory, offset: int, size: int) -> None:
        self._memory = memory
        self._offset = offset
        self._size = size

    def size(self) -> int:
        """In bytes."""
        return self._size


class RdmaMemoryMutableView(RdmaMemoryView):
    """Registered bytes that may also be read into."""

    __slots__ = ()


class RdmaMemory:
    """Registers an array for every transport of the process, until it and its views are dropped.

    Peers may read and write it; if the array is read-only, only read. `cache_reg` has no effect.
    An array on a CUDA device needs an RDMA NIC, which ignores stream order.
    """

    def __init__(self, tensor: Data, cache_reg: bool = False) -> None:
        self._handle = _native.Memory(tensor)

    def to_view(self, offset: int | None = None, length: int | None = None) -> RdmaMemoryView:
        """Offset and length are in bytes."""
        return RdmaMemoryView(self._handle, *_part("to_view", offset, length, self._handle.nbytes))

    def to_mutable_view(
        self, offset: int | None = None, length: int | None = None
    ) -> RdmaMemoryMutableView:
        if not self._handle.is_writable:
            raise InvalidArgumentError("to_mutable_view: the memory is read-only")
        part = _part("to_mutable_view", offset, length, self._handle.nbytes)
        return RdmaMemoryMutableView(self._handle, *part)

    def to_remote_buffer(self) -> RdmaRemoteBuffer:
        """Valid as long as the registration, which it does not keep alive."""
        address, first, second = self._handle.remote()
        return RdmaRemoteBuffer(address, self._handle.nbytes, f"{first:016x}{second:016x}")

    def reused_registration(self) -> bool:
        """False: there is no registration cache."""
        return False

    def deregister(self) -> None:
        """Ends the registration now. Afterwards no peer's write lands in the array."""
        self._handle.deregister()


class RdmaTransport:
    """A connection to one peer, over the best path that they share. It is thread-safe.

    A `with` block closes it. `timeout` is the default for its calls.
    """

    def __init__(self, device: Any = "cpu", timeout: Timeout = None) -> None:
        read_device("RdmaTransport", device)
        self._handle = _native.Transport(timeout)

    @staticmethod
    def supported() -> bool:
        """Whether any path can be used here. None needs an RDMA NIC."""
        return _native.has_provider()

    def bind(self) -> bytes:
        """The URL for the peer's `connect`. It holds a secret: pass it on like a password."""
        return self._handle.address()

    def connect(self, peer_url: bytes | str, timeout: Timeout = None) -> int:
        """Returns 0, or raises. The peer's program takes no part, and need not connect back."""
        if not isinstance(peer_url, bytes | str):
            raise TypeError(f"connect: peer_url must be bytes, not {type(peer_url).__name__}")
        self._handle.connect(os.fsencode(peer_url), timeout)
        return 0

    def connected(self) -> bool:
        """False before `connect`, and once the connection has broken; then it may connect again."""
        return self._handle.is_connected()

    def provider(self) -> str | None:
        """The path in use: "shm", "tcp", "verbs" or "ucx"."""
        return self._handle.provider()

    def write(self, view: RdmaMemoryView, remote: RdmaRemoteBuffer, timeout: Timeout = None) -> int:
        """Copies all of `view` to the start of `remote`. Returns 0 once it is visible there."""
        self._transfer(True, view, remote, False, timeout)
        return 0

    def read(
        self, mutable_view: RdmaMemoryMutableView, remote: RdmaRemoteBuffer, timeout: Timeout = None
    ) -> int:
        """Copies all of `remote` to the start of `mutable_view`, and returns 0."""
        self._transfer(False, mutable_view, remote, False, timeout)
        return 0

    def write_async(
        self, view: RdmaMemoryView, remote: RdmaRemoteBuffer, timeout: Timeout = None
    ) -> Work:
        return self._transfer(True, view, remote, True, timeout)

    def read_async(
        self, mutable_view: RdmaMemoryMutableView, remote: RdmaRemoteBuffer, timeout: Timeout = None
    ) -> Work:
        return self._transfer(False, mutable_view, remote, True, timeout)

    def _transfer(
        self,
        writes: bool,
        view: RdmaMemoryView,
        remote: RdmaRemoteBuffer,
        async_op: bool,
        timeout: Timeout,
    ) -> Work:
        kind = RdmaMemoryView if writes else RdmaMemoryMutableView
        if not isinstance(view, kind) or not isinstance(remote, RdmaRemoteBuffer):
            raise TypeError(
                f"{'write' if writes else 'read'} takes an {kind.__name__} and an "
                f"RdmaRemoteBuffer, not {type(view).__name__} and {type(remote).__name__}"
            )
        return self._handle.transfer(
            writes, view._memory, view._offset, view._size, remote._remote, async_op, timeout
        )

    def abort(self) -> None:
        """Breaks the connection, which fails its pending calls."""
        self._handle.abort()

    def close(self) -> None:
        """Waits for pending calls, and stops serving the peer."""
        self._handle.close()

    def __enter__(self) -> "RdmaTransport":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            self.abort()
        self.close()
