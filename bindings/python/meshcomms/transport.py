"""One-sided reads and writes of other processes' memory, and messages, with no communicator."""

import itertools
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from . import _completion, _native
from ._arguments import Data, Timeout, natural, read_device
from ._native import MAX_NOTIFICATION_BYTES, SIGNAL_POLL_SECONDS, Work
from .errors import Error, InvalidArgumentError, OutOfRangeError, TimeoutError

__all__ = [
    "MAX_NOTIFICATION_BYTES",
    "Message",
    "RdmaMemory",
    "RdmaMemoryMutableView",
    "RdmaMemoryView",
    "RdmaPeer",
    "RdmaRemoteBuffer",
    "RdmaTransport",
]

_MAX_UINT64 = 2**64 - 1
_inbox_tokens = itertools.count(-1, -1)  # those of works are positive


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


# One buffer, or one for each layer of a cache, say, to all of which a batch then applies.
_Views: TypeAlias = RdmaMemoryView | Sequence[RdmaMemoryView]
_MutableViews: TypeAlias = RdmaMemoryMutableView | Sequence[RdmaMemoryMutableView]
_Remotes: TypeAlias = RdmaRemoteBuffer | Sequence[RdmaRemoteBuffer]


class Message(NamedTuple):
    """A message or a notification that has arrived. `sender` is the `id` of its transport."""

    sender: int
    data: bytes


class _Receiver:
    """A wait that times out or is cancelled loses nothing. Here a timeout of 0 does not wait."""

    _handle: _native.Transport | _native.Peer
    _token: int
    _timeout: float

    def recv(self, timeout: Timeout = None) -> Message:
        """The next message."""
        return self._take(False, timeout)

    def wait_notification(self, timeout: Timeout = None) -> Message:
        """The next notification."""
        return self._take(True, timeout)

    async def recv_async(self, timeout: Timeout = None) -> Message:
        return await self._take_async(False, timeout)

    async def wait_notification_async(self, timeout: Timeout = None) -> Message:
        return await self._take_async(True, timeout)

    def poll_notifications(self) -> list[Message]:
        """All the notifications that have arrived, perhaps none. It does not wait."""
        taken: list[Message] = []
        try:
            while found := self._handle.take(True, 0, 0):
                taken.append(Message(*found))
        except Error:
            if not taken:  # otherwise the next call raises it
                raise
        return taken

    def _take(self, is_notification: bool, timeout: Timeout) -> Message:
        for seconds in self._slices(is_notification, timeout):
            if found := self._handle.take(is_notification, seconds, 0):
                return Message(*found)
        raise self._timed_out(is_notification)

    async def _take_async(self, is_notification: bool, timeout: Timeout) -> Message:
        attempt = partial(self._handle.take, is_notification, 0, self._token)
        for seconds in self._slices(is_notification, timeout):
            found = self._handle.take(is_notification, 0, 0)
            if found := found or await _completion.attempt_async(self._token, attempt, seconds):
                return Message(*found)
        raise self._timed_out(is_notification)

    def _slices(self, is_notification: bool, timeout: Timeout) -> Iterator[float]:
        """Short waits, between which signals, a peer's end and `close` are noticed."""
        function = "wait_notification" if is_notification else "recv"
        limit = self._timeout if timeout is None else _native.read_timeout(function, timeout)
        deadline = time.monotonic() + limit
        while (left := deadline - time.monotonic()) > 0:
            yield min(left, SIGNAL_POLL_SECONDS)
        yield 0

    @staticmethod
    def _timed_out(is_notification: bool) -> TimeoutError:
        awaited = "wait_notification: no notification" if is_notification else "recv: no message"
        return TimeoutError(f"{awaited} arrived within the timeout")


class RdmaPeer(_Receiver):
    """A connection to another transport, from `RdmaTransport.add_peer`. It is thread-safe.

    Each call returns a `Work`, which is complete unless `async_op` is set. A transfer's `notify`
    goes to the peer as a notification once all of its bytes have moved, and not if it fails.
    Its receives take only what this peer sent, and raise once it is gone and nothing is left.
    """

    _handle: _native.Peer

    def __init__(self, handle: _native.Peer, token: int, timeout: float) -> None:
        self._handle, self._token, self._timeout = handle, token, timeout

    @property
    def id(self) -> int:
        """The `id` of the peer's transport."""
        return self._handle.id

    def connected(self) -> bool:
        """False once the connection has broken or is closed."""
        return self._handle.is_connected()

    def provider(self) -> str | None:
        """The path in use: "shm", "tcp", "verbs" or "ucx"."""
        return self._handle.provider()

    def write(
        self,
        view: _Views,
        remote: _Remotes,
        *,
        notify: Data | None = None,
        async_op: bool = False,
        timeout: Timeout = None,
    ) -> Work:
        """Copies all of `view` to the start of `remote`. Complete means visible there."""
        parts = _pair("write", True, view, remote)
        return self._handle.transfer(True, parts, None, notify, async_op, timeout)

    def read(
        self,
        view: _MutableViews,
        remote: _Remotes,
        *,
        notify: Data | None = None,
        async_op: bool = False,
        timeout: Timeout = None,
    ) -> Work:
        """Copies from the start of `remote` as many bytes as the shorter of the two has."""
        parts = _pair("read", False, view, remote)
        return self._handle.transfer(False, parts, None, notify, async_op, timeout)

    def write_pages(
        self,
        view: _Views,
        remote: _Remotes,
        page_bytes: int,
        local_pages: Data,
        remote_pages: Data,
        *,
        notify: Data | None = None,
        async_op: bool = False,
        timeout: Timeout = None,
    ) -> Work:
        """Copies page `local_pages[i]` of `view` to page `remote_pages[i]` of `remote`.

        Those are arrays, tensors or sequences of integers. If a page lies outside its buffer,
        this raises OutOfRangeError, and no byte moves.
        """
        size = natural("write_pages", "page_bytes", page_bytes, _MAX_UINT64)
        batch = size, local_pages, remote_pages, None
        parts = _pair("write_pages", True, view, remote)
        return self._handle.transfer(True, parts, batch, notify, async_op, timeout)

    def read_pages(
        self,
        view: _MutableViews,
        remote: _Remotes,
        page_bytes: int,
        local_pages: Data,
        remote_pages: Data,
        *,
        notify: Data | None = None,
        async_op: bool = False,
        timeout: Timeout = None,
    ) -> Work:
        """Like `write_pages`, the other way."""
        size = natural("read_pages", "page_bytes", page_bytes, _MAX_UINT64)
        batch = size, local_pages, remote_pages, None
        parts = _pair("read_pages", False, view, remote)
        return self._handle.transfer(False, parts, batch, notify, async_op, timeout)

    def write_batch(
        self,
        view: _Views,
        remote: _Remotes,
        local_offsets: Data,
        remote_offsets: Data,
        lengths: Data,
        *,
        notify: Data | None = None,
        async_op: bool = False,
        timeout: Timeout = None,
    ) -> Work:
        """Like `write_pages`, in bytes. `lengths` is an array, or one integer for all pieces."""
        batch = None, local_offsets, remote_offsets, lengths
        parts = _pair("write_batch", True, view, remote)
        return self._handle.transfer(True, parts, batch, notify, async_op, timeout)

    def read_batch(
        self,
        view: _MutableViews,
        remote: _Remotes,
        local_offsets: Data,
        remote_offsets: Data,
        lengths: Data,
        *,
        notify: Data | None = None,
        async_op: bool = False,
        timeout: Timeout = None,
    ) -> Work:
        """Like `write_batch`, the other way."""
        batch = None, local_offsets, remote_offsets, lengths
        parts = _pair("read_batch", False, view, remote)
        return self._handle.transfer(False, parts, batch, notify, async_op, timeout)

    def notify(self, data: Data, *, async_op: bool = False, timeout: Timeout = None) -> Work:
        """Sends a notification of up to MAX_NOTIFICATION_BYTES, with no transfer."""
        return self._handle.send(True, data, async_op, timeout)

    def send(self, data: Data, *, async_op: bool = False, timeout: Timeout = None) -> Work:
        """Sends the bytes of any buffer. A long message waits for the peer to receive."""
        return self._handle.send(False, data, async_op, timeout)

    def abort(self) -> None:
        """Breaks this connection, which fails its pending calls."""
        self._handle.abort()

    def close(self) -> None:
        """Waits for its pending calls, and disconnects."""
        self._handle.close()


def _pair(
    function: str, writes: bool, view: _Views, remote: _Remotes
) -> list[tuple[_native.Memory, int, int, tuple[int, int, int, int]]]:
    kind = RdmaMemoryView if writes else RdmaMemoryMutableView
    if isinstance(view, kind) and isinstance(remote, RdmaRemoteBuffer):
        return [(view._memory, view._offset, view._size, remote._remote)]
    if not isinstance(view, list | tuple) or not isinstance(remote, list | tuple):
        raise TypeError(
            f"{function} takes an {kind.__name__} and an RdmaRemoteBuffer, or a list of each, "
            f"not {type(view).__name__} and {type(remote).__name__}"
        )
    if len(view) != len(remote):
        raise InvalidArgumentError(
            f"{function}: there are {len(view)} views, but {len(remote)} remote buffers"
        )
    pairs = zip(view, remote, strict=True)
    return [part for near, far in pairs for part in _pair(function, writes, near, far)]


class RdmaTransport(_Receiver):
    """Serves this process's registered memory, and connects to peers. It is thread-safe.

    `add_peer` gives any number of peers. `connect` and the transfers here are torchcomms' calls,
    for one. Its receives take from anyone who has its URL. A `with` block closes it. `timeout` is
    the default for its calls.
    """

    _handle: _native.Transport

    def __init__(self, device: Any = "cpu", timeout: Timeout = None) -> None:
        read_device("RdmaTransport", device)
        self._handle = _native.Transport(timeout)
        self._token, self._timeout = next(_inbox_tokens), self._handle.timeout
        self._lock = threading.RLock()
        self._peers: dict[int, RdmaPeer] = {}
        self._peer: RdmaPeer | None = None  # that of `connect`

    @staticmethod
    def supported() -> bool:
        """Whether any path can be used here. None needs an RDMA NIC."""
        return _native.has_provider()

    @property
    def id(self) -> int:
        """A random number that names it among its peers. It is not secret."""
        return self._handle.id

    def bind(self) -> bytes:
        """The URL for its peers. It holds a secret: pass it on like a password."""
        return self._handle.address()

    def add_peer(self, peer_url: bytes | str, timeout: Timeout = None) -> RdmaPeer:
        """Connects. The peer's program takes no part, and need not connect back.

        While a peer stays connected, its URL gives the same object.
        """
        if not isinstance(peer_url, bytes | str):
            raise TypeError(f"connect: peer_url must be bytes, not {type(peer_url).__name__}")
        handle = _native.Peer(self._handle, os.fsencode(peer_url), timeout)
        with self._lock:
            peers = self.peers()
            peer = peers.setdefault(handle.id, RdmaPeer(handle, self._token, self._timeout))
            self._peers = peers
        return peer

    def peers(self) -> dict[int, RdmaPeer]:
        """Those that were added and are still connected, by `id`."""
        return {key: peer for key, peer in self._peers.items() if peer.connected()}

    def connect(self, peer_url: bytes | str, timeout: Timeout = None) -> int:
        """Adds the peer of this object's own `write` and `read`. Returns 0, or raises."""
        self._check_unconnected()
        peer = self.add_peer(peer_url, timeout)
        with self._lock:
            self._check_unconnected()
            self._peer = peer
        return 0

    def _check_unconnected(self) -> None:
        if self.connected():
            raise InvalidArgumentError(
                "connect: the transport has a peer already; use add_peer for more"
            )

    def connected(self) -> bool:
        """False before `connect`, and once the connection has broken; then it may connect again."""
        return self._peer is not None and self._peer.connected()

    def provider(self) -> str | None:
        """The path in use: "shm", "tcp", "verbs" or "ucx"."""
        return self._peer.provider() if self._peer else None

    def _only_peer(self, function: str) -> RdmaPeer:
        if self._peer is None:
            raise InvalidArgumentError(f"{function}: the transport has no peer; call connect first")
        return self._peer

    def write(self, view: RdmaMemoryView, remote: RdmaRemoteBuffer, timeout: Timeout = None) -> int:
        """Copies all of `view` to the start of `remote`. Returns 0 once it is visible there."""
        self._only_peer("write").write(view, remote, timeout=timeout)
        return 0

    def read(
        self, mutable_view: RdmaMemoryMutableView, remote: RdmaRemoteBuffer, timeout: Timeout = None
    ) -> int:
        """Copies from the start of `remote` as many bytes as the shorter has, and returns 0."""
        self._only_peer("read").read(mutable_view, remote, timeout=timeout)
        return 0

    def write_async(
        self, view: RdmaMemoryView, remote: RdmaRemoteBuffer, timeout: Timeout = None
    ) -> Work:
        return self._only_peer("write").write(view, remote, async_op=True, timeout=timeout)

    def read_async(
        self, mutable_view: RdmaMemoryMutableView, remote: RdmaRemoteBuffer, timeout: Timeout = None
    ) -> Work:
        return self._only_peer("read").read(mutable_view, remote, async_op=True, timeout=timeout)

    def abort(self) -> None:
        """Breaks the connection to every peer, which fails the pending calls."""
        self._handle.abort()

    def close(self) -> None:
        """Waits for pending calls, and stops serving its peers."""
        self._handle.close()

    def __enter__(self) -> "RdmaTransport":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            self.abort()
        self.close()
