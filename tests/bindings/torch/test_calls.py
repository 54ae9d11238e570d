"""Every call, type and layout, against the same computation in one process."""

import contextlib
import functools
import gc
import json
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import meshcomms
import pytest
import torch
import torch.distributed as dist
from jobs import (
    CPU,
    TIMEOUT,
    all_gather_single,
    announce,
    assert_equal,
    await_event,
    backend_of,
    file_store,
    is_announced,
    job,
    join,
    meet,
    needs_torch,
    reduce_scatter_single,
    sample,
)
from support import eventually
from torch.distributed import ReduceOp

STALE = 1000  # the seed of what an output holds beforehand


def average(tensors):
    total = sum(tensors)
    if total.is_complex():
        return torch.view_as_complex(torch.view_as_real(total) / len(tensors))
    return total / len(tensors) if total.is_floating_point() else (total / len(tensors)).trunc()


def pairwise(function):
    return lambda tensors: functools.reduce(function, tensors)


REDUCTIONS = {
    "SUM": pairwise(torch.add),
    "PRODUCT": pairwise(torch.mul),
    "MIN": pairwise(torch.minimum),
    "MAX": pairwise(torch.maximum),
    "AVG": average,
    "BAND": pairwise(torch.bitwise_and),
    "BOR": pairwise(torch.bitwise_or),
    "BXOR": pairwise(torch.bitwise_xor),
}


def plain(seed):
    return sample(seed, 6, 5)


def total(size, make=plain):
    return sum(make(rank) for rank in range(size))


def stacked(tensors):
    return torch.cat([torch.atleast_1d(tensor) for tensor in tensors])


class Sweep:
    """Makes each call on tensors from `make(seed)`, and ends it with `finish(work)` if given."""

    def __init__(self, make=plain, finish=None, group=None):
        self.make, self.finish, self.group = make, finish, group
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.ranks, self.root = range(self.size), self.size // 2

    def call(self, function, *arguments, **options):
        work = function(*arguments, group=self.group, async_op=bool(self.finish), **options)
        if self.finish:
            self.finish(work)

    def block(self, source, target):
        return self.make(10 * source + target)

    def outgoing(self):
        return [self.block(self.rank, target) for target in self.ranks]

    def incoming(self):
        return [self.block(source, self.rank) for source in self.ranks]

    def stale(self):
        return [self.make(STALE + rank) for rank in self.ranks]

    def reductions(self, name="SUM"):
        op, own = getattr(ReduceOp, name), self.make(self.rank)

        def reduced(tensors):
            return REDUCTIONS[name](tensors).to(own.dtype)

        everyones = reduced([self.make(rank) for rank in self.ranks])
        self.call(dist.all_reduce, got := self.make(self.rank), op)
        assert_equal(got, everyones)
        self.call(dist.reduce, got := self.make(self.rank), op=op, group_dst=self.root)
        assert_equal(got, everyones if self.rank == self.root else own)
        self.call(dist.reduce_scatter, got := self.make(STALE), inputs := self.outgoing(), op)
        assert_equal((got, inputs), (reduced(self.incoming()), self.outgoing()))
        self.call(reduce_scatter_single, got := self.make(STALE), stacked(self.outgoing()), op)
        assert_equal(got, reduced(self.incoming()))

    def moves(self):
        everyones = [self.make(rank) for rank in self.ranks]
        own, is_root = everyones[self.rank], self.rank == self.root
        self.call(dist.broadcast, got := self.make(self.rank), group_src=self.root)
        assert_equal(got, everyones[self.root])
        self.call(dist.all_gather, got := self.stale(), own)
        assert_equal(got, everyones)
        self.call(all_gather_single, got := stacked(self.stale()), own)
        assert_equal(got, stacked(everyones))
        self.call(dist.all_to_all, got := self.stale(), self.outgoing())
        assert_equal(got, self.incoming())
        self.call(dist.all_to_all_single, got := stacked(self.stale()), stacked(self.outgoing()))
        assert_equal(got, stacked(self.incoming()))
        self.call(dist.gather, own, got := self.stale() if is_root else None, group_dst=self.root)
        assert_equal(got, everyones if is_root else None)
        got = self.make(STALE)
        self.call(dist.scatter, got, everyones if is_root else None, group_src=self.root)
        assert_equal(got, own)

    def messages(self):
        left, right = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        for work in (
            dist.irecv(got := self.make(STALE), group=self.group, group_src=left),
            dist.isend(self.make(self.rank), group=self.group, group_dst=right),
        ):
            (self.finish or dist.Work.wait)(work)
        assert_equal(got, self.make(left))

    def everything(self):
        self.reductions()
        self.moves()
        self.messages()


def poll(work):
    eventually(work.is_completed)


def await_future(work):
    eventually(work.get_future().done)


# ---- Types and layouts


@job(4)
def test_every_type_is_moved_and_takes_every_operator_that_suits_it(rank, size):
    arithmetic, bitwise = ["SUM", "PRODUCT", "MIN", "MAX"], ["BAND", "BOR", "BXOR"]
    for types, operators in (
        ("bool", arithmetic + bitwise),
        ("int8 uint8 int16 int32 int64", [*arithmetic, *bitwise, "AVG"]),
        ("float16 bfloat16 float32 float64", [*arithmetic, "AVG"]),
        ("complex64 complex128", ["SUM", "AVG"]),
        ("uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz", []),
    ):
        for name in types.split():
            sweep = Sweep(lambda seed, name=name: sample(seed, 9, dtype=getattr(torch, name)))
            sweep.moves()
            sweep.messages()
            for operator in operators:
                sweep.reductions(operator)


LAYOUTS = {
    "zero_dim": sample,
    "empty": lambda seed: sample(seed, 0, 4),
    "long": lambda seed: sample(seed, 70_001),
    "offset": lambda seed: sample(seed, 20)[3:],
    "transposed": lambda seed: sample(seed, 5, 6).t(),
    "long_and_strided": lambda seed: sample(seed, 40_000)[::2],
    "channels_last": lambda seed: sample(seed, 2, 3, 2, 2).to(memory_format=torch.channels_last),
    "differs_by_rank": lambda seed: plain(seed).t().contiguous().t() if seed % 2 else plain(seed),
}


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@job(joins=False)
def test_every_layout_works_however_the_call_is_finished(rank, size, transport):
    os.environ["MESHCOMMS_TRANSPORT"] = transport
    join(rank, size)
    for make in LAYOUTS.values():
        for finish in (None, dist.Work.wait, poll, await_future):
            Sweep(make, finish).everything()


@job(1)
def test_a_group_of_one_takes_every_call(rank, size):
    Sweep().everything()


@job(2)
def test_broadcast_into_a_column_leaves_the_other_cells_alone(rank, size):
    table = torch.arange(12).view(3, 4) if rank == 0 else torch.full((3, 4), -1)
    dist.broadcast(table[:, 1], 0)
    if rank == 1:
        assert table.tolist() == [[-1, 1, -1, -1], [-1, 5, -1, -1], [-1, 9, -1, -1]]


@job()
def test_averages_of_integers_go_toward_zero_and_sums_of_bools_are_0_or_1(rank, size):
    dist.all_reduce(got := torch.tensor([2**rank, -(2**rank)], dtype=torch.int32), ReduceOp.AVG)
    assert got.tolist() == [2, -2]
    dist.all_reduce(got := torch.tensor([True, rank == 1, False]))
    assert got.view(torch.uint8).tolist() == [1, 1, 0]


@job()
def test_narrow_floats_are_summed_in_float32(rank, size):
    # Added one at a time in bfloat16, each 1 would be lost.
    dist.all_reduce(got := torch.tensor(1 if rank else 256, dtype=torch.bfloat16))
    assert got.item() == 258


@job()
def test_premul_sum_takes_a_number_or_a_tensor(rank, size):
    for factor in (0.25, torch.tensor([0.25])):
        dist.all_reduce(got := plain(rank), dist._make_nccl_premul_sum(factor))
        assert_equal(got, total(size) / 4)


@job()
def test_lists_and_splits_may_be_uneven_or_empty(rank, size):
    pieces = [torch.tensor(piece, dtype=torch.int64) for piece in ([10, 11], [], [30, 31, 32])]
    dist.all_gather(got := [-piece for piece in pieces], pieces[rank])
    assert_equal(got, pieces)
    dist.reduce_scatter(got := -pieces[rank], [piece + rank for piece in pieces])
    assert_equal(got, 3 * pieces[rank] + 3)

    for scale in (1, 5000):
        rows = torch.tensor([[0, 2, 0], [1, 0, 3], [0, 0, 0]]) * scale
        inputs = [sample(10 * rank + peer, rows[rank, peer], 2) for peer in range(size)]
        want = [sample(10 * peer + rank, rows[peer, rank], 2) for peer in range(size)]
        dist.all_to_all(got := [piece + 7 for piece in want], inputs)
        assert_equal(got, want)
        splits = rows[:, rank].tolist(), rows[rank].tolist()
        dist.all_to_all_single(got := torch.cat(want) + 7, torch.cat(inputs), *splits)
        assert_equal(got, torch.cat(want))


@pytest.mark.parametrize("count", [4, 30_000])
@job()
def test_inputs_and_outputs_may_overlap_in_any_way(rank, size, count):
    pieces = [sample(peer, count) for peer in range(size)]
    for place in (rank, (rank + 1) % size):
        whole = torch.zeros(size, count)
        all_gather_single(whole, whole[place].copy_(pieces[rank]))
        assert_equal(whole, torch.stack(pieces))
        dist.all_gather(got := [pieces[rank].clone() for _ in pieces], got[place])
        assert_equal(got, pieces)
        whole = sample(rank, size, count)
        reduce_scatter_single(whole[place], whole)
        assert_equal(whole[place], total(size, lambda seed: sample(seed, size, count))[rank])
    dist.all_gather([got := torch.zeros(count)] * size, pieces[rank])
    assert_equal(got, pieces[-1])


@job(2)
def test_parameters_and_inference_tensors_are_updated_behind_autograd(rank, size):
    parameter = torch.nn.Parameter(plain(rank).t())
    await_future(dist.broadcast(parameter, 1, async_op=True))
    assert_equal(parameter.detach(), plain(1).t())
    assert parameter.is_leaf
    with torch.inference_mode():
        Sweep(LAYOUTS["transposed"], await_future).everything()


@job()
def test_sparse_tensors_are_summed(rank, size):
    def make(seed):  # with repeated indices, and empty on rank 0
        indices = torch.tensor([[0, 2, 0] * seed, [seed, 1, seed] * seed], dtype=torch.int64)
        return torch.sparse_coo_tensor(indices, sample(seed, 3 * seed, 2), (4, 3, 2))

    work = dist.all_reduce(got := make(rank), async_op=True)
    dist.all_reduce(later := plain(rank))
    assert work.get_future().wait()[0].is_sparse
    assert_equal(got.to_dense(), total(size, lambda seed: make(seed).to_dense()))
    assert_equal(later, total(size))

    with pytest.raises(meshcomms.MismatchError, match="shape at rank 0") as caught:
        dist.all_reduce(torch.ones(5 if rank else 6).to_sparse())
    assert caught.value.culprits == [0]


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this torch has no gather_single")
@job()
def test_gather_single_fills_one_tensor(rank, size):
    dist.gather_single(plain(rank), got := torch.zeros(size, 6, 5) if rank == 2 else None, dst=2)
    assert_equal(got, torch.stack([plain(peer) for peer in range(size)]) if rank == 2 else None)


@job()
def test_objects_and_functional_collectives_work(rank, size):
    dist.all_gather_object(got := [None] * size, "x" * rank)
    assert got == ["", "x", "xx"]
    dist.scatter_object_list(got := [None], [0, [1], {2: 2}] if rank == 1 else None, src=1)
    assert got == [[0, [1], {2: 2}][rank]]

    operators, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    for got, want in (
        (operators.all_reduce(plain(rank), "sum", name), total(size)),
        (operators.all_gather_into_tensor(plain(rank), size, name), stacked(map(plain, range(3)))),
        (operators.reduce_scatter_tensor(plain(rank), "sum", size, name), total(3).chunk(3)[rank]),
    ):
        assert_equal(operators.wait_tensor(got), want)


# ---- Coalescing


@pytest.mark.parametrize("options", [{}, {"async_ops": True}, {"async_ops": True, "device": CPU}])
@job()
def test_coalesced_calls_all_complete(rank, size, options):
    counts = (3, 9000)

    def coalesce(function, *arguments):
        with dist._coalescing_manager(**options) as manager:
            for each in zip(*arguments, strict=True):
                function(*each)
        manager.wait()

    def make(seed):
        return [sample(seed, count) for count in counts]

    everyones = list(zip(*map(make, range(size)), strict=True))
    coalesce(dist.all_reduce, got := make(rank))
    assert_equal(got, [sum(tensors) for tensors in everyones])
    coalesce(all_gather_single, got := [torch.zeros(size * count) for count in counts], make(rank))
    assert_equal(got, [torch.cat(tensors) for tensors in everyones])
    coalesce(reduce_scatter_single, got := [torch.zeros(n // size) for n in counts], make(rank))
    assert_equal(got, [sum(tensors).chunk(size)[rank] for tensors in everyones])
    dist.all_gather_coalesced(got := [make(STALE) for _ in range(size)], make(rank))
    assert_equal(got, [make(peer) for peer in range(size)])


@job(2)
def test_a_coalesced_work_stands_for_the_messages_inside(rank, size):
    if rank == 1:
        await_event("posted")
    with dist._coalescing_manager(device=CPU, async_ops=True) as manager:
        dist.irecv(got := plain(STALE), 1 - rank)
        dist.isend(plain(rank), 1 - rank)
    (work,) = manager.works
    assert rank == 1 or not work.is_completed()
    future = work.get_future()
    announce("posted")
    assert_equal(future.wait(), [plain(1 - rank), plain(rank)])
    assert_equal(got, plain(1 - rank))


# ---- Messages


@job(2)
def test_tags_are_matched_out_of_order_and_one_tag_keeps_its_order(rank, size):
    if rank == 0:
        works = [dist.isend(torch.tensor([n]), 1, tag=tag) for n, tag in ((7, 5), (8, 5), (9, 6))]
        assert all(work.wait() for work in works)
    else:
        for want, tag in ((9, 6), (7, 5), (8, 5)):
            assert dist.recv(got := torch.tensor([0]), 0, tag=tag) == 0
            assert got.item() == want


@job()
def test_a_receive_from_anyone_tells_the_source(rank, size):
    group = dist.new_group([1, 2])
    if rank == 2:
        dist.send(plain(2), 1, group)
    elif rank == 1:
        assert dist.recv(got := plain(STALE), group=group) == 2
        assert_equal(got, plain(2))
    if rank:
        dist.send(plain(rank), 0)
    else:
        received = {dist.recv(got := plain(STALE)): got for _ in (1, 2)}
        assert_equal([received[1], received[2]], [plain(1), plain(2)])


@job()
def test_a_batch_gives_a_work_for_each_message_even_to_oneself(rank, size):
    got = [torch.zeros(100_000) for _ in range(size)]
    sends = [dist.P2POp(dist.isend, sample(10 * rank + p, 100_000), p) for p in range(size)]
    receives = [dist.P2POp(dist.irecv, got[peer], peer) for peer in range(size)]
    works = dist.batch_isend_irecv(sends + receives)
    Sweep().reductions()
    assert [work.wait() for work in works] == [True] * 2 * size
    assert_equal(got, [sample(10 * peer + rank, 100_000) for peer in range(size)])


# ---- Asynchrony


@job(2)
def test_a_future_completes_and_runs_its_callbacks_with_no_wait(rank, size):
    if rank == 1:
        await_event("issued")
    work = dist.all_reduce(plain(rank), async_op=True)
    seen = []
    work.get_future().then(lambda future: seen.append(future.value()))
    outcome = work.get_future_result()
    assert rank == 1 or not (seen or work.is_completed() or outcome.done())
    announce("issued")
    eventually(lambda: seen)
    assert_equal(seen, [[total(size)]])
    assert outcome.wait() == 0
    assert_equal(work.result(), [total(size)])


@job(2)
def test_callbacks_may_wait_for_further_futures(rank, size):
    def descend(depth):
        if rank == 1:
            await_event(depth)
        future = dist.all_reduce(plain(rank), async_op=True).get_future()
        chained = future.then(lambda done: done.value()[0] + (descend(depth - 1) if depth else 0))
        announce(depth)
        return chained.wait()

    assert_equal(descend(4), 5 * total(size))


@job()
def test_many_calls_may_be_in_flight_and_awaited_in_any_order(rank, size):
    tensors = [sample(rank + n, 1 + n * n) for n in range(150)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    futures = [work.get_future() for work in works[::3]]
    for work in reversed(works):
        work.wait()
    assert all(future.done() for future in futures)
    for n, got in enumerate(tensors):
        assert_equal(got, sum(sample(peer + n, 1 + n * n) for peer in range(size)))


@job(2)
def test_a_dropped_tensor_lives_until_its_call_ends_and_no_longer(rank, size):
    if rank == 1:
        await_event("dropped")
    array = sample(rank, 50_000).numpy().copy()
    watched = weakref.ref(array)
    all_gather_single(got := torch.zeros(100_000), torch.from_numpy(array), async_op=True)
    del array
    gc.collect(0)
    assert rank == 1 or watched() is not None
    announce("dropped")
    dist.barrier()
    assert_equal(got, torch.cat([sample(0, 50_000), sample(1, 50_000)]))
    eventually(lambda: watched() is None)


@job()
def test_a_barrier_awaits_every_rank_and_every_earlier_collective(rank, size):
    for name, barrier in enumerate((dist.barrier, dist.group.WORLD.monitored_barrier)):
        tensors = [sample(rank, 200_000)[::2] for _ in range(5)]
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        announce(f"{name}-{rank}")
        barrier()
        assert_equal(tensors[-1].clone(), total(size, lambda seed: sample(seed, 200_000)[::2]))
        assert all(is_announced(f"{name}-{peer}") for peer in range(size))
        assert all(work.is_completed() for work in works)


def thread_names():
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as file:
            yield file.read().strip()


@job(2)
def test_blocking_calls_start_no_worker_and_release_the_gil(rank, size):
    if rank == 0:
        threading.Timer(0.05, announce, ["another thread ran"]).start()
    else:
        await_event("another thread ran")
    Sweep().everything()
    eventually(lambda: "mc-progress" in thread_names())
    assert "mc-futures" not in thread_names()


# ---- Groups


@job(4)
def test_subgroups_work_side_by_side_from_threads(rank, size):
    groups = [dist.new_group(ranks) for ranks in ([0, 3], [1, 2, 3], [0, 1, 2, 3], [2])]
    sweeps = [Sweep(group=group) for group in groups if dist.get_rank(group) >= 0]
    with ThreadPoolExecutor(len(sweeps)) as threads:
        list(threads.map(Sweep.everything, sweeps))
    for group in groups:
        dist.destroy_process_group(group)
    Sweep().everything()


@job(4)
def test_split_makes_an_independent_group_and_leaves_the_parent_as_it_was(rank, size):
    members = [rank % 2, rank % 2 + 2]
    world = dist.group.WORLD
    child = world.split_group(members, timedelta(seconds=77), group_name=f"half{rank % 2}")
    child.allreduce([got := plain(rank)]).wait()
    assert_equal(got, sum(map(plain, members)))
    assert world.split_group([(rank + 1) % size]) is None
    meet("summed", rank, range(size))
    child.abort()
    Sweep().reductions()
    if hasattr(backend_of(), "options"):
        assert backend_of().options._timeout == TIMEOUT
        assert backend_of(child).options.global_ranks_in_group == members


@needs_torch("2.16", "dist.split_group needs an accelerator")
@job()
def test_split_group_may_leave_a_rank_out(rank, size):
    group = dist.split_group(split_ranks=[[0, 2]])
    if rank == 1:
        assert group == dist.GroupMember.NON_GROUP_MEMBER
    else:
        Sweep(group=group).everything()


@job(2, joins=False)
def test_two_jobs_can_be_merged(rank, size):
    dist.init_process_group("meshcomms", store=dist.HashStore(), rank=0, world_size=1)
    merged = dist.group.WORLD.merge_remote_group(file_store(), size, TIMEOUT, "both")
    merged.allreduce([got := plain(rank)]).wait()
    assert_equal(got, total(size))


@job()
def test_stale_keys_do_no_harm_to_a_later_default_group(rank, size):
    for turn in range(size):
        dist.all_reduce(got := plain(rank), async_op=True)
        dist.destroy_process_group()
        assert_equal(got, total(size))
        if rank == turn:  # the others then find only this rank's old keys
            time.sleep(0.05)
        join(rank, size, "cpu:meshcomms" if turn else "meshcomms")
    Sweep().reductions()


@needs_torch("2.14", "torch keeps sequence numbers to its own backends")
@job(2)
def test_sequence_numbers_count_collectives_alone(rank, size):
    before = dist.group.WORLD._get_sequence_number_for_group()
    dist.barrier()
    (dist.recv if rank else dist.send)(plain(0), 1 - rank)
    dist.all_reduce(plain(rank), async_op=True)
    assert dist.group.WORLD._get_sequence_number_for_group() == before + 2
    assert dist.get_backend() == backend_of().name() == "meshcomms"


@job(2)
def test_the_profiler_sees_each_call_and_its_shape(rank, size):
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(plain(rank))
        dist.broadcast(sample(rank, 7), 0, async_op=True).get_future().wait()
        dist.group.WORLD.allreduce_coalesced([sample(rank, 2), sample(rank, 3)]).wait()
        dist.all_reduce(sample(rank, 4).to_sparse())
        dist.recv(sample(rank, 5)) if rank else dist.send(sample(rank, 5), 1)
    ours = [event for event in profile.function_events if event.name.startswith("meshcomms:")]
    assert [(event.name, event.input_shapes) for event in ours] == [
        ("meshcomms:all_reduce", [[6, 5]]),
        ("meshcomms:broadcast", [[7]]),
        ("meshcomms:all_reduce", [[2], [3]]),
        ("meshcomms:sparse_all_reduce", [[4]]),
        ("meshcomms:recvAnySource" if rank else "meshcomms:send", [[5]]),
    ]


@job(2)
def test_a_blocking_call_needs_no_request(rank, size):
    def has_background_thread():  # which the library starts for its first request
        return any(
            path.read_text() == "mc-progress\n" for path in Path("/proc/self/task").glob("*/comm")
        )

    dist.all_reduce(plain(rank))
    dist.broadcast(sample(rank, 1 << 18), 0)
    dist.barrier()
    assert not has_background_thread()
    dist.all_reduce(plain(rank), async_op=True).wait()
    eventually(has_background_thread)


@job(2, joins=False)
def test_a_backend_or_a_group_can_be_made_with_no_default_group(rank, size):
    backend = meshcomms.torch.Backend(file_store("one"), rank, size, TIMEOUT, name="own")
    backend.allreduce([got := sample(rank, 4)]).wait()
    assert_equal(got, sample(0, 4) + sample(1, 4))
    with pytest.raises(meshcomms.InvalidArgumentError, match='on "own"'):
        backend.allreduce([got, got])
    with pytest.raises(meshcomms.InvalidArgumentError, match="rank 2 is not one of 2"):
        meshcomms.torch.Backend(file_store("one"), 2, 2)
    group = meshcomms.torch.new_process_group(file_store("other"), rank, size, TIMEOUT)
    dist.all_reduce(got, group=group)
    assert_equal(got, 2 * (sample(0, 4) + sample(1, 4)))
    assert not dist.is_initialized()


@needs_torch("2.16", "its flight recorder does not watch other backends")
@job(1, joins=False)
def test_torchs_flight_recorder_tells_finished_calls_from_pending_ones(rank, size):
    os.environ["TORCH_FR_BUFFER_SIZE"] = "10"
    join(rank, size)
    dist.all_reduce(plain(0))
    dist.irecv(plain(0), 0)
    trace = json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend="meshcomms"))
    assert [entry["state"] for entry in trace["entries"]] == ["completed", "scheduled"]


@job(2, joins=False)
def test_it_works_inside_the_wrapper_of_torchs_debug_mode(rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    join(rank, size)
    Sweep().everything()
