"""Trains a Llama from Hugging Face in two pipeline stages, each under FSDP2.

torchrun --standalone --nproc-per-node 4 pipeline_job.py train MODEL FOLDER 20
python pipeline_job.py serve MODEL FOLDER 20

MODEL is a folder or a name, such as HuggingFaceTB/SmolLM2-135M-Instruct. Kill the trainers at any
time and start them again: they go on bit for bit. At the end they export the model to
FOLDER/export, and wait until the server has pulled it.
"""

import sys
import time
from pathlib import Path
from typing import Any

import meshcomms.torch
import torch
import torch.distributed as dist
from meshcomms import checkpoint
from meshcomms.weight_sync import Publisher, Subscriber
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler
from transformers import AutoModelForCausalLM

LENGTH = 16
MICROBATCHES = 2
SAVE_EVERY = 2


def make_model(name: str) -> Any:
    model: Any = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attention_dropout=0.1, use_cache=False
    )
    # The embedding and the head are in different stages, and so learn apart.
    model.config.tie_word_embeddings = False
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.detach().clone())
    return model


class Absent(nn.Module):
    """In the place of another stage's module, so that the others keep their names."""

    def forward(self, hidden: Tensor, **_: Any) -> Tensor:
        return hidden


class Stage(nn.Module):
    def __init__(self, model: Any, is_first: bool, mesh: DeviceMesh) -> None:
        super().__init__()
        self.model, layers = model.train(), model.model.layers
        for number, layer in enumerate(layers):
            is_own = (number < len(layers) // 2) == is_first
            layers[number] = fully_shard(layer, mesh=mesh) if is_own else Absent()
        if is_first:
            model.model.norm = model.lm_head = Absent()
        else:
            model.model.embed_tokens = Absent()
        self.input_name = "input_ids" if is_first else "inputs_embeds"
        fully_shard(self, mesh=mesh)

    def forward(self, inputs: Tensor) -> Any:
        return self.model(**{self.input_name: inputs}).logits.clone()  # FSDP2 warns of a view


def make_schedule(model: Any, mesh: DeviceMesh) -> ScheduleGPipe:
    number, config = mesh["stages"].get_local_rank(), model.config
    # Without these the first step would make a trial run, which draws random numbers.
    between = [
        torch.zeros(1, LENGTH, dtype=torch.long),
        torch.zeros(1, LENGTH, config.hidden_size, requires_grad=True),
        torch.zeros(1, LENGTH, config.vocab_size, requires_grad=True),
    ]
    module, group = Stage(model, number == 0, mesh["data"]), mesh["stages"].get_group()
    ends = between[number], between[number + 1]
    stage = PipelineStage(module, number, 2, torch.device("cpu"), *ends, group=group)

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    return ScheduleGPipe(stage, MICROBATCHES, loss_fn=loss)


def make_loader(mesh: DeviceMesh) -> StatefulDataLoader:
    """Its tokens are the bytes of this file."""
    text: Any = torch.tensor(list(Path(__file__).read_bytes())).unfold(0, LENGTH + 1, 4)
    sampler = StatefulDistributedSampler(text, mesh.size(), mesh.get_local_rank())
    # With no generator of its own, it would draw from the one that dropout uses.
    return StatefulDataLoader(text, MICROBATCHES, sampler=sampler, generator=torch.Generator())


def train(comm: meshcomms.Comm, name: str, folder: Path, last_step: int) -> Any:
    mesh = init_device_mesh("cpu", (2, comm.get_size() // 2), mesh_dim_names=("stages", "data"))
    model, loader = make_model(name), make_loader(mesh["data"])
    schedule = make_schedule(model, mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.8)
    state: dict[str, Any] = {
        "model": model,
        "optimizer": optimizer,
        "scheduler": scheduler,
        "generator": torch.manual_seed(comm.get_rank()),
        "loader": loader,
    }
    first_step = checkpoint.latest(folder / "steps") or 0
    if first_step:
        checkpoint.load(state, folder / "steps", comm)

    with checkpoint.Saver(comm) as saver:
        for step, tokens in zip(range(first_step + 1, last_step + 1), loader, strict=False):
            losses: list[Tensor] = []
            if mesh["stages"].get_local_rank() == 0:
                schedule.step(tokens[:, :-1].contiguous())
            else:
                schedule.step(target=tokens[:, 1:], losses=losses)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            if comm.get_rank() == comm.get_size() - 1:
                print(f"step {step}: loss {torch.stack(losses).mean().item()}", flush=True)
            if step % SAVE_EVERY == 0 or step == last_step:
                saver.save(state, folder / "steps", step=step, keep=2)
    return model


def await_file(file: Path) -> str:
    while not file.exists():
        time.sleep(0.1)
    return file.read_text()


def hand_over(comm: meshcomms.Comm, model: nn.Module, folder: Path, step: int) -> None:
    with Publisher(model, comm) as publisher:
        publisher.publish(step)
        if comm.get_rank() == 0:
            checkpoint.export(folder / "steps", "model", folder / "export")
            (folder / "new").touch(0o600)  # the address holds a secret
            (folder / "new").write_text(publisher.address)
            (folder / "new").rename(folder / f"address-{step}")
        await_file(folder / f"pulled-{step}")


def serve(name: str, folder: Path, step: int) -> nn.Module:
    model: nn.Module = make_model(name)
    with Subscriber(await_file(folder / f"address-{step}"), model) as subscriber:
        print(subscriber.pull(step))
    (folder / f"pulled-{step}").touch()
    return model


def main(role: str, name: str, folder: Path, last_step: int) -> None:
    if role == "serve":
        serve(name, folder, last_step)
        return
    dist.init_process_group("meshcomms")
    with meshcomms.new_comm() as comm:
        hand_over(comm, train(comm, name, folder, last_step), folder, last_step)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
