"""verl's manager and workers update weights through meshcomms.verl, on Ray. See test_trainers.py.

verl's model engines and inference servers need accelerators, so those two are stand-ins.
"""

from types import SimpleNamespace

import ray
import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from verl.checkpoint_engine import (
    CheckpointEngineManager,
    CheckpointEngineRegistry,
    CheckpointEngineWorker,
)
from verl.single_controller.base import Worker
from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool, RayWorkerGroup
from verl.utils.import_utils import import_external_libs
from verl.workers.config import CheckpointEngineConfig, RolloutConfig
from verl.workers.engine_workers import ActorRolloutRefWorker
from verl.workers.rollout import RolloutReplica

ENGINE = CheckpointEngineConfig(backend="meshcomms", custom_backend_module="meshcomms.verl")
ROLLOUT = RolloutConfig(name="stand-in", tensor_model_parallel_size=1, checkpoint_engine=ENGINE)
FAILING_STEP, RESHAPED_STEP = 6, 8


def weights_at(step):
    """Each step changes 2% of the large tensor, and all of the small ones."""
    random = torch.Generator().manual_seed(0)
    large = torch.randn(2048, 1024, generator=random).bfloat16()
    for _ in range(step):
        large[torch.rand(large.shape, generator=random) < 0.02] += 1
    small = [(f"layers.{11 - n}.bias", torch.arange(5.0) + n * step) for n in range(12)]
    odd = [("count", torch.tensor(step)), ("empty", torch.zeros(0, 3))]
    odd += [("transposed", torch.arange(6.0).reshape(2, 3).T * step)]
    odd += [("added", torch.ones(3).half())] * (step >= RESHAPED_STEP)
    return [("embed.weight", large), *small, *odd]


class ModelEngine:
    def __init__(self):
        self.mesh, self.step = init_device_mesh("cpu", (dist.get_world_size(),)), 0

    def get_per_tensor_param(self):
        self.step += 1
        return self.gather(), None

    def gather(self):
        reused = torch.empty(5)
        for name, tensor in weights_at(self.step):
            if name == "embed.weight":  # a collective, as in verl's FSDP engine
                yield name, distribute_tensor(tensor, self.mesh, [Shard(0)]).full_tensor()
            elif self.step == FAILING_STEP:
                raise RuntimeError("the model engine failed")
            else:
                yield name, reused.copy_(tensor) if name.endswith("bias") else tensor


class Actor(ActorRolloutRefWorker):
    def __init__(self):
        Worker.__init__(self)
        dist.init_process_group("gloo")
        self.actor = SimpleNamespace(engine=ModelEngine())
        import_external_libs(ENGINE.custom_backend_module)
        self.checkpoint_engine = CheckpointEngineRegistry.new(
            ENGINE.backend, is_master=dist.get_rank() == 0, bucket_size=1 << 20
        )


class Server:
    async def update_weights(self, weights, global_steps, wire_format):
        assert wire_format == "named_tensors"
        self.weights = [(name, tensor.clone()) async for name, tensor in weights]


class Replica(RolloutReplica):
    async def launch_servers(self):
        pass


def two_workers(port, kind, *arguments):
    pool = RayResourcePool([2], use_gpu=False, max_colocate_count=1)
    workers = RayClassWithInitArgs(ray.remote(kind), *arguments)
    return RayWorkerGroup(pool, workers, master_addr="127.0.0.1", master_port=port)


def update(manager, step):
    """Checks what each server got, and gives the share of the bytes that travelled to it."""
    manager.update_weights(global_steps=step)
    expected, shares = weights_at(step), []
    for replica in manager.replicas:
        report = replica.workers[0].__ray_call__.remote(
            lambda worker: (worker.server_adapter.weights, worker.checkpoint_engine.pulled.nbytes)
        )
        weights, nbytes = ray.get(report)
        assert [name for name, _ in weights] == [name for name, _ in expected]
        torch.testing.assert_close(dict(weights), dict(expected), rtol=0, atol=0)
        shares.append(nbytes / sum(tensor.nbytes for _, tensor in expected))
    print(f"step {step}: shares {shares}", flush=True)
    return shares


def failure_of(call):
    try:
        ray.get(call, timeout=120)
    except ray.exceptions.RayTaskError as error:
        print(f"failed: {error.cause!r}", flush=True)
        return error.cause
    raise AssertionError("the call succeeded")


def main():
    ray.init(num_cpus=4, include_dashboard=False, object_store_memory=100 << 20)
    actors = two_workers("29500", Actor)  # The network is this job's own, so any port is free.
    rollout = two_workers("29501", CheckpointEngineWorker, ROLLOUT, None, Server())
    first, second = (Replica(rank, ROLLOUT, None) for rank in range(2))
    first.workers, second.workers = ([worker] for worker in rollout.workers)
    manager = CheckpointEngineManager(ENGINE, actors, [first])

    assert update(manager, 1)[0] >= 1
    update(manager, 2)
    assert update(manager, 3)[0] < 0.1
    manager.add_replicas([second])
    old, new = update(manager, 4)
    assert old < 0.1 and new >= 1
    manager.remove_replicas([first])
    assert update(manager, 5)[0] < 0.1

    # The manager's own steps, since it would show only the first failure.
    manager.build_process_group(rollout)
    sends, receives = actors.update_weights(mode=ENGINE.backend), rollout.update_weights()
    assert all("the model engine failed" in str(failure_of(call)) for call in sends)
    assert all(failure_of(call).culprits for call in receives)

    manager.add_replicas([first])
    assert max(update(manager, FAILING_STEP + 1)) < 0.2
    assert min(update(manager, RESHAPED_STEP)) >= 1
    print("all updates are right")


if __name__ == "__main__":
    main()
