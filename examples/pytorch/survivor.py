"""DDP or FSDP2 training that goes on when ranks die. Here, each VICTIM kills itself on the way.

export MASTER_ADDR=127.0.0.1 MASTER_PORT=29500
meshcomms-run -n 4 --tolerate 2 python survivor.py ddp|fsdp [VICTIM...]

Not under torchrun, which ends every worker as soon as one has died.
"""

import os
import signal
import sys
from dataclasses import dataclass

import meshcomms.torch
import torch
import torch.distributed as dist
from regression import LEARNING_RATE, STEPS, make_batch, make_model
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import shrink_group
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel

SAVE_EVERY = 5


@dataclass
class Progress:
    """A dead rank takes its shards with it, so each keeps all weights, or else a checkpoint."""

    step: int
    weights: dict[str, torch.Tensor]


def whole_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    return {
        name: (value.full_tensor() if isinstance(value, DTensor) else value).clone()
        for name, value in model.state_dict().items()
    }


def train(saved: Progress, is_sharded: bool, fatal_step: int | None) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    # The last call may have succeeded on some ranks only, so all start from where rank 0 is.
    agreed = [(saved.step, saved.weights)]
    dist.broadcast_object_list(agreed, src=0)
    saved.step, saved.weights = agreed[0]

    # DDP and FSDP2 keep the group that they were made with, so they are made anew.
    module = make_model()
    module.load_state_dict(saved.weights)
    model: nn.Module = module
    if is_sharded:
        fully_shard(module, mesh=init_device_mesh("cpu", (size,)))
    else:
        model = DistributedDataParallel(module)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)

    for step in range(saved.step, STEPS):
        if step == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        inputs, targets = make_batch(step)
        loss = mse_loss(model(inputs[rank::size]), targets[rank::size])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        dist.all_reduce(mean_loss := loss.detach(), dist.ReduceOp.AVG)
        if rank == 0:
            print(f"step {step} on {size} ranks: loss {mean_loss:.6f}", flush=True)
        if (step + 1) % SAVE_EVERY == 0:
            saved.step, saved.weights = step + 1, whole_weights(module)


def main() -> None:
    dist.init_process_group("meshcomms")
    fatal_steps = {int(victim): 7 + 5 * turn for turn, victim in enumerate(sys.argv[2:])}
    fatal_step = fatal_steps.get(dist.get_rank())
    saved = Progress(0, make_model().state_dict())
    lost: list[int] = []
    while True:
        try:
            if lost:
                shrink_group(lost)  # the default group is now the survivors, numbered from 0
            train(saved, sys.argv[1] == "fsdp", fatal_step)
            break
        except meshcomms.PeerFailedError as error:
            lost = error.culprits
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
