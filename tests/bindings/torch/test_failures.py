"""Bad arguments, ranks that fail or disagree, Ctrl-C, fork and exit."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import meshcomms
import pytest
import torch
import torch._dynamo  # here, or each rank that uses DDP would import it
import torch.distributed as dist
from faults import (
    SOON,
    assert_group_works,
    assert_interrupted,
    die,
    fails,
    press_ctrl_c_once_blocked,
)
from jobs import (
    CPU,
    all_gather_single,
    announce,
    assert_equal,
    await_event,
    backend_of,
    job,
    join,
    meet,
    needs_torch,
    sample,
)


def start_sum():
    return dist.all_reduce(torch.ones(4), async_op=True)


def functional_sum():
    operators = torch.ops._c10d_functional
    operators.wait_tensor(operators.all_reduce(torch.ones(4), "sum", dist.group.WORLD.group_name))


def start_backward_pass():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    return lambda: model(torch.ones(2)).sum().backward()


# Each is set up on every rank, and gives a call that blocks until the others make it too.
WAYS_TO_BLOCK = {
    "call": lambda: lambda: dist.all_reduce(torch.ones(4)),
    "work": lambda: lambda: start_sum().wait(),
    "future": lambda: lambda: start_sum().get_future().wait(),
    "operator": lambda: functional_sum,
    "message": lambda: lambda: dist.recv(torch.ones(4), dist.get_world_size() - 1),
    "backward": start_backward_pass,
}

# ---- Bad arguments


@job(2)
def test_a_bad_argument_is_named_and_leaves_the_group_intact(rank, size):
    world, four, freed = dist.group.WORLD, torch.ones(4), torch.ones(4)
    freed.untyped_storage().resize_(0)
    maximum = dist.AllreduceOptions()
    maximum.reduceOp = dist.ReduceOp.MAX
    invalid = {
        "root 2 is not a rank": lambda: dist.broadcast(four, group_src=2),
        "root 4294967296 is not a rank": lambda: dist.reduce(four, group_dst=2**32),
        "source -1 is not a rank": lambda: world.recv([four], -1, 0),
        "peer 5 is not a rank": lambda: world.send([four], 5, 0),
        "recv .*tag -1 is negative": lambda: dist.irecv(four, 0, tag=-1),
        "send .*tag -1 is negative": lambda: dist.isend(four, 0, tag=-1),
        "list has 3 tensors": lambda: dist.all_gather([four] * 3, four),
        "list has 1 tensors": lambda: dist.all_to_all([four] * 2, [four]),
        "has 3 elements, but must have 4": lambda: dist.all_gather([torch.ones(3)] * 2, four),
        "has 7 elements, but must have 4 for each": lambda: all_gather_single(torch.ones(7), four),
        "one type": lambda: all_gather_single(torch.ones(8).int(), four),
        "3 rows do not divide": lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3)),
        r"splits \[1, 1\] must": lambda: dist.all_to_all_single(four, four, [1, 1], [2, 2]),
        r"splits \[-1, 5\] must": lambda: dist.all_to_all_single(four, four, [2, 2], [-1, 5]),
        "float32": lambda: dist.all_reduce(four, dist.ReduceOp.BXOR),
        "complex tensors": lambda: world.allreduce([four.cfloat()], maximum),
        "one tensor": lambda: world.allreduce([four, four]),
        "share memory": lambda: dist.all_reduce(torch.ones(1).expand(4)),
        "storage has been freed": lambda: dist.all_reduce(freed),
    }
    unsupported = {
        "moved, but not reduced": lambda: dist.all_reduce(four.to(torch.float8_e4m3fnuz)),
        "only be summed": lambda: dist.all_reduce(four.to_sparse(), dist.ReduceOp.MAX),
        "sparse": lambda: backend_of().broadcast([four.to_sparse()]),
        "not on the CPU": lambda: backend_of().allreduce([four.to("meta")]),
    }
    for kind, calls in (
        (meshcomms.InvalidArgumentError, invalid),
        (meshcomms.NotSupportedError, unsupported),
    ):
        for words, call in calls.items():
            with fails(kind, [], words):
                call()
    assert_group_works()

    dist.destroy_process_group()
    with fails(meshcomms.InvalidArgumentError, [], "destroyed"):
        world.allreduce([four])


@job(2)
def test_a_message_of_the_wrong_length_or_type_is_an_error(rank, size):
    if rank == 1:
        dist.send(sample(1, 4), 0)
        dist.send(sample(2, 4), 0)
        return
    with fails(meshcomms.TruncatedError, [1]):
        dist.recv(torch.ones(3), 1)
    for wrong in (torch.ones(5), torch.ones(4).int()):
        with fails(meshcomms.MismatchError, [1]):
            dist.recv(wrong, 1)
    dist.recv(got := torch.ones(4), 1)
    assert_equal(got, sample(1, 4))
    with fails(meshcomms.MismatchError, [1], "sent 4 elements, rank 0 expects 5"):
        dist.recv(torch.ones(5))


# ---- Ranks that fail or disagree


@pytest.mark.parametrize("way", WAYS_TO_BLOCK)
@job(killed=[2])
def test_a_dead_rank_is_named_by_a_typed_error_however_one_waits(rank, size, way):
    block = WAYS_TO_BLOCK[way]()
    meet("ready", rank, range(size))
    if rank == 2:
        die()
    with fails(meshcomms.PeerFailedError, [2], "rank 2") as caught:
        block()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.culprits, copy.global_culprits) == (caught.type, [2], [2])


@job()
def test_a_mismatch_names_the_minority_and_sticks(rank, size):
    # The majority comes first: of two ranks that differ, either could be the odd one.
    work = dist.all_reduce(torch.ones(1024), async_op=True) if rank < 2 else None
    meet("issued", rank, range(size))
    with fails(meshcomms.MismatchError, [2], "1022.*1024"):
        work.wait() if rank < 2 else dist.all_reduce(torch.ones(1022))
    with fails(meshcomms.MismatchError, [2]):
        dist.barrier()
    if hasattr(backend_of(), "get_error"):  # not in torch 2.11
        assert backend_of().get_error() == torch._C._distributed_c10d.ErrorType.COMM_ERROR


@job()
def test_an_error_in_a_subgroup_gives_the_global_rank_too(rank, size):
    group = dist.new_group([1, 2], group_desc=f"pipeline of {rank}")
    meet("made", rank, range(size))
    if rank == 2:
        dist.destroy_process_group(group)
    elif rank == 1:
        with fails(
            meshcomms.PeerFailedError, [1], "pipeline of 1.*rank 1 is global rank 2"
        ) as caught:
            dist.barrier(group)
        assert caught.value.global_culprits == [2]


@job(joins=False)
def test_the_trace_gives_a_groups_description_and_global_ranks(rank, size, tmp_path):
    os.environ["MESHCOMMS_TRACE_DIR"] = str(tmp_path)
    join(rank, size)
    group = dist.new_group([1, 2], group_desc="pipeline")
    meet("made", rank, range(size))
    if rank == 1:
        with fails(meshcomms.TimeoutError, [1], 'on "pipeline"'):
            group.monitored_barrier(SOON)
        verdict = subprocess.check_output(["meshcomms-trace", tmp_path], text=True)
        assert verdict.startswith('Rank 1 of "pipeline" (global rank 2'), verdict
        assert "; global ranks 1-2\n" in verdict


@pytest.mark.parametrize("way", ["group", "call", "monitored"])
@job()
def test_a_timeout_names_every_absent_rank(rank, size, way):
    if rank:
        return
    options = dist.BarrierOptions()
    options.timeout = SOON
    with fails(meshcomms.TimeoutError, [1, 2], "after 0.05 s"):
        if way == "group":
            dist.group.WORLD.set_timeout(SOON)
            dist.barrier()
        elif way == "call":
            dist.group.WORLD.barrier(options).wait()
        else:
            dist.group.WORLD.monitored_barrier(SOON, wait_all_ranks=True)


@job(2)
def test_a_monitored_barrier_with_no_time_to_wait_fails_at_once(rank, size):
    if rank == 0:
        with fails(meshcomms.TimeoutError, [1], "after 0.001 s"):
            dist.group.WORLD.monitored_barrier(timedelta(0))


@job(2, joins=False)
def test_creation_names_who_never_came_and_meshcomms_timeout_is_its_default(rank, size):
    os.environ["MESHCOMMS_TIMEOUT"] = "0.04"
    if rank == 0:
        for timeout, words in ((SOON, "0.05 s"), (None, "0.04 s")):
            with fails(meshcomms.TimeoutError, [1], words):
                join(rank, size, timeout=timeout)


@job(2)
def test_a_wait_that_times_out_leaves_the_call_pending(rank, size):
    if rank == 1:
        await_event("timed out")
    work = dist.all_reduce(got := sample(rank, 4), async_op=True)
    if rank == 0:
        with fails(meshcomms.TimeoutError, [], "still pending"):
            work.wait(timedelta(milliseconds=20))
        announce("timed out")
    work.wait()
    assert_equal(got, sample(0, 4) + sample(1, 4))


@job(2)
def test_a_wait_does_not_count_the_time_for_which_its_process_was_suspended(rank, size):
    dist.broadcast(pid := torch.tensor([os.getpid()]), 0)
    if rank == 1:
        await_event("waiting")
        time.sleep(0.02)
        os.kill(pid.item(), signal.SIGSTOP)
        time.sleep(1.6)
        os.kill(pid.item(), signal.SIGCONT)
        time.sleep(0.2)
    work = dist.all_reduce(got := sample(rank, 4), async_op=True)
    announce("waiting")
    work.wait(timedelta(seconds=1.5))
    assert_equal(got, sample(0, 4) + sample(1, 4))


@job(2)
def test_abort_from_another_thread_ends_a_blocked_call_and_a_new_group_works(rank, size):
    group = dist.new_group()
    meet("made", rank, range(size))
    if rank == 0:
        threading.Timer(0.05, group.abort).start()
    else:
        await_event("aborted")
    with fails(meshcomms.AbortedError, [0]):
        dist.barrier(group)
    announce("aborted")
    assert_group_works(dist.new_group())


@job(2)
def test_destroying_a_group_ends_a_receive_that_nobody_will_answer(rank, size):
    if rank == 0:
        future = dist.irecv(torch.ones(4), 1).get_future()
        dist.destroy_process_group()
        with fails(meshcomms.AbortedError, [0]):
            future.wait()


# ---- Shrinking


@job(4, killed=[0])
def test_survivors_shrink_the_default_group_and_go_on(rank, size):
    if rank == 0:
        die()
    with fails(meshcomms.PeerFailedError, [0]) as caught:
        dist.barrier()
    dist.distributed_c10d.shrink_group(caught.value.culprits)
    assert (dist.get_rank(), dist.get_world_size()) == (rank - 1, 3)
    assert_group_works()


@job(4, killed=[1, 3])
def test_a_shrink_that_overlooks_a_dead_rank_says_so_and_can_be_repeated(rank, size):
    if rank % 2:
        die()
    with fails(meshcomms.PeerFailedError, [1, 3]) as caught:
        dist.distributed_c10d.shrink_group([3])
    dist.distributed_c10d.shrink_group(caught.value.culprits)
    assert dist.get_rank() == rank // 2
    assert_group_works()


@job(2, killed=[0], joins=False)
def test_across_hosts_a_minority_goes_on_only_with_a_quorum(rank, size):
    os.environ["MESHCOMMS_TRANSPORT"] = "tcp"
    join(rank, size)
    other = dist.new_group()
    meet("made", rank, range(size))
    if rank == 0:
        die()
    with fails(meshcomms.TimeoutError, [0], "quorum"):
        dist.distributed_c10d.shrink_group([0], other)
    dist.distributed_c10d.shrink_group([0], pg_options=meshcomms.torch.shrink_options(quorum=1))
    assert dist.get_world_size() == 1
    assert_group_works()


@job(4, killed=[2])
def test_a_shrunk_subgroup_keeps_its_global_ranks(rank, size):
    group = dist.new_group([1, 2, 3])
    meet("made", rank, range(size))
    if rank == 2:
        die()
    if rank:
        group = dist.distributed_c10d.shrink_group([1], group)
        assert dist.get_process_group_ranks(group) == [1, 3]
        dist.broadcast(got := sample(rank, 4), 3, group)
        assert_equal(got, sample(3, 4))


# ---- Ctrl-C


@pytest.mark.parametrize("way", WAYS_TO_BLOCK)
@job(2)
def test_ctrl_c_ends_a_blocked_call_and_tells_the_peers(rank, size, way):
    block = WAYS_TO_BLOCK[way]()
    meet("ready", rank, range(size))
    if rank == 0:
        assert_interrupted(block)
        announce("interrupted")
    await_event("interrupted")
    with fails(meshcomms.AbortedError, [0], "interrupted"):
        dist.barrier()


@job(joins=False)
def test_ctrl_c_ends_creation_and_shrinking(rank, size):
    if rank == 0:
        assert_interrupted(lambda: join(rank, size))
        dist.distributed_c10d._world.group_count = 0
        announce("interrupted")
    await_event("interrupted")
    join(rank, size)
    dist.barrier()
    meet("joined", rank, range(size))
    if rank == 0:
        assert_interrupted(lambda: dist.distributed_c10d.shrink_group([2]))


@pytest.mark.parametrize("way", ["call", "future"])
@job(2)
def test_a_signal_whose_handler_returns_leaves_the_call_alone(rank, size, way):
    if rank == 0:
        seen = []
        signal.signal(signal.SIGINT, lambda *_: seen.append(True))
        press_ctrl_c_once_blocked(then=threading.Timer(0.5, announce, ["pressed"]).start)
    else:
        await_event("pressed")
    WAYS_TO_BLOCK[way]()()
    assert_group_works()
    assert rank == 1 or seen


@job(2)
def test_any_signals_handler_runs_during_a_blocking_call_and_may_make_calls(rank, size):
    def handle(*_):
        dist.send(sample(5, 3), 1)
        if (child := os.fork()) == 0:
            raise LookupError
        statuses.append(os.waitpid(child, 0)[1])
        announce("handled")

    statuses = []
    if rank == 0:
        signal.signal(signal.SIGINT, handle)
        press_ctrl_c_once_blocked()
    else:
        dist.recv(got := torch.zeros(3), 0)
        assert_equal(got, sample(5, 3))
        await_event("handled")
    try:
        assert_group_works()
    except LookupError:
        os._exit(0)
    assert statuses == ([] if rank else [0])


@job(2)
def test_destroying_a_group_ends_another_threads_blocking_call(rank, size):
    if rank:
        return
    group, errors = dist.group.WORLD, []

    def block():
        try:
            dist.all_reduce(torch.ones(4), group=group)
        except meshcomms.Error as error:
            errors.append(error)

    (thread := threading.Thread(target=block)).start()
    time.sleep(0.1)  # if that is too short, the call is refused for the same reason
    group.shutdown()
    thread.join()
    assert "has been destroyed" in str(errors[0])


# ---- Abort hooks


@needs_torch("2.14", "torch has no abort hooks")
@pytest.mark.parametrize("way", ["call", "work", "future", "abort"])
@job(2)
def test_abort_hooks_run_once_before_the_error_is_raised(rank, size, way):
    group, seen = dist.group.WORLD, []
    group.register_abort_hook(3, lambda: seen.append(backend_of().get_error().name))
    group.register_abort_hook(1, lambda: 1 / 0)
    group.register_abort_hook(2, lambda: seen.append("removed"))
    group.unregister_abort_hook(2)
    with fails(meshcomms.InvalidArgumentError, []):
        group.broadcast(torch.ones(1), 7)
    assert not seen
    meet("ready", rank, range(size))
    wrong = torch.ones(2 + rank)
    with pytest.raises(dist.DistBackendError):
        if way == "abort":
            group.abort()
            assert seen
        work = dist.all_reduce(wrong, async_op=way != "call")
        (work.get_future() if way == "future" else work).wait()
    assert seen == ["COMM_ERROR"]
    with pytest.raises(dist.DistBackendError):
        dist.barrier()
    assert len(seen) == 1


@needs_torch("2.16", "its flight recorder does not watch other backends")
@pytest.mark.skipif(torch.accelerator.device_count(), reason="the setting is left to NCCL here")
@pytest.mark.parametrize("is_asked", [False, True])
@job(1, joins=False)
def test_torchs_flight_recorder_dumps_on_a_failure_only_if_asked(rank, size, is_asked, tmp_path):
    os.environ["XDG_CACHE_HOME"] = os.environ["HOME"] = str(tmp_path)
    os.environ.pop("TORCH_FR_DUMP_ON_TIMEOUT", None)
    if is_asked:
        os.environ["TORCH_FR_BUFFER_SIZE"] = "10"
    join(rank, size)
    dist.barrier()
    dist.group.WORLD.abort()
    assert any(path.is_file() for path in tmp_path.rglob("*")) == is_asked


# ---- Fork and exit


@job(2)
def test_a_forked_child_cannot_use_or_harm_its_parents_group_but_can_make_its_own(rank, size):
    def allocate():
        return backend_of().allocate_tensor(100_000, dtype=torch.float32, device=CPU)

    if rank == 1:
        await_event("child ended")
    kept = allocate().fill_(5)
    work = dist.all_reduce(got := sample(rank, 4), async_op=True)
    future = work.get_future()
    if rank == 0:
        if (child := os.fork()) == 0:
            with fails(meshcomms.InvalidArgumentError, [], "fork"):
                dist.barrier()
            with fails(meshcomms.InvalidArgumentError, [], "fork"):
                work.wait()
            del work, future, kept
            dist.destroy_process_group()
            dist.init_process_group("meshcomms", store=dist.HashStore(), rank=0, world_size=1)
            allocate().fill_(6)
            pending = dist.irecv(got, 0).get_future()
            dist.isend(torch.ones(4), 0)
            assert_equal(pending.wait(), [torch.ones(4)])
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        announce("child ended")
    future.wait()
    assert_equal((got, kept.unique().tolist()), (sample(0, 4) + sample(1, 4), [5.0]))


def test_the_interpreter_exits_cleanly_whatever_is_pending():
    program = Path(__file__).with_name("exits.py")
    result = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (0, "6 clean exits\n"), result.stderr
