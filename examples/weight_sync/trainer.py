"""Trains GPT-2 with FSDP2, and publishes it before and after a step. See `run`."""

import sys
import time
from pathlib import Path

import meshcomms
import meshcomms.torch
import torch
import torch.distributed as dist
from meshcomms.weight_sync import Publisher
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
PROMPT = "The weights go from two trainers to three"
LESSON = f"{PROMPT} servers."


def main(folder: Path) -> None:
    comm = meshcomms.new_comm(name="trainers")
    rank, size = comm.get_rank(), comm.get_size()
    dist.init_process_group("meshcomms", f"file://{folder}/store", rank=rank, world_size=size)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt, lesson = (torch.tensor([tokenizer.encode(text)]) for text in (PROMPT, LESSON))
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()

    def note_logits(version: int) -> None:
        with torch.no_grad():
            logits = model(prompt).logits[0]
        if rank == 0:
            torch.save(logits, folder / f"logits-{version}")

    note_logits(1)  # of the unsharded model
    mesh = init_device_mesh("cpu", (size,))
    for module in *model.transformer.h, model:
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    with Publisher(model.transformer, comm) as publisher:
        weights = model.transformer.state_dict()
        if rank == 0:
            shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
            job = publisher.address, shapes, model.config.to_dict(), prompt[0]
            torch.save(job, folder / "new")
            (folder / "new").rename(folder / "job")
        for version in 1, 2:
            if version > 1:
                model(lesson, labels=lesson).loss.backward()
                optimizer.step()
                note_logits(version)
            publisher.publish(version)
            # Real trainers would go on. These wait, so that the servers check every version.
            while not (folder / f"checked-{version}").exists():
                time.sleep(0.1)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
