"""The parts of torchcomms' interface that need no torch."""

import copy
import math
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import meshcomms
import numpy as np
import pytest
from meshcomms import InvalidArgumentError, NotSupportedError, TorchCommWinAccessType
from support import eventually, on_each, on_ranks, pattern


def test_options_show_what_is_in_force_and_pass_to_children():
    assert meshcomms.new_comm().get_options().timeout == meshcomms.CommOptions().timeout
    comm = meshcomms.new_comm(
        "gloo",
        "cpu",
        "all",
        False,
        timedelta(seconds=70),
        is_high_priority_stream=True,
        hints={"a": "1"},
    )
    wanted = meshcomms.CommOptions(
        False, timedelta(seconds=70), True, None, "all", False, {"a": "1"}
    )
    comm.get_options().hints.clear()
    assert comm.get_options() == wanted

    comm.set_timeout(math.inf)
    comm.set_hints({"b": "2"})
    child = comm.split([0], "part", {"is_high_priority_stream": "false"}).get_options()
    assert (child.name, child.timeout) == ("part", timedelta.max)
    assert child.hints == {"b": "2", "is_high_priority_stream": "false"}
    assert not child.is_high_priority_stream and comm.get_options().is_high_priority_stream
    assert comm.get_options().hints == {"b": "2"}


def test_set_timeout_and_a_batchs_options_end_a_wait():
    (comm,) = meshcomms.new_local_comms(1)
    batch = comm.batch_op_create()
    batch.recv(np.zeros(1), 0)
    options = meshcomms.BatchP2POptions()
    options.timeout = timedelta(milliseconds=2)
    for call in lambda: batch.issue(False, options), lambda: batch.issue(False, options=options):
        with pytest.raises(meshcomms.TimeoutError, match=r"after 0\.002 s"):
            call()
    comm.set_timeout(timedelta(milliseconds=3))
    with pytest.raises(meshcomms.TimeoutError, match=r"after 0\.003 s"):
        batch.issue(False, meshcomms.BatchP2POptions())
    for timeout in 0, None, -1:
        with pytest.raises(InvalidArgumentError):
            comm.set_timeout(timeout)


def test_a_batchs_ops_may_be_edited():
    (comm,) = meshcomms.new_local_comms(1)
    batch = comm.batch_op_create()
    batch.send(pattern(0, 4), 0)
    batch.ops[0].tensor = pattern(1, 4)
    batch.ops = [*batch.ops, meshcomms.P2POp(meshcomms.P2POpType.RECV, got := pattern(2, 4), 0)]
    batch.issue(False)
    assert list(got) == list(pattern(1, 4))


def test_its_variables_take_effect_or_are_refused(monkeypatch):
    monkeypatch.setattr(os, "environ", environment := os.environ.copy())
    environment.pop("MESHCOMMS_TIMEOUT", None)
    environment.pop("MESHCOMMS_SOCKET_IFNAME", None)
    environment.update(TORCHCOMM_TIMEOUT_SECONDS="77", TORCHCOMM_ABORT_ON_ERROR="false")
    options = meshcomms.new_comm().get_options()
    assert options.timeout.seconds == 77 and not options.abort_process_on_timeout_or_error
    assert meshcomms.new_comm(timeout=88).get_options().timeout.seconds == 88

    for name, value, error in [
        ("TORCHCOMM_TIMEOUT_SECONDS", "soon", InvalidArgumentError),
        ("TORCHCOMM_ABORT_ON_ERROR", "maybe", InvalidArgumentError),
        ("TORCHCOMM_GLOO_HOSTNAME", "localhost", NotSupportedError),
        ("TORCHCOMM_BOOTSTRAP_RANKSIZE_QUERY_METHOD", "mpi", NotSupportedError),
    ]:
        environment[name] = value
        with pytest.raises(error, match=name):
            meshcomms.new_comm()
        del environment[name]
    with pytest.raises(NotSupportedError, match=r'"interface".*MESHCOMMS_SOCKET_IFNAME'):
        meshcomms.new_comm(hints={"interface": "lo"})
    environment.update(TORCHCOMM_GLOO_INTERFACE="lo", RANK="0")
    environment["TORCHCOMM_BOOTSTRAP_RANKSIZE_QUERY_METHOD"] = "torchrun"
    meshcomms.new_comm(hints={"interface": "lo"})
    assert environment["MESHCOMMS_SOCKET_IFNAME"] == "=lo"


def test_copies_share_a_communicator_and_a_deep_one_clones_a_window():
    def run(comm):
        rank = comm.get_rank()
        window = comm.new_window(own := pattern(rank, 4))
        assert copy.copy(comm) is comm and copy.copy(window) is window
        held = copy.deepcopy({"comm": comm, "window": window, "own": own})
        assert held["comm"] is comm and held["window"].get_tensor() is held["own"] is not own
        held["window"].put(pattern(5, 2), 1 - rank, 2)
        comm.barrier()
        assert list(own) == list(pattern(rank, 4))
        assert list(held["own"]) == [*pattern(rank, 2), *pattern(5, 2)]
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(comm)

    on_ranks(2, run)


def test_a_windows_attributes_tell_whether_it_maps(path):
    def run(comm):
        rank = comm.get_rank()
        window = comm.new_window(np.zeros(4) if rank else meshcomms.empty(4, np.float64))
        assert window.device == "cpu"
        unified = TorchCommWinAccessType.WIN_ACCESS_TYPE_UNIFIED
        found = [window.get_attr(peer).access_type is unified for peer in range(2)]
        window.tensor_deregister()
        return found, comm.get_hosts() == [0, 0]

    (of_first, shares_host), (of_second, _) = on_ranks(2, run)
    assert of_first == [True, False] and of_second == [shares_host, True]


def unconfigured(count):
    comms = [meshcomms.new_comm(name="elastic", enable_reconfigure=True) for _ in range(count)]
    return comms, [comm.get_init_handle() for comm in comms]


def join(comms, uuid, handles):
    """The handles of the new communicator's ranks, as a collective on it gives them."""

    def run(comm):
        comm.reconfigure(uuid, handles, timedelta(seconds=111)).wait()
        return comm.all_gather_object(comm.get_init_handle())

    first, *others = on_each(comms, run)
    assert all(other == first for other in others)
    return first


def test_reconfigure_shrinks_grows_and_keeps_hooks_and_options(path):
    comms, handles = unconfigured(3)
    first, seen = comms[0], []
    for call in first.get_rank, first.barrier:
        with pytest.raises(InvalidArgumentError, match="call reconfigure"):
            call()
    first.set_timeout(222)
    hook = first.register_pre_hook(lambda function, *_: seen.append(function))
    assert join(comms[:2], 1, handles[1::-1]) == handles[1::-1]
    assert (first.get_rank(), first.get_size(), first.get_name()) == (1, 2, "elastic")
    stale, pending = first.batch_op_create(), first.barrier(async_op=True)

    seen.clear()
    assert join(comms, -2, set(handles)) == sorted(handles)
    assert seen == ["all_gather", "all_gather_v"] and first.get_options().timeout.seconds == 222
    with pytest.raises((meshcomms.AbortedError, meshcomms.PeerFailedError)):
        pending.wait()
    with pytest.raises(InvalidArgumentError, match="reconfigured since"):
        stale.issue()

    hook.remove()
    first.check_nan()
    comms[1].abort()
    assert join([first], 3, handles[:1]) == handles[:1] and len(seen) == 2
    with pytest.raises(meshcomms.AbortedError, match="NaN"):
        first.all_reduce(np.array([math.nan]))


def test_a_refused_reconfigure_keeps_the_members_and_a_failed_one_can_be_repeated():
    (comm, _absent), handles = unconfigured(2)
    comm.reconfigure(1, handles[:1])
    for uuid, listed in (1, handles), (2, handles[1:]), (2, handles * 2), (2**64, handles):
        with pytest.raises(InvalidArgumentError):
            comm.reconfigure(uuid, listed)
    comm.barrier()

    with pytest.raises(meshcomms.TimeoutError) as caught:
        comm.reconfigure(2, handles, 0.05)
    assert caught.value.culprits == [1] and "no members" in repr(comm)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(comm.reconfigure, 3, handles)
        eventually(lambda: comm.abort() or waiting.done())
        assert isinstance(waiting.exception(), meshcomms.AbortedError)
    assert join([comm], 4, handles[:1]) == handles[:1]
    comm.finalize()
    with pytest.raises(InvalidArgumentError, match="finalized"):
        comm.reconfigure(5, handles[:1])
