"""torchcomms' objcol and device_mesh."""

import pickle
from fractions import Fraction

import jobs
import meshcomms
import pytest
import torch
import torch.distributed as dist
from meshcomms import objcol
from meshcomms.device_mesh import _flatten_with_comm, init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


def new_comm(rank, size, name="all"):
    store = jobs.file_store(name)
    return meshcomms.new_comm("gloo", torch.device("cpu"), name, store=store, rank=rank, size=size)


def ranks_of(group):
    """The global ranks that a collective on the group finds."""
    found = torch.empty(group.size(), dtype=torch.int64)
    dist.all_gather_into_tensor(found, torch.tensor([dist.get_rank()]), group)
    assert found.tolist() == dist.get_process_group_ranks(group)
    return found.tolist()


@jobs.job(3, joins=False)
def test_objcol_fills_lists_and_heeds_weights_only(rank, size):
    comm = new_comm(rank, size)
    each = [{"rank": r, "text": "x" * 50000 * r} for r in range(size)]
    objcol.all_gather_object(comm, got := [None] * size, each[rank])
    assert got == each
    objcol.gather_object(comm, each[rank], 1, got := [None] * size)
    assert got == (each if rank == 1 else [None] * size)
    objcol.scatter_object_list(comm, 2, got := [None], each if rank == 2 else None)
    assert got == [each[rank]]
    objcol.broadcast_object_list(comm, got := [each[rank], torch.arange(3) + rank], 1)
    assert got[0] == each[1] and got[1].tolist() == [1, 2, 3]

    with pytest.raises(pickle.UnpicklingError, match="Fraction"):
        objcol.all_gather_object(comm, [None] * size, Fraction(1, rank + 1))
    objcol.all_gather_object(comm, got := [None] * size, Fraction(1, rank + 1), weights_only=False)
    assert got == [1, Fraction(1, 2), Fraction(1, 3)]
    if rank == 0:
        objcol.send_object_list(comm, each, 1)
        objcol.send_object_list(comm, each, 2)
    elif rank == 1:
        objcol.recv_object_list(comm, got := [None] * size, 0)
        assert got == each
    else:
        with pytest.raises(meshcomms.MismatchError, match="sent 3 objects, for a list of 1"):
            objcol.recv_object_list(comm, [None], 0)
    comm.barrier()
    comm.finalize()


@jobs.job(4, joins=False)
def test_a_mesh_has_the_communicators_ranks_and_ends_with_them(rank, size):
    comm = new_comm(rank, size)
    # Not in row-major order.
    column, row = [rank // 2 * 2, rank // 2 * 2 + 1], [rank % 2, rank % 2 + 2]
    dp, tp = comm.split(column, "dp"), comm.split(row, "tp")
    with pytest.raises(meshcomms.InvalidArgumentError, match="not the lines of a grid"):
        init_device_mesh((dp, dp), ("a", "b"), comm)
    mesh = init_device_mesh((dp, tp), ("dp", "tp"), _global_comm=comm)
    assert mesh.mesh.tolist() == [[0, 2], [1, 3]] and mesh.get_group("tp").group_name == "tp"
    assert ranks_of(mesh.get_group("dp")) == column and ranks_of(mesh["tp"].get_group()) == row
    assert ranks_of(dist.group.WORLD) == [0, 1, 2, 3]

    whole = torch.arange(16.0).view(4, 4)
    tiles = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    assert torch.equal(tiles.to_local(), whole.chunk(2)[rank % 2].chunk(2, 1)[rank // 2])
    assert torch.equal(tiles.redistribute(mesh, [Replicate(), Replicate()]).to_local(), whole)

    for options in {}, {"group": mesh.get_group("dp")}:
        with pytest.raises(meshcomms.InvalidArgumentError, match="split"):
            meshcomms.new_comm(**options)

    order = [0, 2, 1, 3]
    flat = _flatten_with_comm(mesh, "both", comm.split(order, "both"), order, mesh._layout)
    assert flat.mesh.tolist() == ranks_of(mesh["both"].get_group()) == order

    comm.barrier()
    tp.abort()
    with pytest.raises(RuntimeError):
        ranks_of(mesh.get_group("tp"))
    for each in tp, dp, comm:
        each.finalize()
    assert not dist.is_initialized()


@jobs.job(2)
def test_ddp_trains_on_a_mesh_and_the_earlier_default_group_comes_back(rank, size):
    earlier = dist.group.WORLD
    for _ in range(2):
        with meshcomms.new_comm("gloo", torch.device("cpu"), "all") as comm:
            mesh = init_device_mesh((comm,), ("main",))
            assert dist.group.WORLD is mesh.get_group()
            with meshcomms.new_comm(name="later") as later:
                assert later.all_gather_object(rank) == [0, 1]
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
            model(torch.tensor([[1.0, 2.0]]) * (rank + 1)).sum().backward()
            assert model.module.weight.grad.tolist() == [[1.5, 3.0]]
        assert dist.group.WORLD is earlier and ranks_of(earlier) == [0, 1]
