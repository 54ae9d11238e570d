"""python -m torch_rank.gloo SOCKET CORES_OF_RANK_0 CORES_OF_RANK_1 ...

A rank of Gloo alone, which takes the orders of race_rank/main.c for float32 and unchanged inputs.
"""

import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist


def _input(rank: int, count: int) -> torch.Tensor:
    """Small whole numbers. Their period is a prime, so a misplaced piece shows."""
    return (torch.arange(count) % 2039 * (rank + 1)).float()


def _prepare(collective: str, size: int) -> tuple[Callable[[], object], torch.Tensor, torch.Tensor]:
    """The call, its output, and what that must hold after the first call."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    share = size // 4 // ranks
    count = size // 4 if collective in ("all_reduce", "reduce", "broadcast") else share * ranks
    own, out, first = _input(rank, count), torch.zeros(count), _input(0, count)
    total, block = first * (ranks * (ranks + 1) // 2), slice(rank * share, (rank + 1) * share)
    match collective:
        case "all_reduce":
            return lambda: dist.all_reduce(own), own, total
        case "reduce":
            return lambda: dist.reduce(own, 0), own, own if rank else total
        case "broadcast":
            return lambda: dist.broadcast(own, 0), own, first
        case "all_gather":
            own = own[:share]
            blocks = [first[:share] * (source + 1) for source in range(ranks)]
            return lambda: dist.all_gather_into_tensor(out, own), out, torch.cat(blocks)
        case "reduce_scatter":
            out = out[:share]
            return lambda: dist.reduce_scatter_tensor(out, own), out, total[block]
        case "all_to_all":
            blocks = [first[block] * (source + 1) for source in range(ranks)]
            return lambda: dist.all_to_all_single(out, own), out, torch.cat(blocks)
    raise ValueError(f'unknown collective "{collective}"')


def _take_turn(order: str) -> tuple[float, bool]:
    collective, _, _, _, size, warmups, iterations = order.split()
    call, out, expected = _prepare(collective, int(size))
    call()  # torch's reductions are in place, so only the first has a known result
    correct = torch.equal(out, expected)
    for _ in range(int(warmups) - 1):
        call()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(int(iterations)):
        call()
    seconds = time.perf_counter() - start
    dist.barrier()
    return seconds, correct


def main() -> None:
    address, rank, size = sys.argv[1], int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    os.sched_setaffinity(0, map(int, sys.argv[2 + rank].split(",")))
    torch.set_num_threads(1)
    dist.init_process_group("gloo", Path(f"{address}.store").as_uri(), rank=rank, world_size=size)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        with connection.makefile("rw") as line:
            print(rank, size, *sorted(os.sched_getaffinity(0)), file=line, flush=True)
            asleep_since, cpu_before = time.perf_counter(), time.process_time()
            while order := line.readline():
                waited = time.perf_counter() - asleep_since, time.process_time() - cpu_before
                seconds, correct = _take_turn(order)
                print(seconds, int(correct), *waited, file=line, flush=True)
                asleep_since, cpu_before = time.perf_counter(), time.process_time()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
