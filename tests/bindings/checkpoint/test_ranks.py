"""States that differ between ranks: in their values, their names and their meshes."""

import random

import jobs
import meshcomms
import numpy as np
import pytest
import torch
import torch.distributed as dist
from meshcomms import InvalidArgumentError, MismatchError, checkpoint
from meshcomms.weight_sync import Publisher, Subscriber
from states import assert_same, portrait
from support import on_ranks
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def own_state(seed):
    return {
        "tensor": torch.full((2048, 1024), float(seed)),
        "ragged": np.arange(seed + 1),
        "torch": torch.Generator().manual_seed(seed).get_state(),
        "python": random.Random(seed).getstate(),
        "shared": torch.arange(9),
    }


@pytest.mark.parametrize("in_background", [False, True])
def test_each_rank_gets_its_own_back(tmp_path, in_background):
    def body(comm):
        rank = comm.get_rank()
        if in_background:
            with checkpoint.Saver(comm) as saver:
                saver.save(own_state(rank), tmp_path)
        else:
            checkpoint.save(own_state(rank), tmp_path, comm)
        template = own_state(5) | {"ragged": np.zeros(rank + 1, int)}
        assert_same(checkpoint.load(template, tmp_path, comm), own_state(rank))
        assert_same(checkpoint.read(tmp_path, comm=comm), own_state(rank))

    on_ranks(2, body)
    assert_same(checkpoint.read(tmp_path, rank=1), own_state(1))


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("name", ["tensor", "python"])
def test_on_another_number_of_ranks_the_caller_must_say_what_to_do(tmp_path, name, size):
    def part(seed):
        return {key: own_state(seed)[key] for key in (name, "shared")}

    def body(comm):
        state = part(5) | {"shared": torch.zeros(9, dtype=int)}
        with pytest.raises(MismatchError, match=f'"{name}".*were 2, not {size}.*per_rank'):
            checkpoint.load(state, tmp_path, comm)
        assert not state["shared"].any()
        assert_same(checkpoint.load(state, tmp_path, comm, per_rank="keep"), part(5))
        assert_same(checkpoint.load(state, tmp_path, comm, per_rank={name: "first"}), part(0))

    on_ranks(2, lambda comm: checkpoint.save(part(comm.get_rank()), tmp_path, comm))
    on_ranks(size, body)


def test_generators_go_on_with_their_own_numbers(tmp_path):
    def make(seed):
        return {
            "python": random.Random(seed),
            "torch": torch.Generator().manual_seed(seed),
            "numpy": np.random.default_rng(seed),
            "twister": np.random.Generator(np.random.MT19937(seed)),
            "legacy": np.random.RandomState(seed),
        }

    def draw(state):
        others = [each.random() for name, each in state.items() if name != "torch"]
        return others, torch.randn(3, generator=state["torch"]).tolist()

    def body(comm):
        draw(state := make(comm.get_rank()))
        checkpoint.save(state, tmp_path, comm)
        assert draw(checkpoint.load(make(9), tmp_path, comm)) == draw(state)

    on_ranks(2, body)


def test_buffers_are_each_ranks_own_and_on_another_number_of_ranks_rank_0s(tmp_path):
    def make():
        return nn.Sequential(nn.Linear(3, 600), nn.BatchNorm1d(600))

    def body(rank, size):
        model = make()
        DistributedDataParallel(model)(jobs.sample(rank, 8, 3)).sum().backward()
        with meshcomms.new_comm() as comm:
            checkpoint.save({"model": model}, tmp_path / "run", comm)
            assert_same(checkpoint.load({"model": make()}, tmp_path / "run", comm)["model"], model)
        torch.save(model.state_dict(), tmp_path / str(rank))

    jobs.run(body, 2)
    first, second = (torch.load(tmp_path / str(rank)) for rank in range(2))
    assert not torch.equal(first["1.running_var"], second["1.running_var"])
    for size in 1, 3:
        for state in on_ranks(
            size, lambda c: checkpoint.load({"model": make()}, tmp_path / "run", c)
        ):
            assert_same(state["model"].state_dict(), first)
    weights = checkpoint.load({"model": make().state_dict()}, tmp_path / "run")
    assert_same(weights["model"], first)


def layers(numbers, seed=0):
    def layer(number):
        made = nn.Linear(5, 5)
        for offset, parameter in enumerate(made.parameters()):
            parameter.data = jobs.sample(seed + 10 * number + offset, *parameter.shape)
        return made

    return nn.ModuleDict({f"layer{number}": layer(number) for number in numbers})


def trained(model, steps):
    """Every parameter's gradient is itself, so that each has moments of its own."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.125)
    for _ in range(steps):
        for parameter in model.parameters():
            parameter.grad = parameter.detach().clone()
        optimizer.step()
    return {"model": model, "optimizer": optimizer}


def whole(state):
    def full(tensor):
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor.detach()

    return {
        name: [full(each) for each in (weight, *state["optimizer"].state[weight].values())]
        for name, weight in state["model"].named_parameters()
    }


@jobs.job(size=4)
def test_pipeline_stages_make_one_checkpoint_and_one_version(rank, size, tmp_path):
    mesh, stage = init_device_mesh("cpu", (2, 2), mesh_dim_names=("stages", "data")), rank // 2

    def make(numbers, seed, steps):
        model = layers(numbers, seed)
        for layer in model.values():
            fully_shard(layer, mesh=mesh["data"])
        return trained(model, steps)

    state = make([[0, 1], [2]][stage], 0, 2)
    with meshcomms.new_comm() as comm:
        checkpoint.save(state, tmp_path / "all", comm)
        for numbers in [[0, 1], [2]][stage], [[2, 0], [1]][stage]:
            loaded = checkpoint.load(make(numbers, 1, 0), tmp_path / "all", comm)
            assert_same(whole(loaded), whole(trained(layers(numbers), 2)))
        with pytest.raises(MismatchError, match="no room for .*layer2"):
            checkpoint.load(make([stage], 1, 0), tmp_path / "all", comm)

        with Publisher(state["model"], comm) as publisher:
            publisher.publish(1)
            with Subscriber(publisher.address, served := layers(range(3), 1)) as subscriber:
                subscriber.pull()
            assert_same(served, trained(layers(range(3)), 2)["model"])
            comm.barrier()

        with comm.split([[1, 0], [3, 2]][stage], "stage") as own:
            checkpoint.save(state, tmp_path / str(stage), own)
            loaded = checkpoint.load(make([[0, 1], [2]][stage], 1, 0), tmp_path / str(stage), own)
            assert_same(whole(loaded), whole(state))
        across = comm.split([rank % 2, rank % 2 + 2], "across")
        with across, pytest.raises(InvalidArgumentError, match="which the communicator lacks"):
            checkpoint.save(state, tmp_path / "halves", across)
    alone = checkpoint.load(trained(layers(range(3), 1), 0), tmp_path / "all")
    assert_same(whole(alone), whole(trained(layers(range(3)), 2)))


@jobs.job(size=4)
def test_tensor_parallel_groups_are_stored_once_unless_they_differ(rank, size, tmp_path):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    plan = {"layer0": ColwiseParallel(), "layer1": RowwiseParallel()}

    def make(seed):
        return parallelize_module(layers(range(2), seed), mesh["tensor"], plan)

    with meshcomms.new_comm() as comm:
        checkpoint.save(make(0), tmp_path / "same", comm)
        assert_same(checkpoint.load(layers(range(2), 1), tmp_path / "same"), layers(range(2)))
        checkpoint.save(make(rank // 2), tmp_path / "apart", comm)
        assert_same(checkpoint.load(make(7), tmp_path / "apart", comm), make(rank // 2))
        with pytest.raises(MismatchError, match="layer0.*as it was saved"):
            checkpoint.load(layers(range(2)), tmp_path / "apart")


@jobs.job(size=2)
def test_every_dtensor_that_torch_makes_comes_back(rank, size, tmp_path):
    mesh = init_device_mesh("cpu", (2,))

    def make(seed):
        own = jobs.sample(seed + rank, 3, 4)
        rows = distribute_tensor(jobs.sample(seed, 5, 4), mesh, [Shard(0)])
        operations = "sum", "avg", "max", "min", "product"
        return {op: DTensor.from_local(own.clone(), mesh, [Partial(op)]) for op in operations} | {
            "norm": torch.linalg.vector_norm(rows),
            "mean": rows.mean(),
            "transposed": rows.clone().T,
            "one row": distribute_tensor(jobs.sample(seed, 1, 4), mesh, [Shard(0)]),
        }

    def full(state):
        return {name: each.full_tensor() for name, each in state.items()}

    with meshcomms.new_comm() as comm:
        checkpoint.save(state := make(0), tmp_path, comm)
        assert portrait(state) == portrait(make(0))
        assert_same(checkpoint.read(tmp_path), full(state))
        assert_same(full(checkpoint.load(make(5), tmp_path, comm)), full(state))

        def drifted(seed):
            return {"w": DTensor.from_local(jobs.sample(seed, 3, 4), mesh, [Replicate()])}

        checkpoint.save(drifted(rank), tmp_path, comm)
        assert_same(checkpoint.load(drifted(7), tmp_path, comm), drifted(rank))
    dist.barrier()


@pytest.mark.parametrize("size", [2, 3])
def test_a_rank_whose_parameter_has_had_no_gradient_gets_no_moments(tmp_path, size):
    def body(comm):
        rank = comm.get_rank()
        checkpoint.save(saved := trained(layers([0], rank), rank), tmp_path, comm)
        assert_same(checkpoint.load(trained(layers([0], 9), 1), tmp_path, comm), saved)

    on_ranks(size, body)
    first = checkpoint.load(trained(layers([0], 9), 1), tmp_path, per_rank="first")
    assert_same(first, trained(layers([0]), 0))


@jobs.job(size=4)
def test_stages_with_the_same_names_and_empty_shards_resume(rank, size, tmp_path):
    def make(seed, steps):
        torch.manual_seed(seed)
        return trained(fully_shard(nn.Linear(2, 1), mesh=mesh["data"]), steps)

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("stages", "data"))
    with meshcomms.new_comm() as comm:
        checkpoint.save(saved := make(rank // 2, 1), tmp_path, comm)
        assert_same(whole(checkpoint.load(make(5, 0), tmp_path, comm)), whole(saved))


@jobs.job(size=2)
def test_parameters_that_fsdp2_has_gathered_are_not_taken_for_the_models(rank, size, tmp_path):
    def make(numbers, seed, steps):
        model = layers(numbers, seed)
        state = trained(fully_shard(nn.Sequential(model), mesh=mesh), steps)
        state["model"].unshard()
        return state

    mesh = init_device_mesh("cpu", (2,))
    with meshcomms.new_comm() as comm:
        saved, fresh = make([0, 1], 0, 1), make([1, 0], 5, 0)
        checkpoint.save({"optimizer": saved["optimizer"]}, tmp_path / "optimizer", comm)
        checkpoint.save(saved["model"], tmp_path / "model", comm)
        checkpoint.load({"optimizer": fresh["optimizer"]}, tmp_path / "optimizer", comm)
        fresh["model"].unshard()
        checkpoint.load(dict(fresh["model"].named_parameters()), tmp_path / "model", comm)
    fresh["model"].reshard()
    assert_same(sorted(whole(fresh).items()), sorted(whole(saved).items()))


@jobs.job(size=2)
def test_with_no_communicator_a_rank_loads_its_own_and_replaces_no_others(rank, size, tmp_path):
    with meshcomms.new_comm() as comm:
        checkpoint.save({"position": rank}, tmp_path / "all", comm)
    assert checkpoint.load({"position": None}, tmp_path / "all") == {"position": rank}
    for _ in range(2 * (rank == 0)):
        checkpoint.save({"position": rank}, tmp_path / "alone", step=1)
    dist.barrier()
    if rank == 1:
        with pytest.raises(InvalidArgumentError, match="rank 0 of 2 has saved alone .pass `comm`"):
            checkpoint.save({"position": rank}, tmp_path / "alone", step=1)
    assert checkpoint.read(tmp_path / "alone") == {"position": 0}
