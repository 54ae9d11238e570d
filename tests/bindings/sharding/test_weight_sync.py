"""Publishers and subscribers."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import uuid
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from random import Random

import meshcomms
import numpy as np
import pytest
from ctrl_c import interrupted, signalled
from meshcomms import InvalidArgumentError, MismatchError
from meshcomms.sharding import Mesh, Move, Partial, PlacementSharding, PmapSharding, ShardedArray
from meshcomms.weight_sync import Publisher, Subscriber
from numpy import s_
from random_shardings import random_shape, random_sharding
from slicing import assert_same, local_of, numbered, scattered, sharded
from support import on_each, on_ranks, output_of

WHOLE = numbered((12, 4))
TWO, THREE = PmapSharding(range(2)), PmapSharding(range(3))


class Trainers(contextlib.AbstractContextManager):
    """Threads that publish the state dicts which `state_of(rank)` gives."""

    def __init__(self, state_of=lambda rank: {"w": sharded(WHOLE, TWO, rank)}, size=2):
        self.comms = meshcomms.new_local_comms(size)
        self.publishers = on_each(self.comms, lambda c: Publisher(state_of(c.get_rank()), c))
        (self.address,) = {publisher.address for publisher in self.publishers}

    def each(self, function):
        return on_each(self.comms, lambda c: function(self.publishers[c.get_rank()], c.get_rank()))

    def publish(self, version):
        """Version n is n times WHOLE."""
        self.each(
            lambda own, rank: own.publish(version, {"w": sharded(version * WHOLE, TWO, rank)})
        )

    def __exit__(self, *exception):
        for publisher in self.publishers:
            publisher.close()


def test_three_servers_read_192_bytes_from_two_trainers(path):
    with Trainers() as trainers:
        trainers.publish(1)
        for rank in range(3):
            held = sharded(0 * WHOLE, THREE, rank)
            with Subscriber(trainers.address, {"w": held}, rank=rank) as subscriber:
                assert subscriber.pull() == (1, 64)
                moves = subscriber.plan.moves
            assert_same(held.local, WHOLE[4 * rank : 4 * rank + 4])
            assert rank != 1 or moves == [
                Move("w", 0, 1, s_[4:6, 0:4], 32),
                Move("w", 1, 1, s_[6:8, 0:4], 32),
            ]


def test_random_pairs_of_shardings_match_numpy_slicing(path):
    random = Random(path)
    arrays = [numbered(random_shape(random), random.choice("fbD")) for _ in range(120)]
    sources, targets = ([random_sharding(random, n, a.shape) for a in arrays] for n in (4, 3))

    def state(layouts, rank, factor):
        own = Random(rank)
        layers = [
            ShardedArray(scattered(own, local_of(layout, rank, a * factor)), a.shape, layout)
            for a, layout in zip(arrays, layouts, strict=True)
        ]
        return {"layers": layers, "note": "not an array"}

    def serve(comm):
        held = state(targets, comm.get_rank(), 0)
        with Subscriber(trainers.address, held, comm) as subscriber:
            assert subscriber.pull().version == subscriber.version == 5
        for array, whole in zip(held["layers"], arrays, strict=True):
            assert_same(array.local, local_of(array.sharding, comm.get_rank(), whole), array)

    with Trainers(lambda rank: state(sources, rank, 1), size=4) as trainers:
        trainers.each(lambda publisher, rank: publisher.publish(5))
        on_ranks(3, serve)


def test_float32_is_rounded_to_the_nearest_even_bfloat16():
    weights = np.array([1, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -np.inf], np.float32)
    held = meshcomms.empty(5, "bfloat16")
    with Publisher({"w": weights, "unwanted": WHOLE}) as publisher:
        publisher.publish(1)
        Subscriber(publisher.address, {"w": held}).pull()
    bits = held._reinterpret(meshcomms._native.DTYPES.index("uint16"), [5])
    assert np.asarray(bits).tolist() == [0x3F80, 0x3F80, 0x3F82, 0x3F81, 0xFF80]


def test_a_version_is_a_snapshot_of_the_arrays_as_they_were():
    weights, held = WHOLE.copy(), 0 * WHOLE
    with Publisher({"w": weights}) as publisher:
        subscriber = Subscriber(publisher.address, {"w": held})
        for version in 1, 2, 3:
            publisher.publish(version)
            weights += WHOLE
            assert subscriber.pull(version).version == version
            assert_same(held, version * WHOLE)


def test_servers_get_whole_versions_while_trainers_never_pause(path):
    is_over = threading.Event()

    def train():
        for version in range(1, 10**6):
            trainers.publish(version)
            if is_over.is_set():
                return

    def serve(comm):
        held, versions = sharded(0 * WHOLE, THREE, comm.get_rank()), [0]
        with Subscriber(trainers.address, {"w": held}, comm) as subscriber:
            for _ in range(20):
                versions.append(subscriber.pull(versions[-1] + 1, wait=60).version)
                assert_same(held.local, local_of(THREE, comm.get_rank(), versions[-1] * WHOLE))
        return tuple(versions)

    with Trainers() as trainers, ThreadPoolExecutor() as pool:
        training = pool.submit(train)
        try:
            assert len(set(on_ranks(3, serve))) == 1
        finally:
            is_over.set()
        training.result()


def test_servers_give_up_waiting_together_and_can_try_again():
    def serve(comm):
        with Subscriber(trainers.address, {"w": (held := 0 * WHOLE)}, comm) as subscriber:
            with pytest.raises(meshcomms.TimeoutError, match="from 2 on .* (0.12|inf) s") as caught:
                subscriber.pull(2, wait=[0.12, math.inf][comm.get_rank()])
            assert (caught.value.changed, caught.value.culprits) == (False, [])
            assert subscriber.version is None and not held.any()
            assert subscriber.pull().version == 1

    with Trainers() as trainers:
        trainers.publish(1)
        on_ranks(2, serve)


def test_ctrl_c_ends_a_wait_for_a_version_and_harms_nothing():
    with Trainers() as trainers, Subscriber(trainers.address, {"w": 0 * WHOLE}) as subscriber:
        with interrupted():
            subscriber.pull(wait=60)
        trainers.publish(1)
        assert subscriber.pull().version == 1


def test_closing_from_another_thread_ends_a_wait():
    with Trainers() as trainers, Subscriber(trainers.address, {"w": 0 * WHOLE}) as subscriber:
        threading.Timer(0.1, subscriber.close).start()
        with pytest.raises(meshcomms.Error, match="Subscriber (is|was) closed"):
            subscriber.pull(wait=math.inf)


TRAINER = """
import sys, meshcomms, numpy
from meshcomms.sharding import PmapSharding, ShardedArray
comm = meshcomms.new_comm()
state = {"w": ShardedArray(numpy.ones(4), [8], PmapSharding([0, 1]))}
publisher = meshcomms.weight_sync.Publisher(state, comm)
comm.finalize()
publisher.publish(1)
print(publisher.address, flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def server_of_two_processes():
    """A subscriber that has version 1, its array, which is then set to 7, and trainer 1."""
    with contextlib.ExitStack() as stack:
        job = {"MESHCOMMS_JOB_ID": uuid.uuid4().hex, "WORLD_SIZE": "2"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        trainers = []
        for rank in "01":
            environment = os.environ | job | {"RANK": rank}
            trainer = subprocess.Popen([sys.executable, "-c", TRAINER], env=environment, **pipes)
            trainers.append(stack.enter_context(trainer))
        stack.callback(trainers[1].kill)
        (address,) = {trainer.stdout.readline().strip() for trainer in trainers}
        subscriber = stack.enter_context(Subscriber(address, {"w": (held := np.zeros(8))}))
        assert subscriber.pull().version == 1 and held.all()
        held[:], trainers[1].address = 7, address
        yield subscriber, held, trainers[1]
    assert trainers[0].returncode == 0


def test_a_dead_trainer_is_named_and_the_arrays_are_said_to_be_unchanged():
    with server_of_two_processes() as (subscriber, held, trainer):
        trainer.kill()
        with pytest.raises(meshcomms.PeerFailedError, match="trainer rank 1") as caught:
            subscriber.pull(2, wait=60)
        assert (caught.value.culprits, caught.value.changed) == ([1], False)
        assert (held == 7).all() and subscriber.version == 1


def test_no_array_is_written_while_a_trainer_that_is_needed_does_not_answer(monkeypatch):
    monkeypatch.setenv("MESHCOMMS_TRANSPORT", "tcp")  # so that a stopped trainer cannot be read
    with ThreadPoolExecutor() as pool, server_of_two_processes() as (subscriber, held, trainer):
        trainer.send_signal(signal.SIGSTOP)
        os.waitpid(trainer.pid, os.WUNTRACED)
        pull = pool.submit(subscriber.pull)
        with pytest.raises(futures.TimeoutError):
            pull.result(0.3)
        trainer.kill()
        assert (pull.exception().culprits, pull.exception().changed) == ([1], False)
        assert (held == 7).all() and subscriber.version == 1


@pytest.mark.parametrize("call", ["pull", "subscribe", "subscribe together"])
def test_ctrl_c_does_not_wait_for_a_stopped_trainer(call, monkeypatch):
    monkeypatch.setenv("MESHCOMMS_TRANSPORT", "tcp")
    with server_of_two_processes() as (subscriber, held, trainer):
        trainer.send_signal(signal.SIGSTOP)
        os.waitpid(trainer.pid, os.WUNTRACED)
        comm = meshcomms.new_comm() if "together" in call else None
        with interrupted():
            subscriber.pull() if call == "pull" else Subscriber(trainer.address, {"w": held}, comm)
        if call == "pull":
            with pytest.raises(meshcomms.AbortedError):
                subscriber.pull()
        assert (held == 7).all() and subscriber.version == 1


def test_ctrl_c_ends_a_publish_that_a_trainer_has_stalled_in():
    with Trainers() as trainers:
        first, second = trainers.publishers
        # Only the roll call.
        second._comm.all_reduce(
            np.array([0, 0, 0, 2**64 - 1], np.uint64), meshcomms.ReduceOp.BOR, True
        )
        with interrupted():
            first.publish(1)
        assert "rank 0: interrupted by KeyboardInterrupt" in str(second._comm.get_error())


def test_a_handler_may_close_the_subscriber_that_it_has_interrupted():
    with (
        Trainers() as trainers,
        Subscriber(trainers.address, {"w": 0 * WHOLE}) as subscriber,
        signalled(lambda *_: subscriber.close()),
        pytest.raises(meshcomms.Error),
    ):
        subscriber.pull(wait=60)


def test_neither_a_forked_child_nor_the_exit_needs_a_close():
    assert output_of("""
        import contextlib, math, os, sys, threading, meshcomms, numpy
        from meshcomms.weight_sync import Publisher, Subscriber
        publisher = Publisher({"w": numpy.ones(3)})
        subscriber = Subscriber(publisher.address, {"w": numpy.zeros(3)})
        if os.fork() == 0:
            sys.exit()
        print(os.wait()[1])
        publisher.publish(1)
        print(subscriber.pull().version)
        def wait():
            with contextlib.suppress(meshcomms.Error):  # the exit closes the publisher
                subscriber.pull(2, math.inf)
        threading.Thread(target=wait, daemon=True).start()
    """) == ["0", "1"]


PENDING = ShardedArray(WHOLE, WHOLE.shape, PlacementSharding(Mesh([0, 1]), [Partial()]))


@pytest.mark.parametrize(
    ("state", "kind", "text"),
    [
        ({}, InvalidArgumentError, "has no array"),
        ({"v": sharded(WHOLE, TWO, 1)}, MismatchError, '"[vw]"'),
        ({"w": WHOLE}, MismatchError, '"w"'),
        ({"w": PENDING}, InvalidArgumentError, '"w".*reduction'),
        ({"w": WHOLE.astype(object)}, InvalidArgumentError, '"w": .*Python objects'),
    ],
)
def test_one_trainers_bad_state_dict_is_every_trainers_error(state, kind, text):
    def run(comm):
        with pytest.raises(kind, match=text):
            Publisher(state if comm.get_rank() else {"w": sharded(WHOLE, TWO, 0)}, comm)
        comm.barrier()

    on_ranks(2, run)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([1], "version"),
        ([3], "version"),
        ([-1], "version is not from 0"),
        ([2, {"v": WHOLE}], '"v" is new'),
        ([2, {"w": WHOLE}], '"w": its shape, type or sharding has changed'),
        ([2, {"w": ShardedArray(WHOLE, WHOLE.shape, TWO)}], '"w"'),
    ],
)
def test_one_trainers_bad_publish_is_every_trainers_error_and_changes_nothing(arguments, text):
    def publish(publisher, rank):
        with pytest.raises((InvalidArgumentError, MismatchError), match=text):
            publisher.publish(*(arguments if rank else [2]))

    with Trainers() as trainers, Subscriber(trainers.address, {"w": 0 * WHOLE}) as subscriber:
        trainers.publish(1)
        trainers.each(publish)
        assert subscriber.pull().version == 1
        trainers.publish(2)
        assert subscriber.pull().version == 2


@pytest.mark.parametrize(
    ("state", "text"),
    [
        ({"v": WHOLE}, '"v"'),
        ({"w": WHOLE.T}, '"w"'),
        ({"w": WHOLE.astype(np.float16)}, '"w".*float16'),
        ({"w": np.broadcast_to(WHOLE, WHOLE.shape)}, '"w": .*read-only'),
        ({"w": sharded(WHOLE, THREE, 0)}, "pass rank or comm"),
    ],
)
def test_a_server_that_wants_what_is_not_there_is_refused(state, text):
    with Trainers() as trainers, pytest.raises((InvalidArgumentError, MismatchError), match=text):
        Subscriber(trainers.address, state)


def test_a_bad_address_is_refused():
    with pytest.raises(InvalidArgumentError, match="address"):
        Subscriber("not an address", {"w": WHOLE})
