"""Making communicators."""

import os
from typing import Any, Protocol

from . import _groups, _native, _options
from ._arguments import Hints, Timeout, read_device
from ._comm import Comm
from .errors import InvalidArgumentError


class Store(Protocol):
    """A key-value store of bytes for the bootstrap, such as torch.distributed's.

    If it has `check(keys) -> bool`, then `get` is asked only for keys that have a value. Otherwise
    `get` must not wait: it returns None, or raises KeyError. Both are called on another thread.
    """

    def set(self, key: str, value: Any, /) -> object: ...

    def get(self, key: str, /) -> bytes | None: ...


class _PolledStore:
    """A Store as the extension needs it: `get` answers at once, with bytes or None."""

    def __init__(self, store: Store) -> None:
        if not (hasattr(store, "set") and hasattr(store, "get")):
            raise TypeError(f"new_comm: store needs set and get; a {type(store).__name__} has not")
        self.set = store.set
        self._get = store.get
        self._check = getattr(store, "check", None)

    def get(self, key: str) -> bytes | None:
        if self._check is not None and not self._check([key]):
            return None
        try:
            value = self._get(key)
        except KeyError:
            return None
        return None if value is None else bytes(memoryview(value))


def _rank_and_size() -> tuple[int, int]:
    """torchcomms' programs set its variables for each communicator, so they come first."""
    group = None if os.environ.get("TORCHCOMM_RANK") else _groups.default_group()
    place = _native.rank_from_env() if group is None else (group.rank(), group.size())
    if place is None:
        raise InvalidArgumentError("new_comm: with a store, pass rank and size, or use a launcher")
    return place


def new_comm(
    backend: str = "meshcomms",
    device: Any = "cpu",
    name: str = "world",
    abort_process_on_timeout_or_error: bool | None = None,
    timeout: Timeout = None,
    is_high_priority_stream: bool | None = None,
    store: Store | None = None,
    enable_reconfigure: bool = False,
    hints: Hints = None,
    *,
    rank: int | None = None,
    size: int | None = None,
    group: Any = None,
    high_priority_stream: bool | None = None,
) -> Comm:
    """Joins a job's processes, one rank each; returns when all have joined.

    They are those of `group`, a process group of torch's with any backend; otherwise those of
    torch's default group, if there is one; otherwise those that a launcher started. With `store`,
    they bootstrap through it, and `rank` and `size` may replace the job's. `timeout` is for
    creation, and the default for every call. A `device` such as "cuda:0" is attached at once.
    With `enable_reconfigure`, it returns at once, and has no members until Comm.reconfigure.
    `backend` and `abort_process_on_timeout_or_error` have no effect: a failure always raises.
    """
    read_device("new_comm", device)
    seconds = _native.read_timeout("new_comm", timeout) or _options.default_timeout()
    options = _options.CommOptions(
        is_high_priority_stream=bool(is_high_priority_stream or high_priority_stream),
        enable_reconfigure=bool(enable_reconfigure),
    )
    if abort_process_on_timeout_or_error is not None:
        options.abort_process_on_timeout_or_error = bool(abort_process_on_timeout_or_error)
    _options.apply_network_variables()
    _options.apply_hints("new_comm", options, hints)
    if enable_reconfigure:
        if not (rank is None and size is None and group is None):
            raise InvalidArgumentError("new_comm: with enable_reconfigure, handles give the ranks")
        if not isinstance(name, str):
            raise TypeError(f"new_comm: name must be a str, not {type(name).__name__}")
        options.name = name
        comm = Comm(_native.unconfigured(), device, options)
        comm.set_timeout(seconds)
        return comm
    finds_own_rank = rank is None and group is None
    if (rank is None) != (size is None) or (store is None and rank is not None):
        raise InvalidArgumentError("new_comm: pass both rank and size, with a store, or neither")
    if group is not None and store is not None:
        raise InvalidArgumentError("new_comm: pass a group or a store, not both")
    if group is None and store is None:
        group = _groups.default_group()
    if group is not None:
        store, members = _groups.bootstrap_store(group)
        rank, size = group.rank(), group.size()
    polled = None if store is None else _PolledStore(store)
    if store is not None and rank is None:
        rank, size = _rank_and_size()
    if finds_own_rank:
        _options.check_query_method(rank)
    handle = _native.create(name, seconds, polled, rank, size)
    if group is not None:
        handle.set_global_ranks(members)
    comm = Comm(handle, device, options)
    try:
        comm._attach_own_device()
    except BaseException:
        comm.finalize()
        raise
    return comm


def new_local_comms(size: int, name: str = "world", timeout: Timeout = None) -> list[Comm]:
    """All ranks of a communicator, in this process. Give each a thread, or use async_op=True."""
    return [Comm(handle, "cpu") for handle in _native.create_local(size, name, timeout)]
