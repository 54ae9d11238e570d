"""The transport "meshcomms" of torch.distributed._transport, which torch finds by its entry point.

It is outside meshcomms.torch, since it needs no compiler.
"""

import asyncio
import builtins
import contextlib
import math
import operator
import re
import threading
import weakref
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, Literal, TypeVar, cast

import torch
from torch.distributed import _transport as api

from . import _completion, _native
from .errors import Error, InvalidArgumentError, TimeoutError
from .transport import (
    MAX_NOTIFICATION_BYTES,
    Message,
    RdmaMemory,
    RdmaPeer,
    RdmaRemoteBuffer,
    RdmaTransport,
)

__all__ = ["Memory", "MemoryView", "MutableMemoryView", "RemoteBuffer", "TorchTransport"]

_Self = TypeVar("_Self", bound="_Range")
_DESCRIPTOR = re.compile(rb"meshcomms 1 ([0-9a-f]{16}) ([0-9]{1,20}) ([0-9]{1,20}) ([0-9a-f]{32})")


def _part(size: int, offset: int | None, length: int | None) -> tuple[int, int]:
    """Torch wants a ValueError, which our OutOfRangeError is not."""
    start = 0 if offset is None else operator.index(offset)
    count = size - start if length is None else operator.index(length)
    if start < 0 or count < 0 or start + count > size:
        raise InvalidArgumentError(f"offset {offset} and length {length} lie outside {size} bytes")
    return start, count


def _check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 <= timeout < math.inf:
        raise InvalidArgumentError(f"timeout is {timeout}, but must be finite and not negative")


def _name(identity: int) -> str:
    return f"{identity:016x}"


class _Range:
    def size(self) -> int:
        raise NotImplementedError

    def slice(self: _Self, offset: int | None = None, length: int | None = None) -> _Self:
        raise NotImplementedError

    def __getitem__(self: _Self, key: builtins.slice) -> _Self:
        if not isinstance(key, builtins.slice):
            raise TypeError(f"the index must be a slice of bytes, not {type(key).__name__}")
        chosen = range(self.size())[key]
        if chosen.step != 1:
            raise InvalidArgumentError(f"a slice's step must be 1, not {chosen.step}")
        return self.slice(chosen.start, len(chosen))


class RemoteBuffer(_Range):
    """A peer's registered bytes. Pass it on like a password."""

    def __init__(self, peer_id: str, remote: RdmaRemoteBuffer) -> None:
        self.peer_id = peer_id
        self._remote = remote

    def size(self) -> int:
        return self._remote.len

    def slice(self, offset: int | None = None, length: int | None = None) -> "RemoteBuffer":
        return RemoteBuffer(self.peer_id, self._remote.slice(*_part(self.size(), offset, length)))

    def serialize(self) -> bytes:
        remote = self._remote
        return f"meshcomms 1 {self.peer_id} {remote.ptr} {remote.len} {remote.access_key}".encode()

    @classmethod
    def deserialize(cls, data: bytes) -> "RemoteBuffer":
        if not (found := _DESCRIPTOR.fullmatch(data)):
            raise InvalidArgumentError("deserialize: this is not a remote buffer of meshcomms")
        remote = RdmaRemoteBuffer(int(found[2]), int(found[3]), found[4].decode())
        return cls(found[1].decode(), remote)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteBuffer) and self.serialize() == other.serialize()

    def __hash__(self) -> int:
        return hash(self.serialize())


class MemoryView(_Range):
    def __init__(self, memory: RdmaMemory, offset: int, length: int) -> None:
        self._memory, self._offset, self._length = memory, offset, length

    def size(self) -> int:
        return self._length

    def slice(self, offset: int | None = None, length: int | None = None) -> Any:
        start, count = _part(self._length, offset, length)
        return type(self)(self._memory, self._offset + start, count)


class MutableMemoryView(MemoryView):
    writable: Literal[True] = True


class Memory:
    """A registered tensor. It stays so until `unregister_memory` or `close`."""

    def __init__(self, peer_id: str, tensor: torch.Tensor) -> None:
        self._peer_id = peer_id
        self._memory = RdmaMemory(tensor)
        self._key = tensor.device, tensor.data_ptr(), tensor.nbytes

    def to_view(self, offset: int | None = None, length: int | None = None) -> MemoryView:
        return MemoryView(self._memory, *self._range(offset, length))

    def to_mutable_view(
        self, offset: int | None = None, length: int | None = None
    ) -> MutableMemoryView:
        return MutableMemoryView(self._memory, *self._range(offset, length))

    def to_remote_buffer(self, *, timeout: float | None = None) -> RemoteBuffer:
        return RemoteBuffer(self._peer_id, self._memory.to_remote_buffer())

    def _range(self, offset: int | None, length: int | None) -> tuple[int, int]:
        return _part(self._memory.to_remote_buffer().len, offset, length)


class _Work(api.Work):
    def __init__(self, work: _native.Work, timeout: float | None) -> None:
        super().__init__()
        self._work, self._timeout = work, timeout
        self._lock = threading.Lock()
        self._future: torch.futures.Future[list[torch.Tensor]] | None = None

    def is_completed(self) -> bool:
        try:
            return self._work.is_completed()
        except Error:
            return True

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None

    def exception(self) -> Any:
        try:
            self._work.is_completed()
        except Error as error:
            return error
        return None

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        self._work.wait(timeout or self._timeout)
        return True

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return []

    def get_future(self) -> Any:
        with self._lock:
            if self._future is not None:
                return self._future
            future = self._future = torch.futures.Future()

        def settle() -> None:
            try:
                self._work.wait_blocking()
            except Error as error:
                future.set_exception(cast(Any, error))
            else:
                future.set_result([])

        _completion.when_done(self._work, settle)
        return future


class TorchTransport(api.Transport):
    """`timeout` bounds each wait by default. A transfer goes on after that, and fails only after
    the longer of its timeout and MESHCOMMS_TIMEOUT."""

    def __init__(
        self, device: torch.device | str | None = None, *, timeout: float | None = None
    ) -> None:
        super().__init__(device)
        _check_timeout(timeout)
        self._default_timeout = timeout
        self._transport = RdmaTransport(self.device)
        self._peers: dict[str, RdmaPeer] = {}
        self._memories: dict[object, Memory] = {}
        self._works: weakref.WeakSet[_Work] = weakref.WeakSet()
        self._lock = threading.RLock()  # guards those two
        self._is_closed = False
        self._closing: threading.Thread | None = None
        self._close_error: Error | None = None

    @staticmethod
    def supported() -> bool:
        return RdmaTransport.supported()

    def _limit(self, timeout: float | None) -> float | None:
        _check_timeout(timeout)
        if self._is_closed:
            raise InvalidArgumentError("the transport has been closed")
        return self._default_timeout if timeout is None else timeout

    def bind(self, *, timeout: float | None = None) -> bytes:
        self._limit(timeout)
        return self._transport.bind()

    def connect(self, peer_url: bytes, *, timeout: float | None = None) -> int:
        limit = self._limit(timeout)
        peer = self._transport.add_peer(peer_url, 1e-9 if limit == 0 else limit)  # our 0 is None
        self._peers[_name(peer.id)] = peer
        return 0

    def connected(self) -> bool:
        return not self._is_closed and bool(self._transport.peers())

    @property
    def peer_id(self) -> str:
        return _name(self._transport.id)

    def _peer(self, name: str) -> RdmaPeer:
        if name not in self._peers:
            raise InvalidArgumentError(f"peer {name} is not connected; call connect with its URL")
        return self._peers[name]

    def register_memory(self, tensor: torch.Tensor, *, timeout: float | None = None) -> Memory:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"register_memory takes a tensor, not {type(tensor).__name__}")
        self._check_device(tensor.device)
        with self._lock:
            self._limit(timeout)
            key = tensor.device, tensor.data_ptr(), tensor.nbytes
            if key not in self._memories or not tensor.is_contiguous():  # which this refuses
                self._memories[key] = Memory(self.peer_id, tensor)
            return self._memories[key]

    def unregister_memory(self, memory: api.Memory, *, timeout: float | None = None) -> None:
        if not isinstance(memory, Memory) or memory._peer_id != self.peer_id:
            raise TypeError("unregister_memory takes what this transport's register_memory gave")
        with self._lock:
            self._limit(timeout)
            if any(
                cast(MemoryView, v)._memory is memory._memory for v in self._cuda_stream_views()
            ):
                raise InvalidArgumentError(
                    "unregister_memory: a CUDA stream or graph still uses it"
                )
            self._deregister([memory])

    def _check_transfer(
        self, local_buffer: api.MemoryView, remote_buffer: api.RemoteBuffer, *, mutable: bool
    ) -> None:
        kind = MutableMemoryView if mutable else MemoryView
        if not isinstance(local_buffer, kind) or not isinstance(remote_buffer, RemoteBuffer):
            raise TypeError(
                f"a transfer takes meshcomms' {kind.__name__} and RemoteBuffer, "
                f"not {type(local_buffer).__name__} and {type(remote_buffer).__name__}"
            )
        self._peer(remote_buffer.peer_id)
        if local_buffer.size() > remote_buffer.size():
            raise InvalidArgumentError(
                f"the view has {local_buffer.size()} bytes, "
                f"and the remote buffer only {remote_buffer.size()}"
            )

    def _start(
        self, call: Callable[..., _native.Work], async_op: bool, timeout: float | None
    ) -> int | api.Work:
        limit = self._limit(timeout)
        if limit is None and not async_op:
            call()
            return 0
        deadline = max(limit or 0, self._transport._timeout)
        work = _Work(call(async_op=True, timeout=deadline), limit)
        with self._lock:
            self._works.add(work)
        if async_op:
            return work
        work.wait()
        return 0

    def _deregister(self, memories: list[Memory]) -> None:
        for work in list(self._works):
            work.is_completed()  # a work keeps its memory until it has been seen to complete
        for memory in memories:
            memory._memory.deregister()
            if self._memories.get(memory._key) is memory:
                del self._memories[memory._key]

    def _transfer(
        self,
        writes: bool,
        local_buffer: Any,
        remote_buffer: Any,
        async_op: bool,
        timeout: float | None,
        notification: bytes | None,
    ) -> int | api.Work:
        self._check_transfer(local_buffer, remote_buffer, mutable=not writes)
        if notification is not None:
            self._check_notification(notification)
        peer = self._peer(remote_buffer.peer_id)
        view = local_buffer._memory.to_mutable_view(local_buffer._offset, local_buffer.size())
        move = peer.write if writes else peer.read
        call = partial(move, view, remote_buffer._remote, notify=notification)
        return self._start(call, async_op, timeout)

    def write(
        self,
        local_buffer: api.MemoryView,
        remote_buffer: api.RemoteBuffer,
        *,
        async_op: bool = False,
        timeout: float | None = None,
        notification: bytes | None = None,
    ) -> int | api.Work:
        return self._transfer(True, local_buffer, remote_buffer, async_op, timeout, notification)

    def read(
        self,
        local_buffer: api.MutableMemoryView,
        remote_buffer: api.RemoteBuffer,
        *,
        async_op: bool = False,
        timeout: float | None = None,
        notification: bytes | None = None,
    ) -> int | api.Work:
        return self._transfer(False, local_buffer, remote_buffer, async_op, timeout, notification)

    def max_notification_size(self) -> int:
        return MAX_NOTIFICATION_BYTES

    def send_notification(
        self, peer: str, payload: bytes, *, timeout: float | None = None
    ) -> api.Work:
        self._check_notification(payload)
        return cast(api.Work, self._start(partial(self._peer(peer).notify, payload), True, timeout))

    def _with_the_rest(self, first: Message) -> list[api.Notification]:
        taken = [first]
        with contextlib.suppress(Error):  # it has closed since, which the next wait reports
            taken += self._transport.poll_notifications()
        return [api.Notification(_name(sender), data) for sender, data in taken]

    def wait_notifications(self, *, timeout: float | None = None) -> list[api.Notification]:
        try:
            return self._with_the_rest(self._transport.wait_notification(self._limit(timeout)))
        except TimeoutError:
            return []

    async def wait_notifications_async(
        self, *, timeout: float | None = None
    ) -> list[api.Notification]:
        try:
            first = await self._transport.wait_notification_async(self._limit(timeout))
        except TimeoutError:
            return []
        return self._with_the_rest(first)

    def _release(self) -> None:
        try:
            self._transport.close()
            with self._lock:
                self._deregister(list(self._memories.values()))
        except Error as error:
            self._close_error = error

    def close(self, *, timeout: float | None = None) -> None:
        """Closing waits for pending transfers, so a thread does it, which may outlast `timeout`."""
        _check_timeout(timeout)
        self._close_cuda_streams()
        self._is_closed = True
        if (closing := self._closing) is None:
            self._close_error = None
            closing = threading.Thread(target=self._release, daemon=True)
            closing.start()
            self._closing = closing
        closing.join(self._default_timeout if timeout is None else timeout)
        if closing.is_alive():
            raise TimeoutError("close: transfers are still pending, and go on; call close again")
        if self._close_error:
            self._closing = None
            raise self._close_error

    async def close_async(self, *, timeout: float | None = None) -> None:
        _check_timeout(timeout)
        self._close_cuda_streams()
        self._is_closed = True
        await asyncio.to_thread(self.close, timeout=timeout)
