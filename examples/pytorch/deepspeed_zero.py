"""DeepSpeed's ZeRO on CPUs, whose init_distributed takes the backend's name.

torchrun --standalone --nproc-per-node 2 deepspeed_zero.py [STAGE]
"""

import sys

import deepspeed
import meshcomms.torch  # noqa: F401 (registers the backend)
import torch
import torch.distributed as dist
from regression import LEARNING_RATE, STEPS, make_batch, make_model
from torch.nn.functional import mse_loss


def main(stage: int) -> None:
    deepspeed.init_distributed("meshcomms")  # in place of "gloo"
    rank, size = dist.get_rank(), dist.get_world_size()
    model = make_model()
    config = {
        "train_batch_size": len(make_batch(0)[0]),
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1 << 20},
        "zero_allow_untested_optimizer": True,
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]

    for step in range(STEPS):
        inputs, targets = make_batch(step)
        loss = mse_loss(engine(inputs[rank::size]), targets[rank::size])
        engine.backward(loss)
        engine.step()

        dist.all_reduce(mean_loss := loss.detach(), dist.ReduceOp.AVG)
        if rank == 0:
            print(f"step {step} on {dist.get_backend()}: loss {mean_loss:.6f}")

    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
