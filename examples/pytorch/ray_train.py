"""Ray Train, whose TorchConfig takes the backend's name. Each worker trains as in ddp.py.

python ray_train.py
"""

import os
import tempfile

import meshcomms.torch  # noqa: F401 (compiles the backend once, for the workers on this host)
import ray
import torch
import torch.distributed as dist
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer, prepare_model
from regression import LEARNING_RATE, STEPS, make_batch, make_model
from torch.nn.functional import mse_loss


def train() -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    model = prepare_model(make_model())
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    for step in range(STEPS):
        inputs, targets = make_batch(step)
        loss = mse_loss(model(inputs[rank::size]), targets[rank::size])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        dist.all_reduce(mean_loss := loss.detach(), dist.ReduceOp.AVG)
        if rank == 0:
            print(f"step {step} on {dist.get_backend()}: loss {mean_loss:.6f}")


def main() -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(num_cpus=2, include_dashboard=False)
    with tempfile.TemporaryDirectory() as results:
        TorchTrainer(
            train,
            torch_config=TorchConfig(backend="meshcomms"),  # in place of "gloo"
            scaling_config=ScalingConfig(num_workers=2),
            run_config=RunConfig(storage_path=results),
        ).fit()


if __name__ == "__main__":
    main()
