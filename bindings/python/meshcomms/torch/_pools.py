"""A group's `torch.cuda.MemPool`s, whose segments are registered with its NCCL."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from meshcomms import InvalidArgumentError, NotSupportedError
from meshcomms.torch import _build


@functools.cache
def allocator() -> Any:
    """For a `torch.cuda.MemPool`, which then gets its segments from ncclMemAlloc."""
    if not torch.version.cuda:
        raise NotSupportedError("mem_allocator: this torch is built without CUDA")
    return torch._C._cuda_customAllocator(*_build.load().segment_functions())


@dataclasses.dataclass
class _Entry:
    pool: Any  # while it lives, torch keeps its segments
    is_symmetric: bool
    registered: set[int] = dataclasses.field(default_factory=set)


class Pools:
    def __init__(
        self, register: Callable[[int, int, bool], None], deregister: Callable[[int], None]
    ) -> None:
        self._register, self._deregister = register, deregister
        self._lock = threading.RLock()
        self._entries: dict[tuple[int, int], _Entry] = {}
        self._own: dict[int, Any] = {}  # by device

    def add(self, pool: Any, is_symmetric: bool) -> None:
        with self._lock:
            entry = self._entries.setdefault(pool.id, _Entry(pool, is_symmetric))
        if entry.is_symmetric != is_symmetric:
            raise InvalidArgumentError(
                f"register_mem_pool: the pool is registered already, with symm={entry.is_symmetric}"
            )

    def remove(self, pool: Any) -> None:
        with self._lock:
            if (entry := self._entries.get(pool.id)) is None:
                raise InvalidArgumentError("deregister_mem_pool: the pool is not registered")
            self._keep_only(entry, set())
            del self._entries[pool.id]

    def allocate(self, count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        index = torch.accelerator.current_device_index() if device.index is None else device.index
        with self._lock, torch.accelerator.device_index(index):
            if index not in self._own:
                self._own[index] = torch.cuda.MemPool(allocator())
                self.add(self._own[index], False)
            with torch.cuda.use_mem_pool(self._own[index], index):
                return torch.empty(count, dtype=dtype, device=torch.device("cuda", index))

    def update(self, all_ranks_are_here: bool) -> bool:
        """Registers new segments, and returns whether none has to wait for a later call."""
        is_complete = True
        with self._lock:
            for entry in list(self._entries.values()):
                try:
                    is_complete &= self._update(entry, all_ranks_are_here)
                except (InvalidArgumentError, NotSupportedError):
                    self.remove(entry.pool)  # or every later call would fail too
                    raise
        return is_complete

    def _update(self, entry: _Entry, all_ranks_are_here: bool) -> bool:
        sizes = {
            segment["address"]: segment["total_size"]
            for segment in entry.pool.snapshot()
            if not segment.get("is_expandable")  # which torch may unmap at any time
        }
        self._keep_only(entry, set(sizes))
        new = {at: size for at, size in sizes.items() if at not in entry.registered}
        if entry.is_symmetric and (
            not all_ranks_are_here or torch.cuda.is_current_stream_capturing()
        ):
            return not new
        for address in _in_common_order(new) if entry.is_symmetric else new:
            self._register(address, new[address], entry.is_symmetric)
            entry.registered.add(address)
        return True

    def _keep_only(self, entry: _Entry, addresses: set[int]) -> None:
        for address in entry.registered - addresses:
            self._deregister(address)
            entry.registered.remove(address)


def _in_common_order(sizes: dict[int, int]) -> list[int]:
    """The ranks' windows pair up in this order, and addresses differ between ranks."""
    keys = {at: (_build.load().number_of_segment(at), size) for at, size in sizes.items()}
    if len(set(keys.values())) < len(keys):
        raise NotSupportedError(
            "register_mem_pool: the ranks cannot tell this pool's segments of one size apart; "
            "for symm=True, make it with the backend's mem_allocator"
        )
    return sorted(sizes, key=keys.__getitem__)
