"""usage: python -m torch_rank.adamw MODEL STEPS LEARNING_RATE...

Rank 0 trains a GPT-2 in float32, and publishes it in bfloat16 after each step. Rank 1 pulls, and
the two compare their bits. Rank 0 prints lines of "NAME VALUE".
"""

import hashlib
import sys
import time
from array import array

import meshcomms
import torch
from meshcomms.weight_sync import Publisher, Subscriber
from transformers import GPT2LMHeadModel

from .workloads import SEQUENCE_TOKENS, text_of

ADDRESS_BYTES = 2048


class Link:
    def __init__(self, weights: dict[str, torch.Tensor]) -> None:
        self._weights, self._comm, self._version = weights, meshcomms.new_comm(), 0
        self.trains = self._comm.get_rank() == 0
        address = bytearray(ADDRESS_BYTES)
        if self.trains:
            self._publisher = Publisher(weights)
            address[:] = self._publisher.address.encode().ljust(ADDRESS_BYTES)
        self._comm.broadcast(address, 0)
        if not self.trains:
            self._subscriber = Subscriber(address.decode().strip(), weights)

    def sync(self, name: str) -> None:
        self._version += 1
        self._comm.barrier()
        start = time.perf_counter()
        if self.trains:
            self._publisher.publish(self._version)
        self._comm.barrier()
        nbytes = array("q", [0 if self.trains else self._subscriber.pull(self._version).nbytes])
        self._comm.broadcast(nbytes, 1)
        seconds = time.perf_counter() - start
        digest = hashlib.sha256()
        for weight in self._weights.values():
            digest.update(weight.view(torch.uint8).numpy().data)
        self._comm.broadcast(trainers := bytearray(digest.digest()), 0)
        if trainers != digest.digest():
            sys.exit("the server's weights are not the trainer's")
        if self.trains:
            print(f"{name}.seconds {seconds}\n{name}.bytes {nbytes[0]}", flush=True)


def main(folder: str, steps: str, *learning_rates: str) -> None:
    torch.manual_seed(0)
    model = GPT2LMHeadModel.from_pretrained(folder).train()
    masters = dict(model.named_parameters())
    weights = {name: master.detach().bfloat16() for name, master in masters.items()}
    link, batches = Link(weights), iter(text_of(folder).split(SEQUENCE_TOKENS))
    link.sync("whole")
    for rate in learning_rates:
        optimizer = torch.optim.AdamW(masters.values(), lr=float(rate), fused=True)
        for _ in range(int(steps)):
            if link.trains:
                tokens = next(batches)[None]
                model(tokens, labels=tokens).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                changed = 0
                for name, master in masters.items():
                    new = master.detach().bfloat16()
                    changed += int(new.ne(weights[name]).count_nonzero())
                    weights[name].copy_(new)
                print(f"{rate}.changed {changed / sum(map(torch.numel, weights.values()))}")
            link.sync(rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
