"""Signals during blocked calls. Left alone, each of these calls would wait a minute."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref

import meshcomms
import numpy as np
import pytest
from ctrl_c import interrupted, signalled
from meshcomms.transport import RdmaMemory, RdmaTransport
from support import DictStore, eventually, is_freed, on_each


def finalize_with_a_call_pending(comm, data):
    comm.recv(data, 1, async_op=True)
    comm.finalize()


@pytest.mark.parametrize(
    "call",
    [
        lambda comm, data: comm.all_reduce(data),
        lambda comm, data: comm.recv(data, 1, async_op=True).wait(),
        lambda comm, data: comm.send(data, 1),
        lambda comm, data: comm.split([0, 1]),
        lambda comm, data: comm.new_window(data),
        finalize_with_a_call_pending,
    ],
)
def test_ctrl_c_ends_a_call_and_tells_the_peers(path, call):
    first, second = meshcomms.new_local_comms(2)
    data = np.zeros(1 << 20)
    alive = weakref.ref(data)
    with interrupted():
        call(first, data)
    eventually(second.get_error)
    assert "rank 0: interrupted by KeyboardInterrupt" in str(second.get_error())
    del data
    first.finalize()
    gc.collect()  # the traceback's frames
    eventually(lambda: is_freed(alive))


@pytest.mark.parametrize("handler", [signal.default_int_handler, lambda *_: sys.exit()])
def test_ctrl_c_ends_a_reshard_that_a_rank_has_stalled_in(handler):
    first, second = meshcomms.new_local_comms(2)
    # Rank 1 takes part only in what Python agrees on before the library's call.
    second.all_gather_single(np.zeros(2, np.int32), np.full(1, -1, np.int32), True)
    second.all_reduce(np.zeros(4, np.uint64), meshcomms.ReduceOp.BOR, True)
    rows = meshcomms.sharding.PmapSharding(range(2))
    with pytest.raises((KeyboardInterrupt, SystemExit)) as caught, signalled(handler):
        first.reshard({"w": np.zeros(4)}, rows)
    assert f"rank 0: interrupted by {caught.typename}" in str(second.get_error())


def test_ctrl_c_ends_a_shrink(path):
    first, _second = meshcomms.new_local_comms(2)
    with interrupted():
        first.shrink()
    first.finalize()


def test_ctrl_c_ends_a_deregistration():
    comms = meshcomms.new_local_comms(2)
    windows = on_each(comms, lambda comm: comm.new_window(np.zeros(4)))
    with interrupted():
        windows[0].tensor_deregister()
    assert comms[1].is_aborted()


def thread_count():
    return len(os.listdir("/proc/self/task"))


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("store", [None, DictStore()], ids=["built-in", "given"])
def test_ctrl_c_ends_a_creation_and_its_threads(store, rank, monkeypatch):
    job = {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MESHCOMMS_JOB_ID": os.getpid()}
    for name, value in job.items():
        monkeypatch.setenv(name, str(value))
    threads = thread_count()
    with interrupted():
        meshcomms.new_comm(store=store)
    eventually(lambda: thread_count() <= threads)


def test_ctrl_c_does_not_wait_for_a_store_that_hangs():
    store, answer = DictStore(), threading.Event()
    store.get = lambda key: answer.wait(60) and None
    with interrupted():
        meshcomms.new_comm(store=store, rank=1, size=2)
    answer.set()


def test_a_handler_that_returns_leaves_the_call_to_finish():
    first, second = meshcomms.new_local_comms(2)
    with signalled(lambda *_: second.send(b"late", 0)):
        first.recv(data := bytearray(4), 1)
    assert data == b"late"


def test_a_handler_may_finalize_the_communicator_that_it_has_interrupted():
    first, _second = meshcomms.new_local_comms(2)
    with signalled(lambda *_: first.finalize()), pytest.raises(meshcomms.AbortedError):
        first.barrier()


def test_ctrl_c_in_a_hook_reaches_the_caller():
    comm = meshcomms.new_comm()
    comm.register_pre_hook(lambda *_: time.sleep(60))
    with interrupted():
        comm.barrier()
    assert comm.is_aborted()


@pytest.fixture
def owner(monkeypatch):
    """A process that exposes memory over tcp, on which every transfer needs it to be running."""
    monkeypatch.setenv("MESHCOMMS_TRANSPORT", "tcp")
    program = (
        "import pickle, sys; from meshcomms.transport import *;"
        "transport, memory = RdmaTransport(), RdmaMemory(bytearray(8));"
        "pickle.dump((transport.bind(), memory.to_remote_buffer()), sys.stdout.buffer);"
        "sys.stdout.flush(); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.url, process.remote = pickle.load(process.stdout)
        yield process
        process.kill()


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def test_ctrl_c_ends_a_connection_attempt(owner):
    stop(owner)
    with RdmaTransport() as transport, interrupted():
        transport.connect(owner.url)


@pytest.mark.parametrize("transfer", [RdmaTransport.write, RdmaTransport.read])
def test_ctrl_c_ends_a_transfer_and_returns_its_memory(owner, transfer):
    transport, memory = RdmaTransport(), RdmaMemory(bytearray(8))
    transport.connect(owner.url)
    stop(owner)
    with interrupted():
        transfer(transport, memory.to_mutable_view(), owner.remote)
    assert not transport.connected()
    memory.deregister()


def test_memory_in_a_pending_transfer_cannot_be_deregistered(owner):
    transport, memory = RdmaTransport(), RdmaMemory(bytearray(8))
    transport.connect(owner.url)
    stop(owner)
    work = transport.read_async(memory.to_mutable_view(), owner.remote)
    with pytest.raises(meshcomms.InvalidArgumentError, match="a call still uses the memory"):
        memory.deregister()
    owner.send_signal(signal.SIGCONT)
    work.wait()
    memory.deregister()
