"""Faults that a rank causes, and what the others then expect."""

import contextlib
import os
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import meshcomms
import pytest
import torch.distributed as dist
from jobs import assert_equal, sample

SOON = timedelta(seconds=0.05)


@contextlib.contextmanager
def fails(kind, culprits, match=None):
    with pytest.raises(kind, match=match) as caught:
        yield caught
    assert isinstance(caught.value, dist.DistBackendError)
    assert caught.value.culprits == culprits


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def assert_group_works(group=None):
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    dist.all_reduce(got := sample(rank, 8), group=group)
    assert_equal(got, sum(sample(peer, 8) for peer in range(size)))


def main_thread_is_asleep():
    status = Path(f"/proc/self/task/{os.getpid()}/stat").read_text()
    return status.rpartition(")")[2].split()[0] == "S"


def press_ctrl_c_once_blocked(then=lambda: None):
    """A thread that only lacks a core or the GIL is not found asleep so many times in a row."""

    def press():
        times = 0
        while times < 10:
            time.sleep(0.01)
            times = times + 1 if main_thread_is_asleep() else 0
        os.kill(os.getpid(), signal.SIGINT)
        then()

    threading.Thread(target=press).start()


def assert_interrupted(block):
    # After a wait for a future, Python raises it only once the future's own error is under way.
    with pytest.raises(KeyboardInterrupt), contextlib.suppress(meshcomms.AbortedError):
        press_ctrl_c_once_blocked()
        block()
