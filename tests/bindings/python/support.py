"""Runs ranks as threads or as processes."""

import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import meshcomms
import numpy as np
import pytest

IS_FULL = os.environ.get("MC_TEST_FULL") == "1"
downloads = pytest.mark.skipif(not IS_FULL, reason="it downloads a model, so needs MC_TEST_FULL=1")


def on_each(comms, function):
    """The results of function(comm), each from a thread of its own."""

    def run(comm):
        try:
            return function(comm)
        except BaseException as error:
            comm.abort(repr(error))  # so that the others end too
            raise

    with ThreadPoolExecutor(len(comms)) as pool:
        return list(pool.map(run, comms))


def on_ranks(size, function):
    return on_each(meshcomms.new_local_comms(size), function)


def pattern(rank, count, dtype=np.float32):
    """Small whole numbers, which differ by rank and by position."""
    return (np.arange(count) * (rank + 2) % 29 + rank + 1).astype(dtype)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def is_freed(reference):
    """What another thread has let go of is dropped by the next call, so this makes one."""
    meshcomms.empty(0)
    return reference() is None


def output_of(source, ranks=None):
    """The sorted lines that a program prints. It must succeed, with nothing on standard error."""
    launcher = ["meshcomms-run", "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    return sorted(result.stdout.splitlines())


class DictStore:
    def __init__(self):
        self.values = {}
        self.set = self.values.__setitem__

    def get(self, key):
        return self.values[key]


class OnlyDLPack:
    """Hides an array's other protocols."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
