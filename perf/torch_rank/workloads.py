"""A GPT-2 model that is trained with DDP or FSDP2, or decodes with tensor parallelism."""

from collections.abc import Callable
from functools import cache, partial
from pydoc_data.topics import topics
from typing import Protocol

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoTokenizer, GPT2LMHeadModel

from . import tensor_parallel

SEQUENCES_PER_RANK = 2
SEQUENCE_TOKENS = 128
PROMPT_TOKENS = 32
NEW_TOKENS = 32


class Workload(Protocol):
    def prepare(self) -> None:
        """What precedes a step, untimed."""

    def step(self) -> list[float]:
        """Returns what every backend must agree on."""

    def is_right(self, values: list[float]) -> bool: ...


@cache
def text_of(folder: str) -> torch.Tensor:
    """The tokens of some English that comes with Python: a part of its manual."""
    words = " ".join(topics["execmodel"].split() + topics["types"].split())
    return torch.tensor(AutoTokenizer.from_pretrained(folder).encode(words, verbose=False))


def _ddp(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
    return nn.parallel.DistributedDataParallel(model, process_group=group)


def _fsdp2(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
    mesh = DeviceMesh.from_group(group, "cpu")
    for module in (*model.get_submodule("transformer.h").children(), model):
        fully_shard(module, mesh=mesh)
    return model


class Training:
    def __init__(
        self,
        parallelise: Callable[[nn.Module, dist.ProcessGroup], nn.Module],
        folder: str,
        group: dist.ProcessGroup,
    ) -> None:
        self._model = parallelise(GPT2LMHeadModel.from_pretrained(folder).train(), group)
        self._optimizer = torch.optim.AdamW(self._model.parameters(), lr=5e-5, fused=True)
        self._sequences = text_of(folder).unfold(0, SEQUENCE_TOKENS, 1)
        self._steps = 0

    def prepare(self) -> None:
        self._steps += 1
        # Backends take turns in one process, and must get the same batches and the same dropout.
        torch.manual_seed(self._steps * dist.get_world_size() + dist.get_rank())
        self._batch = self._sequences[torch.randint(len(self._sequences), [SEQUENCES_PER_RANK])]

    def step(self) -> list[float]:
        loss = self._model(self._batch, labels=self._batch, use_cache=False).loss
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        return [loss.item()]

    def is_right(self, values: list[float]) -> bool:
        return all(0 < loss < float("inf") for loss in values)


class Decoding:
    """Greedy, for one sequence, with a cache of keys and values. The prompt is not timed."""

    def __init__(self, folder: str, group: dist.ProcessGroup) -> None:
        self._model = GPT2LMHeadModel.from_pretrained(folder).eval().requires_grad_(False)
        self._prompt = text_of(folder)[None, :PROMPT_TOKENS]
        self.prepare()
        self._unsplit_tokens = self.step()
        tensor_parallel.split(self._model, group)

    def prepare(self) -> None:
        self._cache = self._model(self._prompt[:, :-1], logits_to_keep=1).past_key_values

    def step(self) -> list[float]:
        token, tokens = self._prompt[:, -1:], []
        for _ in range(NEW_TOKENS):
            token = self._model(token, past_key_values=self._cache).logits.argmax(-1)
            tokens.append(token.item())
        return tokens

    def is_right(self, values: list[float]) -> bool:
        return values == self._unsplit_tokens


WORKLOADS: dict[str, Callable[[str, dist.ProcessGroup], Workload]] = {
    "ddp": partial(Training, _ddp),
    "fsdp2": partial(Training, _fsdp2),
    "decoding": Decoding,
}
