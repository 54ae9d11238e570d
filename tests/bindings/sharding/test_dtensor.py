"""Placements against DTensor itself, and DTensors through reshard and weight sync."""

from random import Random

import jobs
import meshcomms
import pytest
import recipes
import torch
from meshcomms import InvalidArgumentError, NotSupportedError
from meshcomms.sharding import (
    PlacementSharding,
    PmapSharding,
    ShardedArray,
    SingleDeviceSharding,
    from_dtensor,
    make_mesh,
)
from meshcomms.sharding._placements import to_torch
from meshcomms.weight_sync import Publisher, Subscriber
from random_shardings import random_placements
from slicing import assert_same, local_of, numbered
from support import on_ranks
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

WHOLE = torch.from_numpy(numbered((7, 5)))


def torch_placements(random, sizes, ndim):
    ours = random_placements(random, sizes, ndim)
    return [Shard(p.dim % ndim) if getattr(p, "dim", 0) < 0 else to_torch(p) for p in ours]


def test_random_placements_have_dtensors_own_elements_and_offsets():
    random = Random(3)
    for _ in range(300):
        sizes = recipes.factors(random, random.choice([4, 6, 8]), random.randint(1, 3))
        shape = [random.randint(1, 26) for _ in range(random.randint(1, 2))]
        mesh, whole = make_mesh(sizes), numbered(shape)
        placements = torch_placements(random, sizes, len(shape))
        sharding = PlacementSharding(mesh, placements)
        first_boxes = {piece.rank: piece.box for piece in reversed(sharding.pieces(shape))}
        for rank in mesh.ranks:
            places = [int(at[0]) for at in (mesh.devices == rank).nonzero()]
            local = torch.from_numpy(whole)
            for placement, size, place in zip(placements, sizes, places, strict=True):
                if not placement.is_replicate():
                    local = placement._split_tensor(local, size, with_padding=False)[0][place]
            assert_same(local_of(sharding, rank, whole), local.numpy(), (sharding, shape))
            theirs = _compute_local_shape_and_global_offset(shape, sizes, places, placements)
            assert sharding.local_shape(shape, rank) == theirs[0]
            assert not local.numel() or tuple(span.start for span in first_boxes[rank]) == theirs[1]


def test_a_subclass_of_partial_is_not_taken_for_a_sum():
    class Norm(Partial):
        pass

    with pytest.raises(NotSupportedError, match="is a Norm"):
        PlacementSharding(make_mesh([2]), [Norm()])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64, torch.float8_e8m0fnu])
def test_strided_tensors_of_any_type_give_tensors(dtype):
    whole = (2 ** (WHOLE % 9)).to(dtype)

    def run(comm):
        local = whole.t().contiguous().t().chunk(2)[comm.get_rank()]
        result = comm.reshard(
            ShardedArray(local, (7, 5), PmapSharding([0, 1])), PmapSharding([0, 1], 1)
        )
        assert result.local.dtype == dtype
        assert result.local.tolist() == whole.chunk(2, 1)[comm.get_rank()].tolist()

    on_ranks(2, run)


def test_a_tensor_whose_storage_has_shrunk_is_refused():
    local = WHOLE.clone()[:, ::2]
    local.untyped_storage().resize_(local.nbytes)
    array = ShardedArray(local, local.shape, SingleDeviceSharding(0))
    with pytest.raises(InvalidArgumentError, match="has no memory"):
        meshcomms.new_local_comms(1)[0].reshard(array, SingleDeviceSharding(0))


def spread(mesh, placements, whole=WHOLE):
    return distribute_tensor(whole, mesh, placements, src_data_rank=None)


def assert_same_dtensor(actual, expected):
    assert type(actual) is DTensor and actual._spec == expected._spec
    assert torch.equal(actual.to_local(), expected.to_local()), expected._spec


def move_between_random_meshes(comm):
    layouts = [[0, 1], [2, 3]], [[3, 2], [1, 0]], [0, 1, 2, 3], [1, 3], [0, 1, 2]
    meshes = [DeviceMesh("cpu", ranks) for ranks in layouts]
    random = Random(5)
    for _ in range(60):
        source, target = (
            spread(mesh, torch_placements(random, mesh.shape, 2))
            for mesh in random.choices(meshes, k=2)
        )
        assert_same_dtensor(
            comm.reshard(source, target.placements, mesh=target.device_mesh), target
        )
        out = spread(target.device_mesh, target.placements, 0 * WHOLE)
        assert comm.reshard(source, out=out) is out
        assert_same_dtensor(out, target)


def reduce_on_the_way(comm, mesh):
    for op in "sum", "avg", "max":
        local = spread(mesh, [Replicate(), Shard(1)]).to_local() * (1 + comm.get_rank() // 2)
        pending = DTensor.from_local(
            local, mesh, [Partial(op), Shard(1)], shape=(7, 5), stride=(5, 1)
        )
        expected = pending.redistribute(placements=[Shard(0), Replicate()])
        assert_same_dtensor(comm.reshard(pending, [Shard(0), Replicate()]), expected)
    scalar = spread(mesh, [Shard(0), Shard(1)]).sum()
    assert comm.reshard(scalar, [Replicate()] * 2).to_local().tolist() == WHOLE.sum().item()


def read_unusual_dtensors(comm, mesh):
    everywhere = PmapSharding(range(4), None)
    arriving = spread(mesh, [Shard(0)] * 2).redistribute(
        mesh, [Shard(0), Replicate()], async_op=True
    )
    assert torch.equal(comm.reshard(arriving, everywhere).local, WHOLE)

    row, column = mesh.get_coordinate()
    order = (ShardOrderEntry(tensor_dim=0, mesh_dims=(1, 0)),)
    spec = DTensorSpec(mesh, (Shard(0), Shard(0)), arriving._spec.tensor_meta, shard_order=order)
    right_to_left = DTensor(WHOLE.chunk(2)[column].chunk(2)[row], spec, requires_grad=False)
    assert torch.equal(comm.reshard(right_to_left, everywhere).local, WHOLE)

    with comm.split([3, 2, 1, 0]) as backwards:
        assert torch.equal(backwards.reshard(arriving, everywhere).local, WHOLE)


def publish_fsdp_over_tensor_parallelism(comm, mesh):
    torch.manual_seed(0)
    model = torch.nn.Linear(5, 8)
    original = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    fully_shard(parallelize_module(model, mesh["tp"], ColwiseParallel()), mesh=mesh["dp"])
    assert "StridedShard" in repr(from_dtensor(model.weight).sharding)
    for name, whole in comm.reshard(model.state_dict(), [Replicate()] * 2).items():
        assert torch.equal(whole.to_local(), original[name])

    columns = [Shard(1), Shard(1)]
    held = spread(mesh, columns, torch.zeros(8, 5, dtype=torch.bfloat16))
    with Publisher(model.state_dict(), comm) as publisher:
        publisher.publish(1)
        with Subscriber(publisher.address, {"weight": held}) as subscriber:
            subscriber.pull()
        comm.barrier()
    assert_same_dtensor(held, spread(mesh, columns, original["weight"].bfloat16()))

    rows, sources = [Shard(0), Shard(0)], {"a": WHOLE, "b": -WHOLE[:2]}
    held = spread(mesh, rows, torch.zeros(9, 5, dtype=WHOLE.dtype))
    with Publisher(sources, comm) as publisher:
        publisher.publish(1)
        with Subscriber(publisher.address, {"ab": held}, names={"ab": ["a", "b"]}) as subscriber:
            subscriber.prefetch()
            subscriber.switch()
        comm.barrier()
    assert_same_dtensor(held, spread(mesh, rows, torch.cat(list(sources.values()))))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@jobs.job(4)
def test_dtensors_move_between_meshes_and_jobs(rank, size):
    store = jobs.file_store("comm")
    with meshcomms.new_comm(name="shards", store=store, rank=rank, size=size) as comm:
        mesh = DeviceMesh("cpu", [[0, 1], [2, 3]], mesh_dim_names=("dp", "tp"))
        move_between_random_meshes(comm)
        reduce_on_the_way(comm, mesh)
        read_unusual_dtensors(comm, mesh)
        publish_fsdp_over_tensor_parallelism(comm, mesh)
