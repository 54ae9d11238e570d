"""Communicators, shards and ncclx on CUDA arrays that are not torch's."""

import functools
import os
import weakref
from ctypes import byref, c_void_p

import meshcomms
import numpy as np
import pytest
import support
from ctrl_c import interrupted
from devices import (
    IS_REAL,
    LIBC,
    OnDevice,
    address_of,
    cuda,
    fetch,
    held_back,
    made_by,
    nccl,
    new_nccl_comm,
    new_stream,
)
from meshcomms import InvalidArgumentError, NotSupportedError, ReduceOp, ncclx
from meshcomms.sharding import PmapSharding, ShardedArray
from meshcomms.transport import RdmaMemory
from meshcomms.weight_sync import Publisher, Subscriber
from numpy.testing import assert_array_equal
from support import eventually, output_of, pattern

FOUND = ncclx.info()
SIZE = min(3, FOUND.devices)
RANKS = range(SIZE)
# NCCL tells hosts apart by a variable of the process, so threads cannot share a GPU.
needs_two_gpus = pytest.mark.skipif(SIZE < 2, reason="ranks that are threads need a GPU each")


def on_ranks(function, comms=None):
    """Rank r has device r."""

    def run(comm):
        cuda("SetDevice", comm.get_rank())
        return function(comm, comm.get_rank())

    return support.on_each(comms or meshcomms.new_local_comms(SIZE), run)


def on_nccl_ranks(function, **hints):
    def run(host_comm, rank):
        with ncclx.new_comm(rank, host_comm, {"timeout": 60} | hints) as comm:
            return function(comm, rank)

    return on_ranks(run)


def zeros(*shape, dtype=np.float32):
    return OnDevice(np.zeros(shape, dtype))


def longs(values):
    return OnDevice(values, np.int64)


def holds(array, values):
    assert_array_equal(fetch(array), values)


def total(count):
    return sum(pattern(rank, count) for rank in RANKS)


@pytest.fixture
def alone():
    cuda("SetDevice", 0)
    with meshcomms.new_comm(device="cuda:0") as comm:
        yield comm


# ---- Communicators ----


@needs_two_gpus
def test_every_call_gives_what_it_gives_on_the_host():
    def run(comm, rank, make):
        made = []

        def new(count, seed=0, dtype=np.float32):
            made.append(make(pattern(rank + seed, count, dtype)))
            return made[-1]

        def each(count_of):
            return [new(count_of(peer), peer) for peer in RANKS]

        comm.all_reduce(new(5))
        comm.all_reduce(new(5, dtype=np.int16), ReduceOp.BXOR)
        comm.all_reduce(new(5, dtype=np.complex64), ReduceOp.PREMUL_SUM(rank + 1))
        comm.reduce(new(5), 1, ReduceOp.MAX, async_op=True).wait()
        comm.broadcast(new(5), 1)
        comm.all_gather_v(each(lambda peer: peer), new(rank))
        comm.all_gather_single(new(2 * SIZE), new(2))
        comm.reduce_scatter_v(new(rank + 1), each(lambda peer: peer + 1))
        comm.reduce_scatter_single(new(2), new(2 * SIZE))
        comm.all_to_all(each(lambda peer: peer + 1), each(lambda peer: rank + 1))
        comm.all_to_all_single(new(SIZE), new(SIZE, 1))
        comm.all_to_all_v_single(new(9), new(9, 1), list(RANKS), [rank] * SIZE)
        comm.scatter(new(2), each(lambda peer: 2), 1)
        comm.gather(each(lambda peer: 2), new(2), 1)
        comm.gather_single(new(SIZE), new(1), 0)
        comm.all_gather_p_exec(comm.all_gather_p_init(new(SIZE)), new(1, 2))
        if rank < 2:
            comm.recv(new(3), 0) if rank else comm.send(new(3), 1)
        ring = comm.batch_op_create()
        ring.send(new(4), (rank + 1) % SIZE)
        ring.recv(new(4), (rank - 1) % SIZE)
        ring.issue()
        with comm.split(reversed(RANKS)) as child:
            child.all_gather_single(new(SIZE), new(1))
        return made

    def compare(comm, rank):
        for got, want in zip(run(comm, rank, OnDevice), run(comm, rank, np.array), strict=True):
            holds(got, want)

    on_ranks(compare)


def test_a_call_follows_the_lenders_stream_and_keeps_arrays_that_are_dropped():
    def run(comm, rank):
        comm.attach_device(rank)
        own, output, stream = zeros(4), zeros(4 * SIZE), new_stream()
        late, alive = OnDevice(pattern(rank, 4)), weakref.ref(own._like)
        with held_back(stream):
            own.copy_on(stream, late)
            work = comm.all_gather_single(output, own, async_op=True)
            del own
            assert not work.is_completed() and alive() is not None
        work.wait()
        holds(output, np.concatenate([pattern(peer, 4) for peer in RANKS]))
        assert alive() is None

    on_ranks(run)


def test_on_a_chosen_stream_a_call_only_enqueues_and_finalize_waits_for_it():
    def run(comm, rank):
        comm.attach_device(f"cuda:{rank}")
        data, after, stream = OnDevice(pattern(rank, 4)), zeros(4), new_stream()
        with held_back(stream), meshcomms.use_stream(stream):
            comm.all_reduce(data)
            after.copy_on(stream, data)
            holds(data, pattern(rank, 4))
        comm.finalize()
        cuda("StreamSynchronize", stream)
        holds(after, total(4))

    on_ranks(run)


def test_a_graph_captures_calls_of_both_layers():
    def run(comm, rank):
        comm.attach_device(rank)
        data, stream = OnDevice(pattern(rank, 4)), new_stream()
        with ncclx.new_comm(rank, comm) as extended, meshcomms.use_stream(stream):
            cuda("StreamBeginCapture", stream, 1)  # only this thread's calls are restricted
            comm.all_reduce(data)
            extended.all_reduce_reproducible(data, data)
            cuda("StreamEndCapture", stream, byref(graph := c_void_p()))
            holds(data, pattern(rank, 4))
            replay = made_by("GraphInstantiateWithFlags", graph, 0)
            for _ in range(2):
                cuda("GraphLaunch", replay, stream)
            extended.synchronize()
            holds(data, total(4) * SIZE**3)
            cuda("GraphExecDestroy", replay)
            cuda("GraphDestroy", graph)

    on_ranks(run)


@pytest.mark.parametrize("is_attached", [False, True])
@needs_two_gpus
def test_ctrl_c_ends_a_call_that_peers_never_make(is_attached):
    comms = meshcomms.new_local_comms(SIZE)
    if is_attached:
        on_ranks(lambda comm, rank: comm.attach_device(rank), comms)
    cuda("SetDevice", 0)
    data = zeros(4)
    with interrupted():
        comms[0].all_reduce(data)
    eventually(comms[1].is_aborted)


def test_a_program_may_end_with_its_last_call_still_on_a_stream():
    assert output_of(
        f"""
        import os, sys; sys.path.append({os.path.dirname(__file__)!r})
        from devices import *
        comm = meshcomms.new_comm()
        rank, devices = comm.get_rank(), meshcomms.ncclx.info().devices
        if devices == 1:
            os.environ["NCCL_HOSTID"] = f"rank{{rank}}"
        cuda("SetDevice", rank % devices)
        comm.attach_device(rank % devices)
        data = OnDevice([rank + 1.0])
        if rank == 0:
            cuda("LaunchHostFunc", stream := new_stream(), LIBC.usleep, 200_000)
            with meshcomms.use_stream(stream):
                comm.all_reduce(data)
        else:
            comm.all_reduce(data)
            print(fetch(data)[0])
        """,
        ranks=2,
    ) == ["3.0"]


@needs_two_gpus
def test_what_a_device_call_cannot_serve_is_refused_by_name(alone):
    data = zeros(2)
    cuda("SetDevice", 1)
    elsewhere = zeros(2)
    for kind, text, call in [
        (
            ValueError,
            "input is on the host, but output is on cuda:0",
            lambda: alone.all_gather_single(data, np.zeros(2, "f")),
        ),
        (ValueError, "device", lambda: alone.all_reduce(elsewhere)),
        (ValueError, "device", lambda: alone.attach_device(1)),
        (ValueError, 'like "cuda:0"', lambda: alone.attach_device("cuda")),
        (NotSupportedError, "only host memory", lambda: alone.new_window(data)),
        (
            NotSupportedError,
            "no __dlpack_device__",
            lambda: alone.all_reduce(support.OnlyDLPack(data)),
        ),
        (NotSupportedError, "per-thread", meshcomms.use_stream(2).__enter__),
        (TypeError, "stream must be an integer", meshcomms.use_stream("fast").__enter__),
    ]:
        with pytest.raises(kind, match=text):
            call()
    alone.all_reduce(data)


@pytest.mark.skipif(IS_REAL, reason="this machine may have an RDMA card")
def test_device_memory_is_never_registered_as_host_memory(alone):
    with pytest.raises(meshcomms.Error, match="device"):
        RdmaMemory(zeros(4))
    with pytest.raises(NotSupportedError):
        Publisher({"w": zeros(4)}, snapshots_on="cuda:0")


def test_without_nccl_the_package_imports_and_device_calls_say_why_they_fail(monkeypatch):
    monkeypatch.setenv("MESHCOMMS_NCCL_LIBRARY", "/no/libnccl.so")
    lines = output_of("""
        import meshcomms
        print(meshcomms.ncclx.info().problem)
        for make in meshcomms.ncclx.new_comm, meshcomms.new_comm:
            try:
                make(device="cuda:0")
            except meshcomms.NotSupportedError as error:
                print(error)
    """)
    assert len(lines) == 3 and all("/no/libnccl.so" in line for line in lines)


# ---- Shards ----

WHOLE = np.arange(36, dtype=np.float32).reshape(6, 6)
ROWS, COLUMNS = PmapSharding(RANKS, 0), PmapSharding(RANKS, 1)


def shard(sharding, rank, make=OnDevice, factor=1):
    local = WHOLE[sharding.devices_indices_map(WHOLE.shape)[rank]]
    return ShardedArray(make(factor * local), WHOLE.shape, sharding)


@needs_two_gpus
def test_a_state_dict_is_resharded_with_each_array_where_it_lies():
    def run(comm, rank):
        state = {"w": shard(ROWS, rank), "step": shard(ROWS, rank, np.array)}
        result, want = comm.reshard(state, COLUMNS), shard(COLUMNS, rank, np.array).local
        assert result["w"].local.__dlpack_device__() == (2, rank)
        holds(result["w"].local, want)
        assert_array_equal(result["step"].local, want)
        with pytest.raises(BufferError):
            memoryview(result["w"].local)
        holds(
            comm.reshard(result["w"], out=shard(ROWS, rank, factor=0)).local,
            fetch(state["w"].local),
        )

        with pytest.raises(InvalidArgumentError, match="not on the array's device"):
            comm.reshard(state["w"], out=state["step"])
        with pytest.raises(meshcomms.MismatchError):
            comm.reshard({"step": state["step"]} if rank else state, COLUMNS)
        comm.barrier()

    on_ranks(run)


@needs_two_gpus
def test_weights_go_from_and_to_either_memory_after_the_lenders_stream():
    def train(comm, rank):
        weights, late, stream = shard(ROWS, rank, factor=0), shard(ROWS, rank), new_stream()
        publisher = Publisher({"a": weights, "b": weights, "c": 2 * WHOLE}, comm)
        cuda("LaunchHostFunc", stream, LIBC.usleep, 50_000)
        weights.local.copy_on(stream, late.local)
        publisher.publish(1)
        return publisher

    publishers = on_ranks(train)
    cuda("SetDevice", 1)
    held = {"a": zeros(6, 6), "b": 0 * WHOLE, "c": zeros(6, 6)}
    with Subscriber(publishers[0].address, held) as subscriber:
        assert subscriber.pull().version == 1
        assert_array_equal([fetch(held["a"]), held["b"], fetch(held["c"]) / 2], [WHOLE] * 3)
        cuda("SetDevice", 0)
        with pytest.raises(InvalidArgumentError, match="on cuda:0 and cuda:1"):
            subscriber.pull(state_dict=held | {"c": zeros(6, 6)})


def test_a_checkpoint_goes_from_and_to_either_memory_after_the_chosen_stream(tmp_path):
    def run(comm, rank):
        weights, late, stream = shard(ROWS, rank, factor=0), shard(ROWS, rank), new_stream()
        cuda("LaunchHostFunc", stream, LIBC.usleep, 50_000)
        weights.local.copy_on(stream, late.local)
        with meshcomms.use_stream(stream):
            meshcomms.checkpoint.save({"a": weights, "b": 2 * WHOLE}, tmp_path / "saved", comm)
        held = {"a": 0 * WHOLE, "b": shard(COLUMNS, rank, factor=0)}
        meshcomms.checkpoint.load(held, tmp_path / "saved", comm)
        assert_array_equal(held["a"], WHOLE)
        holds(held["b"].local, shard(COLUMNS, rank, np.array, 2).local)

    on_ranks(run)


# ---- ncclx ----


def test_all_to_all_v_with_counts_on_the_host_or_the_device():
    def run(comm, rank):
        sent, expected = [rank + peer for peer in RANKS], [peer + rank for peer in RANKS]
        blocks = [
            pattern(peer, 99)[sum(range(peer, peer + rank)) :][: peer + rank] for peer in RANKS
        ]
        own, want = OnDevice(pattern(rank, 20), np.int16), np.concatenate(blocks)
        outputs = [zeros(len(want), dtype=np.int16) for _ in range(3)]
        comm.all_to_all_v(outputs[0], own, expected, np.array(sent))
        comm.device_all_to_all_v(outputs[1], own, longs(expected), longs(sent))
        comm.device_all_to_all_v(outputs[2], own, longs(expected), longs(sent), max_count=5)
        for output in outputs:
            holds(output, want)
        backwards, ones = zeros(SIZE, dtype=np.int16), [1] * SIZE
        comm.all_to_all_v(backwards, own, ones, ones, RANKS[::-1], [7] * SIZE)
        holds(backwards, [pattern(peer, 8)[7] for peer in reversed(RANKS)])
        with pytest.raises(InvalidArgumentError, match="count"):
            comm.device_all_to_all_v(own, backwards, longs(ones), longs([-1] * SIZE), max_count=1)
        assert comm.get_error() is None

    on_nccl_ranks(run)


def test_tokens_go_to_their_experts_and_come_back_weighted():
    def tokens_of(rank):
        return pattern(rank, 20).reshape(5, 2, 2)

    def run(comm, rank):
        indices = [index for peer in RANKS for index in (peer, 3)]  # 3 goes to all, 4 to none
        route = ncclx.Route(longs(indices), longs([2] * SIZE), longs([0] * SIZE), 2, SIZE)
        experts, tokens = zeros(2 * SIZE, 4), OnDevice(tokens_of(rank))
        comm.dispatch(experts, tokens, route)
        holds(experts, np.reshape([tokens_of(peer)[[rank, 3]] for peer in RANKS], (-1, 4)))
        holds(route.recv_counts, [2] * SIZE)
        weights = pattern(0, 2 * SIZE)
        comm.combine(tokens, experts, route, OnDevice(weights))
        holds(tokens, tokens_of(rank) * np.bincount(indices, weights, 5).reshape(5, 1, 1))

    on_nccl_ranks(run)


@needs_two_gpus
def test_reductions():
    noise = np.random.default_rng(1).normal(size=(SIZE, 60 * SIZE)).astype(np.float32)

    def run(comm, rank):
        own, output = OnDevice(noise[rank]), zeros(60 * SIZE)
        comm.all_reduce_reproducible(output, own)
        holds(output, functools.reduce(np.add, noise))
        comm.all_reduce_reproducible(output, own, ReduceOp.MIN)
        holds(output, noise.min(0))

        for way in "gather", "dense":
            blocks, want = OnDevice(np.full((2, 3), rank + 1, "f")), np.zeros(60 * SIZE)
            comm.all_reduce_sparse_block(output, blocks, longs([40, 3 * rank]), {"sparse": way})
            want[: 3 * SIZE], want[40:43] = np.repeat(RANKS, 3) + 1, sum(RANKS) + SIZE
            holds(output, want)

        means = [zeros(60) for _ in range(3)]
        for mean, seed in zip(means, [5, 5, 6], strict=True):
            comm.reduce_scatter_quantize(mean, own, longs([seed]), ReduceOp.AVG)
        first, same, other = map(fetch, means)
        assert (first == same).all() and (first != other).any()
        assert np.allclose(first, noise.mean(0)[60 * rank :][:60], atol=2**-6)

    on_nccl_ranks(run)


def test_a_persistent_collective_keeps_its_output_and_its_stream():
    def run(comm, rank):
        output = zeros(2 * SIZE)
        with comm.all_gather_init(output) as gather, comm.all_to_all_init(output) as exchange:
            for seed in 0, 7:
                gather.run(OnDevice(pattern(rank + seed, 2)))
                holds(output, np.concatenate([pattern(peer + seed, 2) for peer in RANKS]))
            exchange.run(OnDevice(pattern(rank, 2 * SIZE)))
            holds(output, np.concatenate([pattern(p, 9)[2 * rank :][:2] for p in RANKS]))
            with meshcomms.use_stream(new_stream()), pytest.raises(ValueError, match="stream"):
                gather.run(zeros(2))
        with pytest.raises(InvalidArgumentError, match="freed"):
            gather.run(zeros(2))
        alive = weakref.ref(output._like)
        comm.all_gather_init(output)
        del output
        assert alive() is not None
        comm.close()
        assert alive() is None

    on_nccl_ranks(run)


@pytest.mark.skipif(not FOUND.has_windows, reason="needs NCCL 2.29")
def test_a_put_arrives_before_its_signal():
    def run(comm, rank):
        source, target = ncclx.empty(4, "float32", rank), ncclx.empty(8, "float32", rank)
        cuda("Memcpy", address_of(source), OnDevice(pattern(rank, 4)).address, 16, 4)
        try:
            exposed = comm.new_window(source)
        except NotSupportedError as error:
            assert IS_REAL
            return str(error)
        with exposed, comm.new_window(target) as window:
            window.put_signal(source, (rank + 1) % SIZE, offset=4)
            window.signal((rank + 1) % SIZE)
            window.wait_signal((rank - 1) % SIZE, 2)
            assert_array_equal(fetch(target)[4:], pattern((rank - 1) % SIZE, 4))
            comm.all_reduce_reproducible(source, source)  # every rank's put is over

    if refusal := on_nccl_ranks(run)[0]:
        pytest.skip(refusal)


def test_another_owners_communicator_outlives_ours(alone):
    handle = new_nccl_comm()
    for label in "first", "second":
        with ncclx.Comm.from_handle(handle.value) as comm:
            assert comm is ncclx.Comm.from_handle(handle.value) and comm.get_hint("label") == ""
            comm.set_hint("label", label)
            comm.all_reduce_reproducible(output := zeros(2), OnDevice([1, 2], "f"))
            holds(output, [1, 2])
            assert label in str(comm.dump())
    nccl("CommDestroy", handle)
    with pytest.raises(InvalidArgumentError, match="closed"):
        comm.synchronize()


@pytest.mark.parametrize("end", ["timeout", "Ctrl-C"])
@needs_two_gpus
def test_a_hang_ends_and_aborts_the_communicator(end):
    comms = on_ranks(lambda comm, rank: ncclx.new_comm(rank, comm, {"timeout": 60}))
    cuda("SetDevice", 0)
    data, hints = zeros(4), {"timeout": 0.05} if end == "timeout" else None
    with pytest.raises(meshcomms.TimeoutError) if hints else interrupted():
        comms[0].all_reduce_reproducible(data, data, hints=hints)
    assert isinstance(
        comms[0].get_error(), meshcomms.TimeoutError if hints else meshcomms.AbortedError
    )
    for comm in comms:
        comm.abort()


def test_arrays_that_do_not_fit_a_call_are_refused_before_ncclx_sees_them(alone):
    comm, two, one = ncclx.new_comm(0, alone), zeros(2), longs([1])
    route = ncclx.Route(one, one, longs([0]), 1)
    for text, call, *arguments in [
        ("rank 0 ends at 3", comm.all_to_all_v, two, zeros(3), [3], [3]),
        ("rank 0 ends at 3", comm.all_to_all_v, zeros(3), two, [1], [1], None, [2]),
        ("2 entries, but there are 1 ranks", comm.all_to_all_v, two, two, [1, 1], [1]),
        ("is negative", comm.all_to_all_v, two, two, [-1], [1]),
        ("output_counts is float32, not int64", comm.device_all_to_all_v, two, two, zeros(1), one),
        ("input_counts has 0 elements", comm.device_all_to_all_v, two, two, one, longs([])),
        ("rows of 2 elements, but tokens of 1", comm.dispatch, zeros(1, 2), two, route),
        ("must be a Route", comm.dispatch, two, two, [one]),
        ("weights has 2 elements, not 1", comm.combine, two, zeros(1), route, two),
        ("offsets has 1 elements, not 2", comm.all_reduce_sparse_block, zeros(9), two, one),
        ("needs 2", comm.reduce_scatter_quantize, two, zeros(1), one),
        ("seed is float32", comm.reduce_scatter_quantize, two, two, zeros(1)),
        ("needs 2", comm.all_reduce_reproducible, zeros(1), two),
        ("on the host, but the communicator", comm.all_reduce_reproducible, two, np.zeros(2, "f")),
        ("op must be SUM", comm.all_reduce_reproducible, two, two, ReduceOp.BOR),
        ("cannot reduce", comm.all_reduce_reproducible, *[zeros(1, dtype="F")] * 2),
        ("no_such", comm.set_hint, "no_such", True),
        ("not from get_unique_id", ncclx.Comm.create, 1, b"short", 0, 0),
        ("NULL", ncclx.Comm.from_handle, 0),
        ("no cuda:99", ncclx.new_comm, 99, alone),
    ]:
        with pytest.raises((InvalidArgumentError, NotSupportedError, TypeError), match=text):
            call(*arguments)
    comm.synchronize()
