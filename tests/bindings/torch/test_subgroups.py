"""Subgroups take their addresses and connections from the group that they come from."""

import contextlib
import os
from datetime import timedelta
from pathlib import Path

import meshcomms
import pytest
import torch
import torch.distributed as dist
from faults import assert_interrupted, die, fails
from jobs import announce, await_event, job, join, meet
from torch.distributed.device_mesh import init_device_mesh


def assert_sums(group):
    total = torch.tensor([1 << dist.get_rank()])
    dist.all_reduce(total, group=group)
    assert total.item() == sum(1 << rank for rank in dist.get_process_group_ranks(group))


def count_keys():
    return dist.distributed_c10d._get_default_store().num_keys()


def count_sockets():
    links = []
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(path))
    return sum(link.startswith("socket:") for link in links)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@job(4, joins=False)
def test_add_no_key_to_the_store_and_no_connection(rank, size, transport):
    os.environ.update(MESHCOMMS_TRANSPORT=transport, MESHCOMMS_SOCKET_IFNAME="lo")
    join(rank, size)
    dist.all_to_all_single(torch.empty(size), torch.ones(size))
    meet("connected", rank, range(size))
    before = count_keys(), count_sockets()
    meet("counted", rank, range(size))

    mesh = init_device_mesh("cpu", (2, 2))
    groups = [*mesh.get_all_groups(), dist.new_group()]
    half = dist.group.WORLD.split_group([rank % 2, rank % 2 + 2], group_name=f"half{rank % 2}")
    if rank > 0:
        groups.append(dist.new_group([1, 2, 3], use_local_synchronization=True))
    for group in groups:
        assert_sums(group)
    half.barrier().wait()
    meet("used", rank, range(size))
    assert count_keys() == before[0]
    assert count_sockets() <= before[1]


@job(killed=[0])
def test_name_a_dead_member_and_form_without_it(rank, size):
    if rank == 0:
        die()
    with fails(meshcomms.PeerFailedError, [0]):
        dist.barrier()
    with fails(meshcomms.PeerFailedError, [0]):
        dist.new_group(timeout=timedelta(hours=1))
    assert_sums(dist.new_group([1, 2]))


@job(2)
def test_ctrl_c_ends_the_wait_for_a_member(rank, size):
    if rank == 0:
        assert_interrupted(dist.new_group)
        announce("interrupted")
    await_event("interrupted")
