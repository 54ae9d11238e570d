"""State dicts: tensors, values, models and optimizers, and saving in the background."""

import collections
import contextlib
import math
import os
import random
import types

import jobs
import meshcomms
import numpy as np
import pytest
import resume
import torch
import torch.distributed as dist
from ctrl_c import interrupted
from meshcomms import InvalidArgumentError, MismatchError, NotFoundError, checkpoint
from meshcomms.sharding import PmapSharding, ShardedArray
from support import on_each, on_ranks, output_of
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
torch.optim.SGD(nn.Linear(1, 1).parameters())  # imports much, once for all the forked ranks


def new_comm(rank, size):
    return meshcomms.new_comm(store=jobs.file_store("comm"), rank=rank, size=size)


def test_fsdp2_saved_on_two_ranks_resumes_on_three_as_if_uninterrupted(tmp_path):
    def run(size, folder, last_step):
        def body(rank, size):
            torch.set_default_dtype(torch.float64)  # so that only a real difference shows
            with new_comm(rank, size) as comm:
                model = resume.train(comm, tmp_path / folder, last_step)
                whole = {name: each.full_tensor() for name, each in model.state_dict().items()}
                dist.barrier()
            if rank == 0:
                torch.save(whole, tmp_path / "weights")

        jobs.run(body, size)
        return torch.load(tmp_path / "weights")

    straight, halfway = run(2, "straight", 10), run(2, "interrupted", 7)
    assert checkpoint.describe(tmp_path / "interrupted").values["step"] == 5
    # A start from nothing would give the same weights, so this one has no first steps to take.
    make_batch = resume.make_batch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resume, "make_batch", lambda step: make_batch(step) if step >= 5 else None)
        resumed = run(3, "interrupted", 10)
    for name, weight in straight.items():
        assert (weight - resumed[name]).abs().max() < 1e-10 < (weight - halfway[name]).abs().max()


@jobs.job(size=4)
def test_dtensors_load_under_other_placements_and_into_one_process(rank, size, tmp_path):
    whole, mesh = torch.arange(72.0).view(8, 9), init_device_mesh("cpu", (2, 2))
    placements = [
        [Shard(0), Shard(1)],
        [Replicate(), Shard(1)],
        [_StridedShard(0, split_factor=2), Shard(0)],
    ]

    def state(values, turn):
        return {"layers": [distribute_tensor(values, mesh, placements[i - turn]) for i in range(3)]}

    with new_comm(rank, size) as comm:
        checkpoint.save(state(whole, 0), tmp_path, comm)
        for readers in comm, None:
            loaded = checkpoint.load(state(-whole.bfloat16(), 1), tmp_path, readers, cast=True)
            for got, want in zip(loaded["layers"], state(whole, 1)["layers"], strict=True):
                jobs.assert_equal(got.to_local(), want.to_local().bfloat16())
        alone = checkpoint.load({"layers.2": torch.zeros(9, 8).T}, tmp_path)
        jobs.assert_equal(alone["layers.2"], whole)
        with pytest.raises(InvalidArgumentError, match='"layers.0".*no communicator'):
            checkpoint.save(state(whole, 0), tmp_path)


def test_every_kind_of_entry_comes_back_as_it_was(tmp_path):
    Pair = collections.namedtuple("Pair", "array note")
    dtypes = [torch.bool, torch.bfloat16, torch.float8_e4m3fn, torch.uint16, torch.complex64]
    tensors = [(torch.arange(6) % 4).view(2, 3).to(dtype) for dtype in dtypes]
    values = {
        "random": random.Random(1).getstate(),
        "numpy": np.random.default_rng(1).bit_generator.state,
        "odd": {"$tuple": [None, True, -0.0, math.inf], (1, 2): "\0\udc80é", 3: {}, "": []},
        "history": [0.1, 0.25],
        "count": np.int64(4),
    }
    state = {"tensors": tensors, "mixed": {7: Pair(np.arange(3), "kept"), "n": 1}, **values}
    checkpoint.save(state, os.fsencode(tmp_path))

    targets = [torch.zeros_like(tensor) for tensor in tensors]
    target = {"tensors": targets.copy(), "mixed": {7: Pair(np.zeros(3, int), ""), "n": 0}}
    target |= dict.fromkeys(values) | {"history": [], "odd": {"stale": 1}}
    assert checkpoint.load(target, str(tmp_path)) is target
    assert {name: target[name] for name in values} == values
    assert target["mixed"][7].array.tolist() == [0, 1, 2]
    assert (target["mixed"][7].note, target["mixed"]["n"]) == ("kept", 1)
    for got, kept, want in zip(target["tensors"], targets, tensors, strict=True):
        assert got is kept and torch.equal(got.view(torch.uint8), want.view(torch.uint8))


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize(
    "kind, options",
    [
        ("NAdam", {}),
        ("SGD", {"momentum": 0.9}),
        ("Adafactor", {}),
        ("Adam", {"lr": torch.ones(())}),
    ],
)
def test_a_new_optimizer_gets_the_state_of_the_saved_one(tmp_path, kind, options, steps):
    def make(seed, steps):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
        model[2].bias.requires_grad_(False)
        state = {
            "model": model,
            "optimizer": getattr(torch.optim, kind)(model.parameters(), **options),
        }
        return train(state, steps)

    def train(state, steps):
        for _ in range(steps):
            state["optimizer"].zero_grad()
            state["model"](jobs.sample(1, 5, 3)).square().sum().backward()
            state["optimizer"].step()
        return state

    saved = make(1, steps)
    checkpoint.save(saved, tmp_path)
    expected = list(train(saved, 2)["model"].state_dict().values())
    for earlier_steps in 0, 1:
        resumed = train(checkpoint.load(make(2, earlier_steps), tmp_path), 2)
        jobs.assert_equal(list(resumed["model"].state_dict().values()), expected)
    fresh = checkpoint.load({"model": (state := make(2, 0))["model"]}, tmp_path)
    loaded = checkpoint.load({"optimizer": state["optimizer"].state_dict()}, tmp_path)
    state["optimizer"].load_state_dict(loaded["optimizer"])
    jobs.assert_equal(list(train(state | fresh, 2)["model"].state_dict().values()), expected)


def holding_itself():
    state = {"w": np.zeros(1)}
    state["again"] = state
    return state


@pytest.mark.parametrize(
    "state, error, words",
    [
        ([np.zeros(1)], TypeError, "needs a state dict"),
        ({"a": {"b": len}}, TypeError, '"a".*would not come back'),
        ({"a.b": np.zeros(1), "a": {"b": np.zeros(1)}}, InvalidArgumentError, 'name "a.b"'),
        ({"a\0": 1}, InvalidArgumentError, "null"),
        ({"a" * 1025: np.zeros(1)}, InvalidArgumentError, "1024 bytes"),
        ({1.5: np.zeros(1)}, TypeError, "key 1.5"),
        ({"w": torch.zeros(2, device="meta")}, meshcomms.NotSupportedError, '"w".*meta'),
        (holding_itself(), InvalidArgumentError, "holds itself"),
    ],
)
def test_one_ranks_bad_state_fails_every_rank_in_either_kind_of_save(tmp_path, state, error, words):
    def body(comm):
        own = state if comm.get_rank() == 1 else {}
        expected = InvalidArgumentError if error is TypeError and own is not state else error
        with pytest.raises(expected, match=words):
            checkpoint.save(own, tmp_path / "run", comm)
        with checkpoint.Saver(comm) as saver:
            if comm.get_rank() == 1:
                with pytest.raises(error, match=words):
                    saver.save(own, tmp_path / "run")
            else:
                saver.save(own, tmp_path / "run")
            with pytest.raises(InvalidArgumentError, match=f"rank 1: .*{words}"):
                saver.wait()
        comm.barrier()

    on_ranks(2, body)
    assert not list(tmp_path.iterdir())


def test_a_load_that_does_not_fit_changes_nothing(tmp_path):
    checkpoint.save({"w": np.ones(4), "step": 3}, tmp_path)
    halves = ShardedArray(np.zeros(2), (4,), PmapSharding(range(2), 0))
    for more, error, words in [
        ({"epoch": 0}, NotFoundError, f'"epoch": "{tmp_path}" has no value'),
        ({"v": np.zeros(4)}, NotFoundError, f'"v": "{tmp_path}/.*such as "w"'),
        ({"w": 0}, MismatchError, '"w".* has an array'),
        ({"w": np.zeros(4, np.int64)}, MismatchError, '"w".*float64, not int64'),
        ({"w": np.broadcast_to(0.0, 4)}, InvalidArgumentError, '"w".*read-only'),
        ({"w": halves}, InvalidArgumentError, "rank 0 or 1"),
    ]:
        state = {"step": 0, "w": (kept := np.zeros(4))} | more
        with pytest.raises(error, match=words):
            checkpoint.load(state, tmp_path, cast=True)
        assert state["step"] == 0 and not kept.any()
    with pytest.raises(TypeError, match="mappingproxy"):
        checkpoint.load(types.MappingProxyType({"step": 0}), tmp_path)
    assert checkpoint.load({"w": halves}, tmp_path, rank=1)["w"].local.tolist() == [1, 1]


def test_a_saver_copies_at_once_and_tells_of_a_failure_that_nobody_awaited(tmp_path):
    (tmp_path / "file").touch()
    comms = meshcomms.new_local_comms(2)
    states = [{"w": torch.ones(3), "step": 1} for _ in comms]
    savers = on_each(comms, lambda comm: checkpoint.Saver(comm, like=states[0]))
    savers[0].save(states[0], tmp_path / "file/run")
    assert not savers[0].is_completed()
    with pytest.raises(TimeoutError, match="still under way"):
        savers[0].wait(0.01)
    savers[1].save(states[1], tmp_path / "file/run")
    for saver, state in zip(savers, states, strict=True):
        with pytest.raises(
            OSError, match="has started, but an earlier one failed.*Not a directory"
        ):
            saver.save(state, tmp_path / "run")
        state["w"].zero_()
    for saver in savers:
        saver.close()
    assert checkpoint.load(states[0], tmp_path / "run")["w"].tolist() == [1, 1, 1]
    with pytest.raises(InvalidArgumentError, match="closed"):
        savers[0].wait()


def test_a_program_that_ends_or_forks_during_a_save_still_saves(tmp_path):
    output_of(
        f"""
        import os, sys, warnings, meshcomms
        warnings.simplefilter("ignore", DeprecationWarning)
        saver = meshcomms.checkpoint.Saver(meshcomms.new_comm())
        saver.save({{"w": meshcomms.empty(1 << 20), "step": 9}}, {str(tmp_path)!r})
        assert os.waitpid(os.fork() or sys.exit(), 0)[1] == 0
        """,
        ranks=2,
    )
    assert checkpoint.describe(tmp_path) == ({"w": ((1 << 20,), "float32")}, {"step": 9})


def test_ctrl_c_ends_every_wait_and_keeps_the_ranks_saves_in_step(tmp_path):
    def save_from(comm):
        saver = savers[comm.get_rank()]
        for step in (1, 2, 3) if comm.get_rank() else (3,):
            with contextlib.suppress(InvalidArgumentError):
                saver.save({"step": step}, tmp_path / str(step))
        saver.wait()

    comms = meshcomms.new_local_comms(2)
    savers = on_each(comms, checkpoint.Saver)
    savers[0].save({"step": 1}, tmp_path / "1")
    with interrupted():
        savers[0].wait()
    with interrupted():
        savers[0].save({"step": 2}, tmp_path / "2")
    on_each(comms, save_from)
    savers[0].save({"step": 4}, tmp_path / "4")
    with interrupted():
        savers[0].close()
    assert sorted(folder.name for folder in tmp_path.iterdir()) == ["1", "3"]
