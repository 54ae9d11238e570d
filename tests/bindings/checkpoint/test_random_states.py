"""Random states come back as they were: nested, shared, of many types, and different by rank."""

from random import Random

import numpy as np
import pytest
import torch
from meshcomms import MismatchError, checkpoint
from meshcomms.sharding import PmapSharding, ShardedArray
from meshcomms.weight_sync import Publisher, Subscriber
from states import Holder, assert_same
from support import IS_FULL, on_ranks
from test_types import CONTAINERS, NUMPY, VALUES

ROUNDS = 2000 if IS_FULL else 100
TORCH = [torch.bfloat16, torch.float8_e4m3fnuz, torch.complex64, torch.int16, torch.float64]


class Maker:
    """The seed decides a state's structure, and the salt its contents."""

    def __init__(self, seed, salt, rank, size, may_differ):
        self.random, self.salt, self.rank, self.size = Random(seed), salt, rank, size
        self.may_differ, self.differs = may_differ, False
        self.arrays = []

    def contents(self, is_own):
        self.differs |= is_own
        return Random(f"{self.random.random()} {self.salt} {self.rank if is_own else ''}")

    def array(self, shape, is_own):
        dtype = self.random.choice(TORCH + NUMPY[1:])
        itemsize = dtype.itemsize if dtype in TORCH else np.dtype(dtype).itemsize
        data = bytearray(self.contents(is_own).randbytes(itemsize * (int(np.prod(shape)) + 1)))
        data[0] = self.rank if is_own else data[0]
        flat = torch.frombuffer(data, dtype=dtype) if dtype in TORCH else np.frombuffer(data, dtype)
        return flat[:-1].reshape(shape)

    def entry(self, depth):
        kind = self.random.choice(
            ["array", "sharded", "shared", "value", "own", *["nested"] * depth]
        )
        shape = tuple(self.random.choice([0, 1, 2, 7, 30]) for _ in range(self.random.randrange(3)))
        if kind == "nested":
            made = self.random.choice(CONTAINERS)(self.entry(depth - 1), self.entry(depth - 1))
            return Holder({"all": made}) if self.random.random() < 0.2 else made
        if kind == "value":
            return self.contents(False).choice(VALUES)
        if kind == "own" and self.may_differ and self.random.random() < 0.5:
            return self.contents(True).random()
        if kind == "shared" and self.arrays:
            return self.random.choice(self.arrays)
        is_own = kind == "own" and self.may_differ and 0 not in shape
        made = self.array(shape, is_own)
        if kind == "sharded" and shape:
            sharding = PmapSharding(range(self.size), self.random.randrange(len(shape)))
            own = made[sharding.devices_indices_map(shape)[self.rank]]
            made = ShardedArray(own, shape, sharding)
        self.arrays.append(made)
        return made

    def state(self):
        return {"always": self.array((3,), False)} | {f"e{n}": self.entry(4) for n in range(4)}


@pytest.mark.parametrize("seeds", [range(n, ROUNDS, 4) for n in range(4)])
def test_a_random_state_comes_back_from_a_checkpoint(tmp_path, seeds):
    for seed in seeds:
        print("seed", seed)
        savers, loaders = Random(seed).choices(range(1, 5), k=2)

        def maker(comm, salt, seed=seed, may_differ=seed % 3 == 0 and savers > 1):
            return Maker(seed, salt, comm.get_rank(), comm.get_size(), may_differ)

        def load(comm, savers=savers):
            made = maker(comm, "saved")
            want, template = made.state(), maker(comm, "fresh").state()
            if not made.differs or savers == comm.get_size():
                assert_same(checkpoint.load(template, tmp_path, comm), want)
                return
            with pytest.raises(MismatchError, match="per_rank"):
                checkpoint.load(template, tmp_path, comm)
            assert_same(template, maker(comm, "fresh").state())

        on_ranks(savers, lambda comm: checkpoint.save(maker(comm, "saved").state(), tmp_path, comm))
        for size in {savers, loaders}:
            on_ranks(size, load)


def test_a_random_state_reaches_servers():
    for seed in range(ROUNDS // 8):
        print("seed", seed)
        trainers, servers = Random(seed).choices(range(1, 4), k=2)

        def state(comm, salt, seed=seed):
            return Maker(seed, salt, comm.get_rank(), comm.get_size(), may_differ=False).state()

        def serve(comm, address):
            with Subscriber(address, held := state(comm, "fresh"), comm) as subscriber:
                subscriber.pull()
            assert_same(held, state(comm, "published"))

        def train(comm, servers=servers):
            with Publisher(state(comm, "published"), comm) as publisher:
                publisher.publish(1)
                if comm.get_rank() == 0:
                    on_ranks(servers, lambda server: serve(server, publisher.address))
                comm.barrier()

        on_ranks(trainers, train)
