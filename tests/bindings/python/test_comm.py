import builtins
import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import meshcomms
import numpy as np
import pytest
from meshcomms import InvalidArgumentError, errors
from support import DictStore, eventually, on_each, on_ranks, output_of, pattern


def test_without_a_launcher_a_communicator_has_one_rank():
    comm = meshcomms.new_comm(name="alone")
    assert (comm.get_rank(), comm.get_size(), comm.get_name()) == (0, 1, "alone")
    assert (comm.get_hosts(), comm.get_parent_ranks(), comm.get_error()) == ([0], None, None)
    assert comm.get_backend_version() == meshcomms.__version__


def test_a_launchers_processes_meet_in_the_built_in_store():
    program = """
        import array, meshcomms
        comm = meshcomms.new_comm()
        comm.all_reduce(data := array.array("i", [comm.get_rank() + 1]))
        print(f"{comm.get_rank()} of {comm.get_size()}: {data[0]}\\n", end="")
    """
    assert output_of(program, ranks=3) == ["0 of 3: 6", "1 of 3: 6", "2 of 3: 6"]


def test_ranks_meet_in_any_object_with_set_and_get(path):
    store = DictStore()
    with ThreadPoolExecutor(3) as pool:
        comms = list(pool.map(lambda r: meshcomms.new_comm(store=store, rank=r, size=3), range(3)))
    assert [comm.get_rank() for comm in comms] == [0, 1, 2]
    assert comms[0].get_hosts() == ([0, 0, 0] if path == "shm" else [0, 1, 2])
    on_each(comms, meshcomms.Comm.barrier)


def test_with_a_store_the_launchers_variables_give_rank_and_size(monkeypatch):
    with pytest.raises(InvalidArgumentError, match="pass rank and size"):
        meshcomms.new_comm(store=DictStore())
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(TimeoutError) as caught:
        meshcomms.new_comm(store=DictStore(), timeout=timedelta(milliseconds=50))
    assert caught.value.culprits == [0]


def test_a_stores_exception_is_the_cause_of_the_error():
    store = DictStore()
    store.set = lambda key, value: 1 / 0
    with pytest.raises(meshcomms.SystemCallError, match="ZeroDivisionError") as caught:
        meshcomms.new_comm(store=store, rank=0, size=2)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    "options, error",
    [
        ({"name": "a\0b"}, InvalidArgumentError),
        ({"name": "é" * 64}, InvalidArgumentError),
        ({"name": 5}, TypeError),
        ({"store": {}}, TypeError),
        ({"rank": 0, "size": 1}, InvalidArgumentError),
        ({"store": DictStore(), "rank": 2, "size": 2}, InvalidArgumentError),
        ({"enable_reconfigure": True, "rank": 0, "size": 1}, InvalidArgumentError),
        ({"hints": ["a"]}, TypeError),
    ],
)
def test_new_comm_refuses_bad_options(options, error):
    with pytest.raises(error):
        meshcomms.new_comm(**options)


def test_split_orders_each_group_as_listed(path):
    groups = [[2, 0], [1], [2, 0], []]

    def run(comm):
        child = comm.split(groups[comm.get_rank()], "part")
        if child is None:
            return None
        child.all_gather_single(
            members := np.zeros(child.get_size(), int), np.array(comm.get_rank())
        )
        assert list(members) == child.get_parent_ranks() and child.get_name() == "part"
        return list(members)

    assert on_ranks(4, run) == [[2, 0], [1], [2, 0], None]


def test_split_notices_lists_that_disagree():
    first, second = meshcomms.new_local_comms(2)
    with pytest.raises(InvalidArgumentError, match="must list rank 0"):
        first.split([1], "part")
    with ThreadPoolExecutor() as pool:
        pool.submit(second.split, [1], "part")
        with pytest.raises(meshcomms.MismatchError, match=r"listed \[0, 1\]") as caught:
            first.split([0, 1], "part")
    assert caught.value.culprits == [1]


def test_survivors_shrink_and_go_on(path):
    comms = meshcomms.new_local_comms(3)
    comms.pop(1).finalize()

    def run(comm):
        with pytest.raises(meshcomms.PeerFailedError) as caught:
            comm.barrier()
        child = comm.shrink(caught.value.culprits)
        comm.finalize()
        child.all_reduce(data := np.array([comm.get_rank() + 1]))
        return caught.value.culprits, child.get_parent_ranks(), data[0]

    assert on_each(comms, run) == [([1], [0, 2], 4)] * 2


def test_a_minority_across_hosts_goes_on_only_with_a_quorum(monkeypatch):
    monkeypatch.setenv("MESHCOMMS_TRANSPORT", "tcp")

    def last_of_three():
        *others, last = meshcomms.new_local_comms(3)
        for other in others:
            other.finalize()
        return last

    with pytest.raises(meshcomms.TimeoutError, match="no majority.*quorum") as caught:
        last_of_three().shrink()
    assert caught.value.culprits == [0, 1]
    assert last_of_three().shrink(quorum=1).get_parent_ranks() == [2]
    with pytest.raises(meshcomms.InvalidArgumentError, match="quorum"):
        last_of_three().shrink(quorum=-1)


def test_a_timeout_names_the_ranks_awaited():
    comms = meshcomms.new_local_comms(3, "slow")
    work = comms[1].barrier(async_op=True, timeout=0.05)
    for ask in work.wait, work.wait, work.is_completed:
        with pytest.raises(meshcomms.TimeoutError, match='"slow"') as caught:
            ask()
        assert caught.value.culprits == [0, 2]
    assert isinstance(comms[0].get_error(), meshcomms.TimeoutError)
    with pytest.raises(meshcomms.TimeoutError):
        comms[0].barrier(async_op=True)
    comms[0].finalize()  # the refused call is not pending


def test_a_mismatch_names_the_minority():
    # The majority comes first: of two ranks that differ, either could be the odd one.
    comms = meshcomms.new_local_comms(3)
    works = [comm.all_reduce(np.zeros(4), async_op=True) for comm in comms[:2]]
    for call in lambda: comms[2].all_reduce(np.zeros(5)), *(work.wait for work in works):
        with pytest.raises(meshcomms.MismatchError) as caught:
            call()
        assert caught.value.culprits == [2]


def test_a_message_that_is_too_long_stays_for_the_next_receive():
    sender, receiver = meshcomms.new_local_comms(2)
    sender.send(b"four", 1)
    with pytest.raises(meshcomms.TruncatedError):
        receiver.recv(bytearray(3), 0)
    receiver.recv(data := bytearray(4), 0)
    assert data == b"four"


def test_abort_ends_a_blocked_thread_which_holds_no_gil():
    first, second = meshcomms.new_local_comms(2)
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(first.barrier)
        eventually(lambda: first.get_counters().waited > 0)
        second.abort("x" + "é" * 5000)  # too long, so it is cut, perhaps within a character
        with pytest.raises(meshcomms.AbortedError, match="by rank 1: xééé") as caught:
            blocked.result()
    assert caught.value.culprits == [1] and first.is_aborted()


def test_a_with_block_that_raises_tells_the_peers_why():
    first, second = meshcomms.new_local_comms(2)
    with pytest.raises(KeyError), first:
        raise KeyError("no such layer")
    with pytest.raises(meshcomms.AbortedError, match="no such layer"):
        second.barrier()


def test_finalize_waits_for_pending_calls_and_refuses_later_ones():
    first, second = meshcomms.new_local_comms(2)
    first.all_reduce(data := pattern(0, 9), async_op=True)
    late = threading.Timer(0.1, second.all_reduce, [pattern(1, 9)])
    late.start()
    first.finalize()
    assert (data == pattern(0, 9) + pattern(1, 9)).all()
    late.join()
    first.finalize()
    first.abort()
    for call in first.barrier, first.get_counters, lambda: first.split([0]):
        with pytest.raises(InvalidArgumentError, match="has been finalized"):
            call()


def test_a_communicator_in_a_cycle_with_its_hook_is_collected_and_leaves():
    first, second = meshcomms.new_local_comms(2)
    first.register_abort_hook(first.get_rank)
    del first
    gc.collect()
    with pytest.raises(meshcomms.PeerFailedError):
        second.barrier()


@pytest.mark.parametrize(
    "status, name, built_in",
    [
        (2, "InvalidArgumentError", ValueError),
        (3, "NotSupportedError", NotImplementedError),
        (4, "OutOfMemoryError", MemoryError),
        (5, "SystemCallError", OSError),
        (6, "TimeoutError", builtins.TimeoutError),
        (7, "AbortedError", RuntimeError),
        (8, "PeerFailedError", ConnectionError),
        (9, "MismatchError", RuntimeError),
        (10, "TruncatedError", RuntimeError),
        (11, "OutOfRangeError", IndexError),
        (12, "AccessDeniedError", PermissionError),
        (13, "NotFoundError", FileNotFoundError),
        (14, "DamagedError", RuntimeError),
        (99, "Error", RuntimeError),
    ],
)
def test_each_status_has_an_exception_that_pickles(status, name, built_in):
    error = pickle.loads(pickle.dumps(errors.from_status(status, "why", (1, 3))))
    assert type(error) is getattr(meshcomms, name)
    assert isinstance(error, built_in) and isinstance(error, meshcomms.Error)
    assert (str(error), error.culprits) == ("why", [1, 3])
