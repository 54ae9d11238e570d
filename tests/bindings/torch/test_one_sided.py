"""Torch's one-sided windows."""

import gc
from datetime import timedelta

import meshcomms
import pytest
import torch
import torch.distributed as dist
from faults import assert_group_works, assert_interrupted, die, fails
from jobs import CPU, announce, assert_equal, await_event, backend_of, job, needs_torch, sample

pytestmark = needs_torch("2.14", "torch has no windows")


def new_window(tensor=None):
    return dist.group.WORLD.new_window(tensor)


def shared(count):
    return backend_of().allocate_tensor(count, dtype=torch.float32, device=CPU).zero_()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
@pytest.mark.parametrize("async_op", [False, True])
@job()
def test_a_put_lands_at_its_offset_before_its_signal(rank, size, async_op, dtype):
    window = new_window(got := torch.zeros(size, 6, 5, dtype=dtype))
    works = []
    for peer in range(size):
        transposed = sample(10 * rank + peer, 5, 6, dtype=dtype).t()
        works += [window.put(transposed, peer, 30 * rank, async_op), window.signal(peer, async_op)]
    for peer in range(size):
        window.wait_signal(peer, async_op).wait()
        assert_equal(got[peer], sample(10 * peer + rank, 5, 6, dtype=dtype).t())
    assert all(work.wait() for work in works)
    window.tensor_deregister()
    window.tensor_register(torch.zeros(rank))
    window.tensor_deregister()
    assert_group_works()


@job(2)
def test_shared_memory_is_mapped_until_it_is_deregistered(rank, size):
    own = shared(8192).view(2, -1) if rank else torch.zeros(3)
    window = new_window(own)
    assert window.get_attr(1 - rank).access_type.name == ("SEPARATE" if rank else "UNIFIED")
    assert window.map_remote_tensor(rank).data_ptr() == own.data_ptr()
    if rank:
        with fails(meshcomms.NotSupportedError, []):
            window.map_remote_tensor(0)
    else:
        mapped = window.map_remote_tensor(1).copy_(sample(7, 8192))
    window.tensor_deregister()
    if rank == 0:
        mapped.fill_(9)
    dist.barrier()
    if rank:
        assert_equal(own.flatten(), sample(7, 8192))


@job(2)
def test_the_memory_of_a_dropped_window_stays_until_the_group_ends(rank, size):
    window = new_window(own := torch.zeros(1 << 18))
    storage = torch.multiprocessing.reductions.StorageWeakRef(own.untyped_storage())
    del own
    if rank:
        del window
        gc.collect()
    dist.barrier()
    if rank == 0:
        window.put(sample(0, 1 << 18), 1, 0, False)
    dist.barrier()
    assert not storage.expired()
    dist.destroy_process_group()
    assert storage.expired()
    if rank == 0:
        with fails(meshcomms.InvalidArgumentError, [], "destroyed"):
            window.signal(1, False)


@job(2)
def test_bad_arguments_are_refused_and_harm_nothing(rank, size):
    def refused(words):
        return fails(meshcomms.InvalidArgumentError, [], words)

    window, two = new_window(), torch.ones(2)
    with refused("put on .* call tensor_register"):
        window.put(two, 0, 0, False)
    with refused("call tensor_register"):
        window.tensor_deregister()
    with refused("contiguous"):
        window.tensor_register(torch.zeros(3, 2).t())
    window.tensor_register(own := torch.zeros(4))
    with refused("call tensor_deregister first"):
        window.tensor_register(own)
    for offset in (3, -1, 2**62):
        with refused("out of range|too large|overflow"):
            window.put(two, 1 - rank, offset, False)
    for peer in (-1, 2, 2**32):
        with refused("is not a rank"):
            window.signal(peer, False)
    with refused("Double, but the window is Float"):
        window.put(two.double(), 0, 0, False)
    options = torch._C._distributed_c10d.WaitSignalOptions()
    options.timeout = timedelta(milliseconds=20)
    with pytest.raises(meshcomms.TimeoutError):
        window.wait_signal(1 - rank, False, options)
    own.resize_(1 << 20)
    with refused("was given other memory"):
        window.signal(0, False)
    window.tensor_deregister()
    assert_group_works()


@job(2, killed=[1])
def test_a_wait_for_a_dead_ranks_signal_names_it(rank, size):
    window = new_window(torch.zeros(4))
    if rank:
        await_event("registered")
        die()
    announce("registered")
    with fails(meshcomms.PeerFailedError, [1]):
        window.wait_signal(1, False)


@job(2)
def test_ctrl_c_ends_a_registration(rank, size):
    if rank == 0:
        assert_interrupted(lambda: new_window(torch.zeros(4)))
