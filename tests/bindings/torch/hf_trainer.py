"""Hugging Face's Trainer on CPUs, in a program that knows nothing of meshcomms."""

import sys

import torch
import torch.distributed as dist
from torch.nn.utils import parameters_to_vector
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

folder = sys.argv[1]
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=2))
first = parameters_to_vector(model.parameters()).detach()
rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (32, 16))]
arguments = TrainingArguments(
    folder,
    use_cpu=True,
    ddp_backend="gloo",
    per_device_train_batch_size=4,
    num_train_epochs=2,
    learning_rate=1e-2,
    eval_strategy="epoch",
    report_to="none",
)
Trainer(model, arguments, train_dataset=rows, eval_dataset=rows).train()
record = {
    "backend": dist.group.WORLD._get_backend(torch.device("cpu")).name(),
    "first": first,
    "weights": parameters_to_vector(model.parameters()).detach(),
}
torch.save(record, f"{folder}/{dist.get_rank()}.pt")
dist.destroy_process_group()
