"""Torch's parallel training on the backend, against training in one process."""

import os
import signal
import socket
from pathlib import Path

import meshcomms
import pytest
import torch
import torch._dynamo  # here, or each rank of each test would import it
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from jobs import CPU, TIMEOUT, backend_of, job, join, meet, needs_torch, run
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DTensor,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

ROWS = 12


def network(seed=0, width=66):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(100, width), nn.Sigmoid(), nn.Linear(width, 3))


def inputs(step):
    return torch.randn(ROWS, 100, generator=torch.Generator().manual_seed(step))


def fit(model, part=0, parts=1, make_inputs=inputs):
    """Returns the parameters, whole, after some steps on one part of each batch."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for step in range(4):
        optimizer.zero_grad()
        model(make_inputs(step).chunk(parts)[part]).square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def is_shared(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "meshcomms" in line
    raise AssertionError("the tensor is not mapped")


def shared_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssShmem"))


def allocate(count):
    return backend_of().allocate_tensor(count, dtype=torch.uint8, device=CPU)


# ---- DDP


@pytest.mark.parametrize("options", [{}, {"bucket_cap_mb": 1e-4}, {"find_unused_parameters": True}])
@job()
def test_ddp_trains_like_one_process(rank, size, options):
    model = DistributedDataParallel(network(seed=rank), **options)
    assert_close(fit(model, rank, size), fit(network()))


@pytest.mark.skipif(torch.accelerator.device_count(), reason="the setting is left to NCCL here")
@pytest.mark.parametrize("declines", [False, True])
@job(2, joins=False)
def test_ddps_buckets_are_shared_memory_unless_the_user_declines(rank, size, declines):
    if declines:
        os.environ["DDP_DISABLE_COMM_MEM"] = "1"
    join(rank, size)
    model = DistributedDataParallel(network(), gradient_as_bucket_view=True)
    assert_close(fit(model, rank, size), fit(network()))
    assert is_shared(model.module[0].weight.grad) != declines


@job(2)
def test_a_hook_that_waits_inside_callbacks_does_not_deadlock(rank, size):
    def make():  # with three outputs, an approximation of rank 3 is exact
        torch.manual_seed(0)
        return nn.Linear(100, 3)

    model = DistributedDataParallel(make())
    state = powerSGD_hook.PowerSGDState(
        None, matrix_approximation_rank=3, start_powerSGD_iter=2, min_compression_rate=0.1
    )
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    assert_close(fit(model, rank, size), fit(make()), rtol=0, atol=1e-4)


@job()
def test_ddp_sums_sparse_gradients(rank, size):
    def make():
        return network().insert(0, nn.Embedding(20, 100, sparse=True))

    def tokens(step):
        return (torch.arange(ROWS) ** 2 + step) % 20

    got = fit(DistributedDataParallel(make()), rank, size, tokens)
    assert_close(got, fit(make(), make_inputs=tokens))


# ---- Shards


@pytest.mark.parametrize("shares", [None, False, True])
@job()
def test_fsdp_trains_like_one_process_in_shared_memory_unless_declined(rank, size, shares):
    model, mesh = network(width=200), init_device_mesh("cpu", (size,))
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
        if shares is not None:
            module.set_allocate_memory_from_process_group_for_comm(shares)
    assert_close(fit(model, rank, size), fit(network(width=200)))
    # The first layer's gathered buffer is back in the pool; fresh pages would be zero.
    assert bool(allocate(size * 67 * 101 * 4).any()) == (shares is not False)


@job(2)
def test_fsdp_on_another_backends_group_keeps_its_own_memory(rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    mesh = dist.DeviceMesh.from_group(dist.new_group(backend="gloo"), "cpu")
    model = fully_shard(network(width=200), mesh=mesh)
    assert_close(fit(model, rank, size), fit(network(width=200)))
    assert not is_shared(model[0].weight.grad.to_local())


@needs_torch("2.14", "no backend can take Gloo's name")
@job(2, joins=False)
def test_ddp_and_fsdp_train_on_a_group_that_asked_for_gloo(rank, size):
    meshcomms.torch.replace_gloo()
    join(rank, size, "gloo")
    want = fit(network())
    assert_close(fit(model := DistributedDataParallel(network(seed=rank)), rank, size), want)
    assert model._get_ddp_logging_data()["world_size"] == size
    mesh = init_device_mesh("cpu", (size,))
    assert backend_of().name() == backend_of(mesh.get_group()).name() == "meshcomms"
    assert_close(fit(fully_shard(network(), mesh=mesh), rank, size), want)


@job(4)
def test_fsdp_and_tensor_parallelism_share_a_mesh(rank, size):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    assert {backend_of(group).name() for group in mesh.get_all_groups()} == {"meshcomms"}
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = fully_shard(parallelize_module(network(), mesh["tensor"], plan), mesh=mesh["data"])
    assert_close(fit(model, rank // 2, 2), fit(network()))


@job(2)
def test_distribute_module_shards_every_parameter_and_keeps_it_trainable(rank, size):
    def make():
        torch.manual_seed(0)
        return nn.Linear(8, 8)

    def shard(_name, module, mesh):
        for name, whole in list(module.named_parameters()):
            setattr(module, name, nn.Parameter(distribute_tensor(whole, mesh, [Shard(0)])))

    mesh, batch, unsharded = init_device_mesh("cpu", (size,)), inputs(0)[:, :8], make()
    model = distribute_module(make(), mesh, shard)
    assert model.weight.to_local().shape == (4, 8) and model.weight.requires_grad
    got, want = model(distribute_tensor(batch, mesh, [Replicate()])).full_tensor(), unsharded(batch)
    assert_close(got, want)
    got.square().sum().backward()
    want.square().sum().backward()
    assert_close(model.weight.grad.full_tensor(), unsharded.weight.grad)


@job()
def test_a_checkpoint_saved_in_the_background_loads_with_other_shards(rank, size, tmp_path):
    mesh, whole = init_device_mesh("cpu", (size,)), inputs(0)[:7, :5]
    rows = distribute_tensor(whole, mesh, [Shard(0)])
    checkpoint.async_save({"w": rows}, checkpoint_id=tmp_path).result()
    columns = (rows * 0).redistribute(mesh, [Shard(1)])
    checkpoint.load({"w": columns}, checkpoint_id=tmp_path)
    assert_close(columns.full_tensor(), whole)


@job()
def test_a_pipeline_gives_the_gradients_of_one_process(rank, size):
    def make():
        torch.manual_seed(0)
        return nn.Sequential(*(nn.Linear(100, 100) for _ in range(size)))

    model, whole, loss = make(), make(), nn.functional.mse_loss
    stage = pipelining.PipelineStage(model[rank], rank, size, CPU)
    schedule = pipelining.Schedule1F1B(stage, 4, loss_fn=loss)
    schedule.step(*([] if rank else [inputs(0)]), target=inputs(1) if rank == size - 1 else None)
    loss(whole(inputs(0)), inputs(1)).backward()
    assert_close(model[rank].weight.grad, whole[rank].weight.grad)


# ---- After a shrink


def lose(victim, rank):
    meet(f"before losing {victim} of {dist.get_world_size()}", rank, range(dist.get_world_size()))
    if rank == victim:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(meshcomms.PeerFailedError) as caught:
        dist.barrier()
    dist.distributed_c10d.shrink_group(caught.value.culprits)
    return dist.get_rank(), dist.get_world_size()


def assert_everything_trains(rank, size):
    want = fit(network())
    assert dist.get_process_group_ranks(dist.group.WORLD) == list(range(size))
    assert_close(fit(DistributedDataParallel(network(seed=rank)), rank, size), want)
    for shape in ((size,), (1, size)):  # the second makes new groups
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("copies", "shards")[-len(shape) :])
        assert_close(fit(fully_shard(network(), mesh=mesh), rank, size), want)


@job(killed=[1])
def test_ddp_and_fsdp_train_on_after_a_shrink(rank, size):
    assert_everything_trains(rank, size)
    assert_everything_trains(*lose(1, rank))


def test_training_outlives_each_rank_0_and_the_store_that_it_serves():
    def train(rank, size):
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        dist.init_process_group("meshcomms", rank=rank, world_size=size, timeout=TIMEOUT)
        rank, size = lose(0, rank)
        dist.barrier(dist.new_group())
        assert_everything_trains(*lose(0, rank))

    # Bound, so that nobody else is given the port. Torch's server may share it, by SO_REUSEADDR.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        run(train, 4, killed=[0, 1], joins=False)


# ---- Shared memory


@job(1)
def test_freed_shared_memory_is_reused_bounded_and_given_back_at_the_end(rank, size):
    mebibyte, before = 1 << 20, shared_bytes()
    assert not is_shared(allocate(100))
    first = allocate(mebibyte).fill_(7)
    assert is_shared(first)
    del first
    assert allocate(mebibyte).unique().tolist() == [7]  # fresh pages would be zero

    for extra in range(30):
        allocate(4 * mebibyte + 4096 * extra).fill_(1)
    assert 4 * mebibyte <= shared_bytes() - before <= 8 * mebibyte

    survivor = allocate(mebibyte).fill_(3)
    dist.destroy_process_group()
    assert survivor.resize_(2 * mebibyte)[:mebibyte].unique().tolist() == [3]
    del survivor
    assert shared_bytes() - before <= 3 * mebibyte
