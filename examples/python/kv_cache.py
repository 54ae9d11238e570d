"""A prefill process hands a language model's KV cache to a decode process, page by page.

    python examples/python/kv_cache.py [MODEL]    # with torch, and transformers 5.27 or later

The decode process sends each prompt with the numbers of the pages that it has set aside. The
prefill process writes every layer's pages in one call, whose notification carries the first token,
and starts on the next prompt meanwhile. The tokens are then compared with those of one process.
"""

import asyncio
import json
import multiprocessing
import random
import sys
from multiprocessing.connection import Connection
from typing import Any

import torch
from meshcomms.transport import RdmaMemory, RdmaRemoteBuffer, RdmaTransport
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

PROMPTS = [
    "The lighthouse keeper climbed the stairs every evening, counted the ships in the bay, and "
    "wrote their names in a book. One night in November, he saw",
    "A cache is",
    "To bake bread you need flour, water, salt and time. First you mix the flour and",
]
NEW_TOKENS = 24
PAGE_TOKENS = 16
POOL_PAGES = 64


class Pool:
    """For each layer, a registered tensor of pages x tokens x (key, value) x heads x features."""

    def __init__(self, model: Any) -> None:
        model(torch.tensor([[0]]), cache=(probe := DynamicCache()))
        _, heads, _, features = probe.layers[0].keys.shape
        shape = POOL_PAGES, PAGE_TOKENS, 2, heads, features
        self.layers = [torch.zeros(shape, dtype=model.dtype) for _ in probe.layers]
        self.memories = [RdmaMemory(layer) for layer in self.layers]
        self.page_bytes = self.layers[0][0].nbytes
        self.free = random.sample(range(POOL_PAGES), POOL_PAGES)  # scattered, as in a busy server

    def allocate(self, tokens: int) -> list[int]:
        return [self.free.pop() for _ in range(0, tokens, PAGE_TOKENS)]

    def store(self, cache: Any, pages: list[int]) -> None:
        for layer, cached in zip(self.layers, cache.layers, strict=True):
            tokens = torch.stack([cached.keys[0], cached.values[0]]).permute(2, 0, 1, 3)
            for page, part in zip(pages, tokens.split(PAGE_TOKENS), strict=True):
                layer[page, : len(part)] = part

    def load(self, pages: list[int], tokens: int) -> Any:
        cache = DynamicCache()
        for number, layer in enumerate(self.layers):
            keys, values = layer[pages].flatten(0, 1)[:tokens].permute(1, 2, 0, 3)
            cache.update(keys[None], values[None], number)
        return cache


def load_model(name: str) -> Any:
    torch.set_grad_enabled(False)
    return AutoModelForCausalLM.from_pretrained(name).eval()


def prefill(name: str, parent: Connection) -> None:
    model = load_model(name)
    pool = Pool(model)
    views = [memory.to_view() for memory in pool.memories]
    with RdmaTransport() as transport:  # leaving it waits for the last writes
        parent.send_bytes(transport.bind())
        hello = json.loads(transport.recv().data)
        decoder = transport.add_peer(hello["url"])
        remotes = [RdmaRemoteBuffer(*fields) for fields in hello["layers"]]
        works = []
        while request := json.loads(decoder.recv().data):
            output = model(torch.tensor([request["prompt"]]), cache=(cache := DynamicCache()))
            pages = pool.allocate(len(request["prompt"]))
            pool.store(cache, pages)
            token = int(output.logits[0, -1].argmax())
            done = json.dumps({"id": request["id"], "token": token}).encode()
            there = request["pages"]
            works.append(
                decoder.write_pages(
                    views, remotes, pool.page_bytes, pages, there, notify=done, async_op=True
                )
            )
        for work in works:
            work.wait()


async def decode(model: Any, url: bytes, prompts: list[list[int]]) -> dict[int, list[int]]:
    pool = Pool(model)
    with RdmaTransport() as transport:
        prefiller = transport.add_peer(url)

        async def send(value: object) -> None:
            await prefiller.send(json.dumps(value).encode(), async_op=True)

        remotes = [memory.to_remote_buffer() for memory in pool.memories]
        layers = [(remote.ptr, remote.len, remote.access_key) for remote in remotes]
        await send({"url": transport.bind().decode(), "layers": layers})
        pages = [pool.allocate(len(prompt)) for prompt in prompts]
        for number, prompt in enumerate(prompts):
            await send({"id": number, "prompt": prompt, "pages": pages[number]})
        await send(None)

        answers = {}
        for _ in prompts:
            done = json.loads((await prefiller.wait_notification_async()).data)
            number, tokens = done["id"], [done["token"]]
            cache = pool.load(pages[number], len(prompts[number]))
            while len(tokens) < NEW_TOKENS:
                logits = model(torch.tensor([tokens[-1:]]), cache=cache).logits
                tokens.append(int(logits[0, -1].argmax()))
            answers[number] = tokens
        return answers


def main(name: str = "distilbert/distilgpt2") -> None:
    # Forked before this process has any threads. On another host, it would be a program of its own.
    context = multiprocessing.get_context("fork")
    urls, child_end = context.Pipe(duplex=False)
    child = context.Process(target=prefill, args=(name, child_end), daemon=True)
    child.start()
    child_end.close()

    model, tokenizer = load_model(name), AutoTokenizer.from_pretrained(name)
    prompts = [tokenizer.encode(text) for text in PROMPTS]
    answers = asyncio.run(decode(model, urls.recv_bytes(), prompts))
    child.join()

    for number, prompt in enumerate(prompts):
        given = torch.tensor([prompt])
        alone = model.generate(
            given,
            attention_mask=torch.ones_like(given),
            do_sample=False,
            max_new_tokens=NEW_TOKENS,
            eos_token_id=None,
        )[0, len(prompt) :].tolist()
        print(f"{PROMPTS[number][-30:]!r} -> {tokenizer.decode(answers[number])!r}")
        if answers[number] != alone:
            sys.exit(f"but one process gives {tokenizer.decode(alone)!r}")
    print(f"all {len(prompts) * NEW_TOKENS} tokens match those of one process")


if __name__ == "__main__":
    main(*sys.argv[1:])
