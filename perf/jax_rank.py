"""A rank of the JAX race: python jax_rank.py BACKEND SOCKET CORES_OF_RANK_0 CORES_OF_RANK_1 ...

The conversation with perf/compare is that of race_rank/main.c, with one order:

WAY BYTES WARMUPS ITERATIONS

The way "called" runs a program for each psum, and waits for it. "looped" runs all in one program.
"idle" is "called" with no psum in the program: XLA only dispatches it, and writes its output.
"""

import functools
import importlib
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def _join(backend: str) -> Callable[[], object]:
    """Returns a barrier."""
    adapter = importlib.import_module("meshcomms.jax")
    if backend == "meshcomms":
        return adapter.initialize().barrier  # type: ignore[no-any-return]
    comm = importlib.import_module("meshcomms").new_comm()
    adapter._coordinator.start(comm)  # which leaves JAX with its default, Gloo
    # JAX has no setting for Gloo's interface.
    jaxlib: Any = importlib.import_module("jaxlib._jax")
    on_loopback = functools.partial(jaxlib.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jaxlib.make_gloo_tcp_collectives = on_loopback
    return comm.barrier  # type: ignore[no-any-return]


@functools.cache
def _prepare(way: str, size: int) -> tuple[Callable[[int], Any], Any]:
    """What runs so many iterations, and the result that it must give."""
    import jax

    ranks, rank = jax.process_count(), jax.process_index()
    mesh, by_rank = jax.sharding.Mesh(jax.devices(), "x"), jax.P("x")
    pattern = (np.arange(size // 4) % 2039).astype("float32")
    own = pattern * (rank + 1)
    array = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, by_rank), own)
    total = pattern * (ranks * (ranks + 1) // 2)

    def compiled(body: Callable[..., Any], *more: Any) -> Any:
        specs = {"in_specs": (by_rank, *more), "out_specs": by_rank}
        return jax.jit(jax.shard_map(body, mesh=mesh, check_vma=False, **specs))

    if way == "looped":
        # Each psum needs the one before, so none can be hoisted. The mean of equal terms is exact.
        def loop(block: Any, count: Any) -> Any:
            first = jax.lax.psum(block, "x")
            return jax.lax.fori_loop(1, count, lambda _, x: jax.lax.psum(x, "x") / ranks, first)

        looped = compiled(loop, jax.P())
        return lambda count: looped(array, count).block_until_ready(), total

    program = compiled((lambda x: -x) if way == "idle" else lambda x: jax.lax.psum(x, "x"))

    def call(count: int) -> Any:
        for _ in range(count - 1):
            program(array).block_until_ready()
        return program(array).block_until_ready()

    return call, -own if way == "idle" else total


def _take_turn(order: str, barrier: Callable[[], object]) -> tuple[float, bool]:
    way, size, warmups, iterations = order.split()
    run, wanted = _prepare(way, int(size))
    run(int(warmups))
    barrier(), barrier()  # a rank that slept in the first wakes up late
    start = time.perf_counter()
    result = run(int(iterations))
    seconds = time.perf_counter() - start
    barrier()
    return seconds, np.array_equal(result.addressable_data(0), wanted)


def main(backend: str, address: str, *cores: str) -> None:
    rank = int(os.environ["RANK"])
    os.sched_setaffinity(0, map(int, cores[rank].split(",")))  # before JAX starts its threads
    barrier = _join(backend)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)

        def say(*numbers: float) -> None:
            connection.sendall(f"{' '.join(map(str, numbers))}\n".encode())

        say(rank, len(cores), *sorted(os.sched_getaffinity(0)))
        with connection.makefile() as orders:
            asleep_since, cpu_before = time.perf_counter(), time.process_time()
            for order in orders:
                waited = time.perf_counter() - asleep_since, time.process_time() - cpu_before
                seconds, is_correct = _take_turn(order, barrier)
                say(seconds, int(is_correct), *waited)
                asleep_since, cpu_before = time.perf_counter(), time.process_time()


if __name__ == "__main__":
    main(*sys.argv[1:])
