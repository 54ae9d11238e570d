"""What mpi4py's users look for: objects, tags, wildcards and a split by color."""

import threading

import meshcomms
import numpy as np
import pytest
from meshcomms import ANY_SOURCE, ANY_TAG, InvalidArgumentError, Status
from support import on_ranks, pattern


def sample(source, target=0):
    """Its pickle's length differs by rank, and on rank 1 exceeds a receive's first try."""
    return {"from": source, "to": target, "data": pattern(source, 40000 * (source % 2) + target)}


def is_sample(value, source, target=0):
    wanted = sample(source, target)
    return (value["from"], value["to"]) == (source, target) and np.array_equal(
        value["data"], wanted["data"]
    )


@pytest.mark.parametrize("size", [1, 3])
def test_collectives_move_objects_of_any_length(path, size):
    def run(comm):
        rank, root, ranks = comm.get_rank(), size - 1, range(size)
        own, each = sample(rank), [sample(rank, target) for target in ranks]
        copy = comm.broadcast_object(own, root)
        assert is_sample(copy, root) and (copy is own) == (rank == root)
        assert list(map(is_sample, comm.all_gather_object(own), ranks)) == [True] * size
        gathered = comm.gather_object(own, root)
        assert (gathered is None) == (rank != root)
        assert rank != root or list(map(is_sample, gathered, ranks)) == [True] * size
        assert is_sample(comm.scatter_object(each if rank == root else None, root), root, rank)
        swapped = comm.all_to_all_object(each)
        assert [is_sample(swapped[source], source, rank) for source in ranks] == [True] * size

    on_ranks(size, run)


def test_a_refused_call_on_objects_sends_nothing():
    first, second = meshcomms.new_local_comms(2)
    with pytest.raises(TypeError, match="pickle"):
        first.all_gather_object(threading.Lock())
    for call in first.scatter_object, first.all_to_all_object:
        with pytest.raises(InvalidArgumentError, match="needs 2 entries, one a rank, not 1"):
            call([1])
    with pytest.raises(InvalidArgumentError, match="gather_object: root"):
        second.gather_object(1, root=2)
    assert first.get_counters().calls == second.get_counters().calls == 0


def test_objects_come_from_any_source_in_each_ones_order(path):
    def run(comm):
        if rank := comm.get_rank():
            for work in [comm.send_object(sample(rank, n), 0, True, tag=n) for n in range(3)]:
                work.wait()
            return None
        assert is_sample(comm.recv_object(1, tag=2), 1, 2)
        heard, status = {1: [], 2: []}, Status()
        for _ in range(5):
            value = comm.recv_object(ANY_SOURCE, tag=ANY_TAG, status=status)
            assert is_sample(value, status.source, status.tag)
            heard[status.source].append(status.tag)
        return heard

    assert on_ranks(3, run)[0] == {1: [0, 1], 2: [0, 1, 2]}


def test_tags_choose_among_messages_and_a_status_allows_a_shorter_one(path):
    first, second = meshcomms.new_local_comms(2)
    batch = first.batch_op_create()
    for tag in range(3):
        batch.send(pattern(tag, tag + 1, np.complex64), 1, tag=tag)
    sent = batch.issue(True)
    got, status = np.zeros(3, np.complex64), Status()
    with pytest.raises(meshcomms.TruncatedError):
        second.recv(got[:2], 0, tag=2, status=status)
    assert (status.source, status.tag, status.count) == (0, 2, 3) and not got.any()
    with pytest.raises(meshcomms.MismatchError):
        second.recv(got, 0, tag=1)
    second.recv(got, ANY_SOURCE, True, tag=1, status=status).wait()
    assert status.count == 2 and list(got) == [*pattern(1, 2), 0]

    batch = second.batch_op_create()
    batch.recv(one := np.zeros(2, np.complex64), ANY_SOURCE, tag=ANY_TAG, status=status)
    batch.recv(got, 0, tag=ANY_TAG)
    batch.issue()
    sent.wait()
    assert (status.tag, status.count, one[0]) == (0, 1, 1) and list(got) == list(pattern(2, 3))


def test_a_pending_receive_keeps_its_status_alive():
    (comm,) = meshcomms.new_local_comms(1)
    work = comm.recv(got := np.zeros(2), ANY_SOURCE, True, status=Status())
    others = [Status() for _ in range(100)]
    comm.send(np.array([7.0]), 0)
    work.wait()
    assert list(got) == [7, 0] and {each.source for each in others} == {-1}


def test_only_a_receive_takes_wildcards_and_minus_one_is_none():
    (comm,) = meshcomms.new_local_comms(1)
    data = np.zeros(1)
    for call in lambda: comm.recv(data, -1), lambda: comm.recv(data, 0, tag=-1):
        with pytest.raises(InvalidArgumentError, match="negative"):
            call()
    for call in (
        lambda: comm.send(data, ANY_SOURCE),
        lambda: comm.send(data, 0, tag=ANY_TAG),
        lambda: comm.recv(data, 0, status={}),
    ):
        with pytest.raises(TypeError):
            call()


def test_split_by_color_orders_by_key_and_then_by_rank(path):
    def run(comm):
        color, key = [(5, 1), (None, 0), (5, -1), (0, 9), (5, 1)][comm.get_rank()]
        child = comm.split_by_color(color, key)
        return child and child.all_gather_object(comm.get_rank())

    assert on_ranks(5, run) == [[2, 0, 4], None, [2, 0, 4], [3], [2, 0, 4]]
    for arguments in (-1, 0), (0, 2**31):
        with pytest.raises(InvalidArgumentError):
            meshcomms.new_local_comms(1)[0].split_by_color(*arguments)
