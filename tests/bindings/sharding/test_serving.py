"""What a server of weights does besides a plain pull: deltas, other names, and prefetches."""

import math
from random import Random

import numpy as np
import pytest
from meshcomms import (
    AbortedError,
    InvalidArgumentError,
    MismatchError,
    PeerFailedError,
    TimeoutError,
)
from meshcomms.sharding import PmapSharding, ShardedArray, SingleDeviceSharding
from meshcomms.weight_sync import Fused, Published, Publisher, Subscriber, list_published
from random_shardings import random_sharding
from slicing import assert_same, local_of, numbered, scattered
from support import on_ranks

QKV = {"q": numbered((8, 6)), "k": 100 + numbered((2, 6)), "v": 200 + numbered((2, 6))}


@pytest.fixture
def publisher():
    with Publisher({**QKV, "tied": QKV["q"], "step": 7, "z": np.ones(3, "D")}) as made:
        made.publish(1)
        yield made


def test_deltas_serve_pulls_and_prefetches_and_a_new_trainer_gives_its_own_bits(monkeypatch, path):
    monkeypatch.setenv("MESHCOMMS_DELTAS", "on")
    random = np.random.default_rng(1)
    held = np.zeros((300, 400), "e")
    for _ in "first trainer", "restarted":
        weights = random.standard_normal(held.shape, "f")
        with Publisher({"w": weights}) as trainer:
            subscriber = Subscriber(trainer.address, {"w": held}, cast=True)
            for version in range(1, 6):
                weights[random.random(held.shape) < 0.02] += 1
                trainer.publish(version)
                if version > 2:
                    subscriber.prefetch(version)
                pulled = subscriber.switch() if version > 2 else subscriber.pull(version)
                assert held.tobytes() == weights.astype("e").tobytes()
                assert (pulled.nbytes < weights.nbytes / 20) == (version not in (1, 3))
        with pytest.raises(PeerFailedError), subscriber:
            subscriber.pull(6, wait=60)


def test_a_server_lists_names_shapes_and_types(publisher):
    listed = list_published(publisher.address)
    assert listed.keys() == {*QKV, "tied", "step", "z"}
    assert listed["k"] == Published((2, 6), QKV["k"].dtype.name, None)
    assert (listed["tied"].same_as, listed["step"].dtype) == ("q", "object")
    assert listed["z"][:2] == ((3,), "complex128")
    with Subscriber(publisher.address, {"k": 0 * QKV["k"]}) as subscriber:
        assert subscriber.published == listed


def test_names_are_mapped_by_a_dict_or_a_function(publisher):
    table = {"attention.key": "k", "count": "step", "cache": None, "note": None}
    for names in table, lambda name: table.get(name, name):
        held = {"attention": {"key": 0 * QKV["k"]}, "v": 0 * QKV["v"], "cache": np.ones(2)}
        held |= {"count": 0, "note": "mine"}
        with Subscriber(publisher.address, held, names=names) as subscriber:
            subscriber.pull()
        assert_same(held["attention"]["key"], QKV["k"])
        assert_same(held["v"], QKV["v"])
        assert (held["count"], held["note"], held["cache"].sum()) == (7, "mine", 2)


def test_entries_with_one_source_must_stay_tied(publisher):
    tied = dict.fromkeys(["k", "head"], 0 * QKV["k"])
    untied = {name: 0 * QKV["k"] for name in tied}
    with Subscriber(publisher.address, tied, names={"head": "k"}) as subscriber:
        subscriber.prefetch().result()
        for call in subscriber.switch, subscriber.pull:
            with pytest.raises(InvalidArgumentError, match='"k" is wanted by two entries'):
                call(state_dict=untied)
        subscriber.pull()
    assert_same(tied["head"], QKV["k"])
    with pytest.raises(InvalidArgumentError, match="twice"):
        Subscriber(publisher.address, untied, names={"head": "k"})


@pytest.mark.parametrize("dim", [0, -1])
def test_a_fused_array_may_be_sharded_in_any_way(publisher, dim):
    random, names = Random(dim), ["q", "k", "v"] if dim == 0 else ["k", "v"]
    whole = np.concatenate([QKV[name] for name in names], dim)
    for _ in range(8):
        sharding = random_sharding(random, 3, whole.shape)
        for rank in range(3):
            local = scattered(random, local_of(sharding, rank, 0 * whole))
            held = {"qkv": ShardedArray(local, whole.shape, sharding)}
            fused = {"qkv": Fused(names, dim)}
            with Subscriber(publisher.address, held, names=fused, rank=rank) as subscriber:
                subscriber.pull()
            assert_same(local, local_of(sharding, rank, whole), sharding)


def test_a_tensor_parallel_module_takes_its_shard_of_each_source():
    torch = pytest.importorskip("torch")
    whole = {name: torch.tensor(array).float() for name, array in QKV.items()}
    halves = PmapSharding(range(2))
    # There are fewer keys than servers, so each has all of them.
    fused = Fused(["q", "k", "v"], 0, [halves, PmapSharding(range(2), None), halves])

    def serve(comm):
        rank, module = comm.get_rank(), torch.nn.Linear(6, 7, bias=False).bfloat16()
        with Subscriber(trainer.address, module, comm, names={"weight": fused}) as subscriber:
            subscriber.prefetch()
            assert subscriber.switch().version == 1
        own = [whole["q"].chunk(2)[rank], whole["k"], whole["v"].chunk(2)[rank]]
        assert torch.equal(module.weight, torch.cat(own).bfloat16())

    with Publisher(whole) as trainer:
        trainer.publish(1)
        on_ranks(2, serve)
        with pytest.raises(MismatchError, match='no room for "v"'):
            Subscriber(trainer.address, torch.nn.Linear(6, 10, False), names={"weight": ["q", "k"]})


@pytest.mark.parametrize(
    ("names", "error", "words"),
    [
        ({"w": ["q", "k"]}, MismatchError, r'"w".*\(8, 6\), \(2, 6\).*\(12, 6\)'),
        ({"w": ["q", "k", "z"]}, MismatchError, r"\(3,\)"),
        ({"w": ["q", "k", "value"]}, InvalidArgumentError, '"value" is not among'),
        ({"w": Fused(list(QKV), 2)}, InvalidArgumentError, "no dimension 2"),
        ({"w": Fused(list(QKV), 0, PmapSharding(range(2)))}, InvalidArgumentError, "pass rank"),
        ({"w": Fused(["q"], 0, SingleDeviceSharding(0))}, MismatchError, "this rank's shards"),
        ({"x": "q"}, InvalidArgumentError, 'names has "x"'),
        ({"w": [1]}, TypeError, "list of names"),
        ("q", TypeError, "a dict or a function"),
    ],
)
def test_a_map_that_does_not_fit_says_why(publisher, names, error, words):
    with pytest.raises(error, match=words):
        Subscriber(publisher.address, {"w": np.zeros((12, 6), QKV["q"].dtype)}, names=names)


def test_a_prefetch_changes_nothing_until_the_switch(path):
    trained, held = {"w": numbered((4, 4)), "step": 1}, {"w": 0 * numbered((4, 4)), "step": 0}
    with Publisher(trained) as trainer, Subscriber(trainer.address, held) as subscriber:
        with pytest.raises(InvalidArgumentError, match="nothing has been prefetched"):
            subscriber.switch()
        future = subscriber.prefetch(wait=math.inf)
        for call in subscriber.pull, subscriber.prefetch:
            with pytest.raises(InvalidArgumentError, match="under way"):
                call()
        assert "w" in subscriber.published and not future.cancel()
        trainer.publish(1)
        assert future.result().version == 1
        trainer.publish(2, {"w": 2 * trained["w"], "step": 2})
        assert (held["w"].any(), held["step"], subscriber.version) == (False, 0, None)
        assert subscriber.switch().version == subscriber.version == held["step"] == 1
        assert_same(held["w"], trained["w"])

        subscriber.prefetch(3)
        with pytest.raises(TimeoutError) as caught:
            subscriber.switch()
        assert not caught.value.changed and subscriber.version == 1
        subscriber.prefetch(2).result()
        assert subscriber.pull().version == 2
        with pytest.raises(InvalidArgumentError, match="nothing has been prefetched"):
            subscriber.switch()
        future = subscriber.prefetch(3, math.inf)
    assert isinstance(future.exception(), AbortedError | InvalidArgumentError)
