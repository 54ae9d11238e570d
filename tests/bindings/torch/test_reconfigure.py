"""Groups whose members change, by handles."""

import threading
from datetime import timedelta

import meshcomms
import pytest
import torch
import torch.distributed as dist
from faults import SOON, assert_group_works, assert_interrupted, die, fails
from jobs import (
    TIMEOUT,
    announce,
    assert_equal,
    await_event,
    file_store,
    job,
    meet,
    needs_torch,
    sample,
)
from torch.distributed import distributed_c10d as c10d

pytestmark = needs_torch("2.14", "torch cannot reconfigure a group")


def start_alone(rank, timeout=TIMEOUT):
    """Each rank has a store of its own, so only handles can bring them together."""
    dist.init_process_group(
        "meshcomms",
        store=dist.HashStore(),
        rank=0,
        world_size=1,
        timeout=timeout,
        enable_reconfigure=True,
    )
    publish(rank)


def publish(rank, group=None):
    file_store("handles").set(str(rank), c10d._get_reconfigure_handle(group))


def handles(*ranks):
    return [file_store("handles").get(str(rank)).decode() for rank in ranks]


def reconfigure(uuid, *ranks, **options):
    assert c10d._reconfigure(uuid, handles(*ranks), **options).wait()


@job(4, killed=[0], joins=False)
def test_ranks_leave_and_join(rank, size, path):
    start_alone(rank)
    assert c10d._supports_reconfigure()
    with fails(meshcomms.InvalidArgumentError, [], "no members yet; call reconfigure"):
        dist.barrier()
    failures = []
    dist.group.WORLD.register_abort_hook(1, lambda: failures.append(rank))
    if rank < 3:
        reconfigure(1, 0, 1, 2)
        assert (dist.get_rank(), dist.get_world_size()) == (rank, 3)
        assert_group_works()
        meet("summed", rank, range(3))
        if rank == 0:
            die()
        with fails(meshcomms.PeerFailedError, [0]):
            assert_group_works()
        meet("failed", rank, [1, 2])
    reconfigure(-2, 3, 2, 1)
    assert (dist.get_rank(), dist.get_world_size()) == (3 - rank, 3)
    assert_group_works()
    dist.broadcast(got := sample(rank, 5), 0)
    assert_equal(got, sample(3, 5))
    meet("broadcast", rank, [1, 2, 3])
    dist.group.WORLD.abort()
    assert len(failures) == (2 if rank < 3 else 1)


@job(4)
def test_a_subgroup_keeps_its_global_ranks_and_a_set_their_order(rank, size):
    group = dist.new_group([1, 2, 3])
    if rank == 0:
        return
    publish(rank, group)
    meet("made", rank, [1, 2, 3])
    if rank > 1:
        c10d._reconfigure(7, set(handles(3, 2)), group).wait()
        assert (group.rank(), group.size()) == (rank - 2, 2)
        group.allreduce([got := sample(rank, 4)]).wait()
        assert_equal(got, sample(2, 4) + sample(3, 4))
        meet("summed", rank, [2, 3])
        if rank == 3:
            group.abort()
        with fails(meshcomms.AbortedError, [1]) as caught:
            group.barrier().wait()
        assert caught.value.global_culprits == [3]


@job(2)
def test_pending_calls_and_windows_end_with_the_old_members(rank, size):
    publish(rank)
    window = dist.group.WORLD.new_window(torch.zeros(4))
    pending = dist.irecv(torch.zeros(4), 1 - rank)
    meet("ready", rank, range(size))
    reconfigure(1, 0, 1)
    with pytest.raises(meshcomms.Error):
        pending.wait()
    with fails(meshcomms.InvalidArgumentError, [], "also after a reconfigure"):
        window.signal(0, False)
    window.tensor_register(got := torch.zeros(4))
    window.put(sample(rank, 4), 1 - rank, 0, False)
    window.tensor_deregister()
    assert_equal(got, sample(1 - rank, 4))


@job(2, joins=False)
def test_bad_handles_and_used_uuids_leave_the_group_as_it_is(rank, size):
    start_alone(rank)
    reconfigure(1, 0, 1)
    own, other = handles(rank, 1 - rank)
    for uuid, given, words in (
        (1, [own, other], "uuid 1 has been used"),
        (2, [], "own handle is not among"),
        (2, [other], "own handle is not among"),
        (2, [own, own], "given twice"),
        (2, [own, "gloo:0:1:0:"], "handle 1 is not from a meshcomms group"),
        (2, ["meshcomms:-1:x", own], "handle 0 is not from"),
    ):
        with fails(meshcomms.InvalidArgumentError, [], f'reconfigure on "world": .*{words}'):
            c10d._reconfigure(uuid, given)
    assert_group_works()


@pytest.mark.parametrize("way", ["timeout", "abort", "ctrl-c"])
@job(2, joins=False)
def test_a_wait_for_an_absent_rank_ends_and_the_next_try_works(rank, size, way):
    start_alone(rank)
    handles(0, 1)
    if rank == 0:
        if way == "timeout":
            with fails(meshcomms.TimeoutError, [1]):
                reconfigure(1, 0, 1, timeout=SOON)
        elif way == "ctrl-c":
            assert_interrupted(lambda: reconfigure(1, 0, 1))
        else:
            ended = threading.Event()

            def abort():
                while not ended.wait(0.02):
                    dist.group.WORLD.abort()

            (thread := threading.Thread(target=abort)).start()
            with pytest.raises(meshcomms.AbortedError):
                reconfigure(1, 0, 1)
            ended.set()
            thread.join()
        with fails(meshcomms.InvalidArgumentError, [], "reconfigure has not succeeded"):
            dist.barrier()
        announce("ended")
    await_event("ended")
    reconfigure(2, 0, 1)
    assert_group_works()


@job(2, joins=False)
def test_calls_keep_the_groups_timeout(rank, size):
    start_alone(rank, timeout=SOON)
    reconfigure(1, 0, 1, timeout=timedelta(hours=1))
    meet("joined", rank, range(size))
    if rank == 0:
        with fails(meshcomms.TimeoutError, [1]):
            dist.all_reduce(torch.ones(4))
