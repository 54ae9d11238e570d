"""Runs a test's body on several ranks. They are forked, since importing torch takes seconds."""

import ctypes
import functools
import gc
import inspect
import os
import signal
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import meshcomms.torch  # noqa: F401
import pytest
import torch
import torch.distributed as dist
from support import eventually

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork

TIMEOUT = timedelta(seconds=60)
DEADLINE_SECONDS = 120
PR_SET_PDEATHSIG = 1
CPU = torch.device("cpu")

# Torch has renamed these.
all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor

_folder = None


def needs_torch(version, why):
    return pytest.mark.skipif(torch.__version__ < version, reason=f"before torch {version}, {why}")


def sample(seed, *shape, dtype=torch.float32):
    """Differs by seed and position, and is so small that sums and products are exact."""
    generator = torch.Generator().manual_seed(seed)

    def draw():
        values = torch.randint(0, 5, shape, generator=generator)
        return values - 2 if dtype.is_signed else values

    return (draw() + 1j * draw() if dtype.is_complex else draw()).to(dtype)


def assert_equal(got, want):
    """Takes tensors, also in lists and tuples. torch.testing would cost each rank a second."""
    if isinstance(want, list | tuple):
        for each in zip(got, want, strict=True):
            assert_equal(*each)
    elif isinstance(want, torch.Tensor):
        assert got.dtype == want.dtype and torch.equal(got, want), f"got {got}, not {want}"
    else:
        assert got == want, f"got {got}, not {want}"


def backend_of(group=None):
    return (group or dist.group.WORLD)._get_backend(CPU)


def announce(event):
    """With `await_event`, orders the ranks' steps without the backend's help."""
    (_folder / f"event-{event}").touch()


def await_event(event):
    eventually((_folder / f"event-{event}").exists)


def is_announced(event):
    return (_folder / f"event-{event}").exists()


def meet(event, rank, ranks):
    """A barrier to put before a fault. A slow rank could meet the fault inside the backend's."""
    announce(f"{event}-{rank}")
    for other in ranks:
        await_event(f"{event}-{other}")


def file_store(name="store"):
    return dist.FileStore(str(_folder / name))


def join(rank, size, backend="meshcomms", timeout=TIMEOUT):
    dist.init_process_group(
        backend, store=file_store(), rank=rank, world_size=size, timeout=timeout
    )


def _be_rank(body, rank, size, survivors, joins):
    try:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # Torch makes its pool anew after a fork, and aborts if two threads do so at once.
        torch.set_num_threads(1)
        gc.freeze()  # or a full collection would copy every page of torch's objects
        if joins:
            join(rank, size)
            meet("joined", rank, range(size))
        body(rank, size)
        # A rank that left early would be one more failure for the others.
        meet("finished", rank, survivors)
        if dist.is_initialized():
            dist.destroy_process_group()
        os._exit(0)
    except BaseException:
        (_folder / f"error-{rank}").write_text(f"on rank {rank}:\n{traceback.format_exc()}")
    finally:
        os._exit(1)


def _await_ranks(running, killed):
    """Returns what went wrong first, if anything."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while running and time.monotonic() < deadline:
        time.sleep(0.005)
        for rank, pid in list(running.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del running[rank]
                code = os.waitstatus_to_exitcode(status)
                if code != (-signal.SIGKILL if rank in killed else 0):
                    return f"rank {rank} ended with status {code}"
    return f"ranks {list(running)} hung" if running else None


def run(body, size=3, killed=(), joins=True):
    """Calls `body(rank, size)` on each rank. Those in `killed` must end by SIGKILL."""
    global _folder
    with tempfile.TemporaryDirectory() as folder:
        _folder = Path(folder)
        survivors = [rank for rank in range(size) if rank not in killed]
        running = {}
        try:
            for rank in range(size):
                running[rank] = os.fork() or _be_rank(body, rank, size, survivors, joins)
            problem = _await_ranks(running, killed)
        finally:
            for pid in running.values():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        if problem:
            errors = [path.read_text() for path in sorted(_folder.glob("error-*"))]
            pytest.fail("\n".join([problem, *errors]), pytrace=False)


def job(size=3, **options):
    """Makes a test of a function whose first arguments are its rank and the number of ranks."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            run(functools.partial(body, **arguments), size, **options)

        # So that pytest sees only the arguments that it is to fill.
        test.__signature__ = inspect.signature(functools.partial(body, 0, size))
        return test

    return decorate
