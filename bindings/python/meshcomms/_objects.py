"""Collectives and messages on Python objects, and on the bytes that they are pickled to."""

import pickle
from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from . import _native
from ._arguments import Timeout, natural
from ._native import Status, Work
from .errors import InvalidArgumentError, TruncatedError

_FIRST_TRY_BYTES = 1 << 16

Bytes = bytes | bytearray | memoryview


def _lengths(values: Sequence[int]) -> "array[int]":
    return array("q", values)


def _cut(lengths: Sequence[int]) -> list[memoryview]:
    whole = memoryview(bytearray(sum(lengths)))
    return [whole[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


def is_root(function: str, comm: _native.Comm, root: int) -> bool:
    comm.check_open(function)
    return natural(function, "root", root, comm.size - 1) == comm.rank


def check_one_per_rank(what: str, comm: _native.Comm, items: Sequence[Any] | None) -> Sequence[Any]:
    comm.check_open(what.partition(":")[0])
    if items is None or len(items) != comm.size:
        found = "None" if items is None else len(items)
        raise InvalidArgumentError(f"{what} needs {comm.size} entries, one a rank, not {found}")
    return items


def broadcast_bytes(comm: _native.Comm, data: bytes, root: int, timeout: Timeout) -> Bytes:
    comm.broadcast(length := _lengths([len(data)]), root, False, timeout)
    result = data if comm.rank == root else bytearray(length[0])
    comm.broadcast(result, root, False, timeout)
    return result


def all_gather_bytes(comm: _native.Comm, data: bytes, timeout: Timeout) -> list[memoryview]:
    lengths = _lengths([0] * comm.size)
    comm.all_gather_single(lengths, _lengths([len(data)]), False, timeout)
    comm.all_gather(True, parts := _cut(lengths), data, False, timeout)
    return parts


def all_to_all_bytes(
    comm: _native.Comm, outgoing: Sequence[bytes], timeout: Timeout
) -> list[memoryview]:
    lengths = _lengths([0] * comm.size)
    comm.all_to_all_single(lengths, _lengths([len(data) for data in outgoing]), False, timeout)
    comm.all_to_all(parts := _cut(lengths), outgoing, False, timeout)
    return parts


def gather_bytes(comm: _native.Comm, data: bytes, root: int, timeout: Timeout) -> list[memoryview]:
    """An empty list on all but the root."""
    lengths = _lengths([0] * (comm.size if comm.rank == root else 0))
    comm.gather_single(lengths, _lengths([len(data)]), root, False, timeout)
    comm.gather(True, parts := _cut(lengths), data, root, False, timeout)
    return parts


def scatter_bytes(
    comm: _native.Comm, outgoing: Sequence[bytes], root: int, timeout: Timeout
) -> Bytes:
    lengths = [_lengths([len(data)]) for data in outgoing]
    comm.scatter(False, length := _lengths([0]), lengths, root, False, timeout)
    comm.scatter(True, result := bytearray(length[0]), outgoing, root, False, timeout)
    return result


def recv_bytes(
    comm: _native.Comm, src: int | None, tag: int | None, status: Status, timeout: Timeout
) -> Bytes:
    """Takes one message, so that threads and wildcards cannot part a length from its data."""
    capacity = _FIRST_TRY_BYTES
    while True:
        data = bytearray(capacity)
        try:
            comm.recv(data, src, tag, status, False, timeout)
            return memoryview(data)[: status.count]
        except TruncatedError:  # which leaves the message where it was
            capacity = status.count


def _dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


class ObjectCalls:
    """The part of Comm that moves whatever pickles. Unpickling runs code that peers choose."""

    _handle: _native.Comm

    def broadcast_object(self, obj: Any = None, root: int = 0, timeout: Timeout = None) -> Any:
        """The root's `obj`, which on the root is that object itself."""
        sends = is_root("broadcast_object", self._handle, root)
        data = broadcast_bytes(self._handle, _dumps(obj) if sends else b"", root, timeout)
        return obj if sends else pickle.loads(data)

    def all_gather_object(self, obj: Any, timeout: Timeout = None) -> list[Any]:
        """Each rank's `obj`, in rank order."""
        return [pickle.loads(data) for data in all_gather_bytes(self._handle, _dumps(obj), timeout)]

    def gather_object(self, obj: Any, root: int = 0, timeout: Timeout = None) -> list[Any] | None:
        """Each rank's `obj` on the root, and None on the others."""
        receives = is_root("gather_object", self._handle, root)
        parts = gather_bytes(self._handle, _dumps(obj), root, timeout)
        return [pickle.loads(data) for data in parts] if receives else None

    def scatter_object(
        self, objs: Sequence[Any] | None = None, root: int = 0, timeout: Timeout = None
    ) -> Any:
        """This rank's entry of the root's `objs`."""
        sends = is_root("scatter_object", self._handle, root)
        given = check_one_per_rank("scatter_object: objs", self._handle, objs) if sends else ()
        return pickle.loads(scatter_bytes(self._handle, list(map(_dumps, given)), root, timeout))

    def all_to_all_object(self, objs: Sequence[Any], timeout: Timeout = None) -> list[Any]:
        """Sends `objs[r]` to rank r, and gives what each rank has sent to this one."""
        given = check_one_per_rank("all_to_all_object: objs", self._handle, objs)
        parts = all_to_all_bytes(self._handle, list(map(_dumps, given)), timeout)
        return [pickle.loads(data) for data in parts]

    def send_object(
        self, obj: Any, dst: int, async_op: bool = False, timeout: Timeout = None, *, tag: int = 0
    ) -> Work:
        """Pickles `obj` at once, and sends it as one message."""
        return self._handle.send(_dumps(obj), dst, tag, async_op, timeout)

    def recv_object(
        self,
        src: int | None,
        timeout: Timeout = None,
        *,
        tag: int | None = 0,
        status: Status | None = None,
    ) -> Any:
        """The next object from send_object with this source and tag, either of which may be any."""
        found = Status() if status is None else status
        return pickle.loads(recv_bytes(self._handle, src, tag, found, timeout))
