"""The conversation with perf/compare, which is that of race_rank/main.c with other orders:

pid
OPERATION WAY PAGE_BYTES PAGES WARMUPS ITERATIONS

The value of each answer is the rank's process id.
"""

import os
import pickle
import socket
import time
from functools import cache
from typing import Any

import meshcomms
import numpy as np

from .libraries import LIBRARIES, Library, Pages, Pool

MAX_SWAP_BYTES = 1 << 16
POOL_FACTOR = 2  # a pool has this many pages for each that moves


class Rank:
    def __init__(self) -> None:
        self.comm = meshcomms.new_comm()
        self.rank = self.comm.get_rank()
        self._pools = cache(self._make_pools)

    def _swap(self, value: Any) -> Any:
        both = np.zeros((2, MAX_SWAP_BYTES), np.uint8)
        self.comm.all_gather_single(both, pickle.dumps(value).ljust(MAX_SWAP_BYTES))
        return pickle.loads(both[1 - self.rank].tobytes())

    def _make_pools(self, page_bytes: int, count: int) -> tuple[Library, Pool]:
        """Each word of the source holds its own position, plus one."""
        shape = POOL_FACTOR * count, page_bytes // 8
        is_shared = os.environ["KV_RANK_MEMORY"] == "empty"
        source, target = (
            np.asarray(meshcomms.empty(shape, "uint64"))
            if is_shared
            else np.empty(shape, np.uint64)
            for _ in range(2)
        )
        source[:] = np.arange(1, source.size + 1, dtype=np.uint64).reshape(shape)
        return LIBRARIES[os.environ["KV_RANK_LIBRARY"]](source, target, self._swap), target

    def take_turn(self, order: str) -> tuple[float, bool]:
        operation, way, *numbers = order.split()
        page_bytes, count, warmups, iterations = map(int, numbers)
        library, target = self._pools(page_bytes, count)
        writes = operation == "write"
        is_receiver = self.rank == writes
        random = np.random.default_rng(count)
        local = remote = np.arange(count, dtype=np.int32)
        if way != "contiguous":
            pages = np.arange(len(target), dtype=np.int32)
            local, remote = (random.permutation(pages)[:count] for _ in range(2))
        if is_receiver:
            target.fill(0)
        self.comm.barrier()
        seconds = 0.0
        if self.rank == 0:
            for repeats in (warmups, iterations):
                start = time.perf_counter()
                for _ in range(repeats):
                    library.move(writes, way, local, remote)
                seconds = time.perf_counter() - start
        self.comm.barrier()  # where the target sleeps, and leaves its core to its library's thread
        origins, places = (local, remote) if writes else (remote, local)
        return seconds, not is_receiver or _holds(target, origins, places)


def _holds(target: Pool, origins: Pages, places: Pages) -> bool:
    """Whether these places have those pages of the source, and all others are still zero."""
    words = target.shape[1]
    first_page = np.arange(1, words + 1, dtype=np.uint64)
    return np.count_nonzero(target) == len(places) * words and all(
        (target[place] == first_page + origin * words).all()
        for origin, place in zip(origins.tolist(), places.tolist(), strict=True)
    )


def serve(address: str) -> None:
    this = Rank()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)

        def say(*numbers: float) -> None:
            connection.sendall(f"{' '.join(map(str, numbers))}\n".encode())

        say(this.rank, 2, *sorted(os.sched_getaffinity(0)))
        with connection.makefile() as orders:
            for order in orders:
                seconds, is_correct = (0, True) if order == "pid\n" else this.take_turn(order)
                say(seconds, int(is_correct), 0, 0, os.getpid())  # between turns it is stopped
