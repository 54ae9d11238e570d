"""Tensors that repeat, overlap, or move while a call uses them."""

import os
import random

import meshcomms
import pytest
import torch
import torch._dynamo  # here, or each rank that uses DDP would import it
import torch.distributed as dist
from jobs import (
    all_gather_single,
    announce,
    assert_equal,
    await_event,
    job,
    join,
    reduce_scatter_single,
    sample,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # of the coalesced calls

# ---- Overlap


def coalesced(group, call, *lists):
    with dist._coalescing_manager(group):
        for arguments in zip(*lists, strict=True):
            call(*arguments, group=group)


def calls_on(part, size):
    """`part(k)` is a view of k times the usual length, somewhere in one buffer."""

    def parts(count, k=1):
        return [part(k) for _ in range(count)]

    def at_root(group):
        tensors = parts(size)
        return tensors if group.rank() == 0 else None

    return {
        "all_reduce_coalesced": lambda g: dist.all_reduce_coalesced(parts(3), group=g),
        "the same twice": lambda g: dist.all_reduce_coalesced(parts(1) * 2, group=g),
        "all_gather_coalesced": lambda g: dist.all_gather_coalesced(
            [parts(2) for _ in range(size)], parts(2), group=g
        ),
        "managed all_reduce": lambda g: coalesced(g, dist.all_reduce, parts(3)),
        "managed all_gather": lambda g: coalesced(g, all_gather_single, parts(2, size), parts(2)),
        "managed reduce_scatter": lambda g: coalesced(
            g, reduce_scatter_single, parts(2), parts(2, size)
        ),
        "all_gather": lambda g: dist.all_gather(parts(size), part(1), group=g),
        "all_gather_single": lambda g: all_gather_single(part(size), part(1), group=g),
        "reduce_scatter_single": lambda g: reduce_scatter_single(part(1), part(size), group=g),
        "gather": lambda g: dist.gather(part(1), at_root(g), 0, group=g),
    }


@pytest.mark.parametrize("length", [4, 20_000])
@job(2)
def test_tensors_that_repeat_or_overlap_get_gloos_result(rank, size, length):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    groups = dist.new_group(backend="gloo"), dist.group.WORLD

    def result(name, seed, group):
        whole, places = sample(rank, 4 * length), random.Random(seed * size + rank)

        def part(k):
            start = places.randrange(2 * (4 - k) + 1) * length // 2
            return whole[start : start + k * length]

        calls_on(part, size)[name](group)
        return whole

    for name in calls_on(None, size):
        for seed in range(8):
            want, got = (result(name, seed, group) for group in groups)
            assert torch.equal(got, want), f"{name}, with seed {seed}"


@job(2)
def test_strided_views_of_one_tensor_are_each_reduced_once(rank, size):
    whole = sample(rank, 4, 4)
    future = dist.all_reduce_coalesced([whole.T, whole[:, 1], whole], async_op=True)
    future.wait()
    assert_equal(whole, sample(0, 4, 4) + sample(1, 4, 4))


@job(2)
def test_an_exchange_within_one_tensor_reads_before_it_writes(rank, size):
    """Here Gloo overwrites inputs that it has yet to read."""
    for length in (4, 20_000):
        whole, given = sample(rank, 3 * length), [sample(peer, 3, length) for peer in range(size)]
        dist.all_to_all_single(whole[length:], whole[: 2 * length])
        assert_equal(whole.view(3, -1).unbind(), [given[rank][0], given[0][rank], given[1][rank]])

        parts = sample(rank, 3, length).unbind()
        dist.reduce_scatter(parts[1 - rank], list(parts[:2]))
        assert_equal(parts[1 - rank], given[0][rank] + given[1][rank])


# ---- Memory that moves

COUNT = 1 << 18

MOVES = {
    "share_memory_": torch.Tensor.share_memory_,
    "resize_": lambda tensor: tensor.resize_(4 * COUNT),
    "storage": lambda tensor: tensor.untyped_storage().resize_(0),
    "set_": lambda tensor: tensor.set_(torch.zeros(COUNT)),
    "data": lambda tensor: setattr(tensor, "data", torch.zeros(COUNT)),
}


def fill_freed_memory():
    return [torch.full((count,), 7.0) for count in (COUNT, 2 * COUNT) * 3]


@job(2)
def test_an_output_that_moves_is_an_error_and_no_write_lands_elsewhere(rank, size):
    for name, move in MOVES.items():
        for step in (1, 2):
            if rank == 1:
                await_event(f"{name} {step}")
                dist.send(sample(1, COUNT), 0)
                continue
            out = torch.zeros(step * COUNT)[::step].detach()
            work = dist.irecv(out, 1)
            move(out)
            bystanders = fill_freed_memory()
            announce(f"{name} {step}")
            with pytest.raises(meshcomms.InvalidArgumentError, match="given other memory"):
                work.wait()
            assert all((each == 7).all() for each in bystanders)


@job(2)
def test_an_input_that_moves_still_arrives(rank, size):
    for name, move in MOVES.items():
        if rank == 1:
            await_event(name)
            dist.recv(got := torch.zeros(COUNT), 0)
            assert_equal(got, sample(0, COUNT))
            continue
        work = dist.isend(given := sample(0, COUNT), 1)
        move(given)
        _bystanders = fill_freed_memory()
        announce(name)
        work.wait()


@job(1)
def test_a_call_leaves_a_storage_as_it_found_it(rank, size):
    plain, shared = torch.ones(4), torch.ones(4).share_memory_()
    work = dist.all_reduce_coalesced([shared], async_op=True)
    assert shared.is_shared()
    work.wait()
    dist.all_reduce(plain)
    assert_equal(plain._lazy_clone(), torch.ones(4))  # which takes only torch's own deleter


# ---- Fork


@job(2)
def test_a_forked_child_cannot_change_its_parents_gradients(rank, size):
    layer = torch.nn.Linear(100, 100)
    model = torch.nn.parallel.DistributedDataParallel(layer, gradient_as_bucket_view=True)
    model(sample(rank, 100)).sum().backward()
    want = ((sample(0, 100) + sample(1, 100)) / 2).expand(100, 100)
    if (child := os.fork()) == 0:
        was_inherited = torch.equal(layer.weight.grad, want)
        model.zero_grad(set_to_none=False)
        os._exit(0 if was_inherited and not layer.weight.grad.any() else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert_equal(layer.weight.grad, want)


# ---- Across hosts


@job(2, joins=False)
def test_long_copies_across_hosts_lie_in_the_librarys_memory(rank, size):
    def shared_kib():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("RssShmem"))

    os.environ["MESHCOMMS_TRANSPORT"] = "tcp"
    join(rank, size)
    before = shared_kib()
    for columns in (1000, 1001):
        tensor = sample(rank, 1000, columns).t()
        dist.all_reduce(tensor)
        assert_equal(tensor, sum(sample(each, 1000, columns) for each in range(size)).t())
    assert 3900 < shared_kib() - before < 6000, "one buffer serves both calls"
