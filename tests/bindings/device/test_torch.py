"""CUDA tensors, in a communicator and in the backend. Ranks share a lone device."""

import contextlib
import copy
import ctypes
import functools
import importlib
import itertools
import os
import runpy
import signal
import threading
import types
from datetime import timedelta
from pathlib import Path

import jobs
import meshcomms
import pytest
import stand_in_torch
import torch
import torch.distributed as dist
from ctrl_c import interrupted
from devices import IS_REAL, LIBC, cuda, held_back, library, made_by, nccl, new_nccl_comm
from jobs import all_gather_single, announce, assert_equal, await_event, sample
from meshcomms import ncclx
from meshcomms.sharding import PmapSharding, ShardedArray
from support import eventually

SIZE = 2
pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="this torch is built without CUDA")
needs_gpus = pytest.mark.skipif(not IS_REAL, reason="needs torch's kernels: scripts/test --gpu")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    guard = None if IS_REAL else stand_in_torch.compile_guard(tmp_path_factory.mktemp("guard"))

    def be_rank(body, backend, options, rank, size):
        if guard:
            stand_in_torch.install(guard)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        if torch.cuda.device_count() < size:  # NCCL then must take the ranks for different hosts
            os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_IB_DISABLE="1")
        torch.accelerator.set_device_index(device_of(rank))
        store = jobs.file_store()
        dist.init_process_group(backend, None, jobs.TIMEOUT, size, rank, store, **options(rank))
        jobs.meet("joined", rank, range(size))
        body(rank)

    def run(body, backend="meshcomms", options=lambda rank: {}, killed=()):
        jobs.run(functools.partial(be_rank, body, backend, options), SIZE, killed, joins=False)

    return run


def device_of(rank):
    return rank % torch.cuda.device_count()


def bound(rank):
    return {"device_id": torch.device("cuda", device_of(rank))}


def on_device(seed, *shape):
    return sample(seed, *shape).cuda()


def gathered(*shape):
    return torch.cat([sample(rank, *shape) for rank in range(SIZE)])


def holding_back(stream=None):
    return held_back((stream or torch.accelerator.current_stream()).native_handle)


def connect(rank):
    """NCCL's first collective, and its first message, block until the peer makes its own."""
    dist.all_reduce(tensor := on_device(rank, 4))
    dist.recv(tensor, 0) if rank else dist.send(tensor, 1)
    tensor.cpu()


def new_comm(rank):
    store = jobs.file_store("own")
    return meshcomms.new_comm(device=device_of(rank), store=store, rank=rank, size=SIZE)


@pytest.fixture(params=["backend", "communicator"])
def gatherer(request):
    """On a rank, it gives a function like all_gather_single that is ready for use."""

    def make(rank):
        gather = (
            all_gather_single if request.param == "backend" else new_comm(rank).all_gather_single
        )
        gather(on_device(0, 4 * SIZE), on_device(0, 4), async_op=True).wait()
        torch.accelerator.current_stream().synchronize()
        return gather

    return make


@pytest.mark.parametrize("async_op", [False, True])
def test_a_call_takes_its_place_on_the_current_stream_and_the_host_goes_on(run, gatherer, async_op):
    def body(rank):
        gather = gatherer(rank)
        with torch.Stream("cuda"):
            late, own = on_device(rank, 4), on_device(9, 4)
            output, after = on_device(9, 4 * SIZE), on_device(9, 4 * SIZE)
            # Rank 0's stream is free, so only an event can keep its copy after the call.
            with holding_back() if rank else contextlib.nullcontext():
                own.copy_(late)
                work = gather(output, own, async_op=async_op)
                if async_op:
                    work.wait()
                    assert not work.is_completed()
                after.copy_(output)
                announce(f"enqueued-{rank}")
                await_event(f"enqueued-{1 - rank}")
            assert_equal(after.cpu(), gathered(4))

    run(body)


@pytest.mark.parametrize("keeps_work", [False, True])
def test_an_asynchronous_call_leaves_the_stream_free_and_its_input_is_not_reused(
    run, gatherer, keeps_work
):
    def body(rank):
        gather, output = gatherer(rank), on_device(9, 6 * SIZE)
        if rank:
            await_event("overwritten")
        work = gather(output, on_device(rank, 6), async_op=True)
        work = work if keeps_work else None
        others = [on_device(9, 6) for _ in range(4)]  # it waits for the current stream
        announce("overwritten")
        gather(on_device(9, 6 * SIZE), others[0], async_op=True).wait()
        assert_equal(output.cpu(), gathered(6))

    run(body)


@pytest.mark.parametrize("async_op", [False, True])
def test_memory_is_free_for_reuse_once_the_stream_waits_for_its_call(run, gatherer, async_op):
    def body(rank):
        gather, output, own = gatherer(rank), on_device(9, 6 * SIZE), on_device(rank, 6)
        address = own.data_ptr()
        with holding_back():
            work = gather(output, own, async_op=async_op)
            del own
            if async_op:
                work.wait()
            fresh = [torch.empty(6, device="cuda") for _ in range(8)]  # there may be other gaps
            assert address in [tensor.data_ptr() for tensor in fresh]
        assert_equal(output.cpu(), gathered(6))

    run(body)


def test_every_call_of_the_backend_gives_what_it_gives_on_the_host(run):
    def calls(rank, device, is_strided):
        made = []

        def new(rows, seed=0):
            tensor = sample(rank + seed + len(made), 2, rows).to(device).t()
            made.append(tensor if is_strided else sample(rank + len(made), rows, 2).to(device))
            return made[-1]

        def each(rows_of=lambda peer: 2):
            return [new(rows_of(peer)) for peer in range(SIZE)]

        dist.all_reduce(new(3))
        dist.all_reduce(new(3), dist.ReduceOp.MAX, async_op=True).wait()
        dist.reduce(new(3), 1)
        dist.broadcast(new(3), 1)
        dist.all_gather(each(lambda peer: peer + 2), new(rank + 2))
        all_gather_single(new(2 * SIZE), new(2))
        dist.reduce_scatter(new(2), each())
        jobs.reduce_scatter_single(new(2), new(2 * SIZE))
        dist.all_to_all(each(), each())
        dist.all_to_all_single(
            both := new(6), both, [2, 4][:: 1 - 2 * rank], [2, 4][:: 1 - 2 * rank]
        )
        dist.gather(new(2), each() if rank else None, 1)
        dist.scatter(new(2), each() if rank else None, 1)
        dist.recv(new(2), 0) if rank else dist.send(new(2), 1)
        exchange = [dist.P2POp(op, new(3), 1 - rank) for op in (dist.irecv, dist.isend)]
        for work in dist.batch_isend_irecv(exchange):
            work.wait()
        with dist._coalescing_manager(device=torch.device(device), async_ops=True) as manager:
            for tensor in each():
                dist.all_reduce(tensor)
        manager.wait()
        return [tensor.cpu() for tensor in made]

    def body(rank):
        for is_strided in False, True:
            assert_equal(calls(rank, "cuda", is_strided), calls(rank, "cpu", is_strided))
        for kind, text, call in [
            (ValueError, "on one device", lambda: all_gather_single(sample(0, 2), on_device(0, 1))),
            (NotImplementedError, "tag", lambda: dist.send(on_device(0, 1), 1 - rank, tag=3)),
        ]:
            with pytest.raises(kind, match=text):
                call()
        dist.barrier()

    run(body)


def test_a_future_is_complete_at_once_and_orders_its_users_streams(run):
    def body(rank):
        connect(rank)
        tensor, after = on_device(rank, 4), on_device(9, 4)
        if rank:
            await_event("chained")
        future = dist.all_reduce(tensor, async_op=True).get_future()
        assert future.done()
        chained = future.then(lambda done: after.copy_(done.value()[0]))
        announce("chained")
        assert_equal(chained.wait().cpu(), sample(0, 4) + sample(1, 4))

    run(body, options=bound)


def test_a_bound_group_has_subgroups_and_its_end_waits_for_the_streams(run):
    def body(rank):
        dist.new_group([0])
        connect(rank)
        tensor = on_device(rank, 4)
        if rank:
            await_event("sent")
        dist.recv(tensor, 0) if rank else dist.send(tensor, 1)
        announce("sent")
        dist.destroy_process_group()
        assert_equal(tensor.cpu(), sample(0, 4))

    run(body, options=bound)


def counting(*names):
    """Gives a check of how often the stand-in has done these since. Real NCCL does not tell."""

    def counts():
        return [] if IS_REAL else [library("libnccl").standin_count(n.encode()) for n in names]

    def expect(*wanted):
        found = [now - then for now, then in zip(counts(), before, strict=True)]
        assert IS_REAL or found == list(wanted)

    before = counts()
    return expect


@pytest.mark.parametrize("async_ops", [False, True])
def test_coalesced_collectives_are_one_launch(run, async_ops):
    def calls(rank, device):
        made = []

        def new(rows):
            tensor = sample(rank + len(made), 2, rows).to(device).t()
            made.append(tensor if len(made) % 2 else sample(rank + len(made), rows, 2).to(device))
            return made[-1]

        @contextlib.contextmanager
        def together(**options):
            launched = counting("launch")
            with dist._coalescing_manager(async_ops=async_ops, **options) as manager:
                yield
            manager.wait()
            launched(int(device == "cuda"))

        with together():
            for tensor in new(3), new(1), new(2), made[0]:  # one of them twice
                dist.all_reduce(tensor)
        with together():
            for rows in 1, 3:
                all_gather_single(new(rows * SIZE), new(rows))
        with together():
            for rows in 1, 3:
                jobs.reduce_scatter_single(new(rows), new(rows * SIZE))
        with together(device=torch.device(device)):
            work = dist.broadcast(new(3), 1, async_op=True)
            dist.all_reduce(new(2))
            dist.all_gather([new(2), new(2)], new(2))
            dist.all_to_all_single(new(4), new(4))
            if device == "cuda":
                with pytest.raises(RuntimeError, match="only at the end"):
                    work.wait()
        work.wait()
        return [tensor.cpu() for tensor in made]

    def body(rank):
        assert_equal(calls(rank, "cuda"), calls(rank, "cpu"))
        manager = dist._coalescing_manager(device=torch.device("cuda"))
        with pytest.raises(ValueError, match="writes what the other uses"), manager:
            dist.broadcast(tensor := on_device(rank, 4), 0)
            dist.broadcast(tensor, 1)
        connect(rank)

    run(body, options=bound)


def test_the_children_of_a_bound_group_split_and_shrink_its_nccl(run):
    def sum_in(group, ranks):
        dist.all_reduce(tensor := on_device(rank := dist.get_rank(), 4), group=group)
        assert rank in ranks
        assert_equal(tensor.cpu(), sum(sample(each, 4) for each in ranks))

    def body(rank):
        made = counting("ncclCommInitRankConfig", "ncclCommSplit", "ncclCommShrink")
        alone = dist.group.WORLD.split_group([rank], group_name="alone")
        made(0, 1, 0)
        first = dist.group.WORLD.split_group([0], group_name="first")
        whole = dist.new_group([0, 1])
        made(0, 3, 0)
        for group, ranks in (alone, [rank]), (first, [0]), (whole, [0, 1]):
            if rank in ranks:
                sum_in(group, ranks)
        jobs.meet("summed", rank, range(SIZE))
        if rank == 0:
            dist.distributed_c10d.shrink_group([1])
            sum_in(None, [0])
            made(0, 3, 1)
            announce("shrunk")
        await_event("shrunk")

    run(body, options=bound)


def registration_of(tensor):
    return library("libnccl").standin_registered(ctypes.c_void_p(tensor.data_ptr()))


@pytest.mark.parametrize("symm", [False, True])
def test_a_pools_segments_are_registered_until_it_is_deregistered(run, symm):
    def body(rank):
        backend = jobs.backend_of()
        pool, tensors = torch.cuda.MemPool(backend.mem_allocator), []

        def add_and_sum(count):
            with torch.cuda.use_mem_pool(pool):
                tensors.append(torch.empty(count, device="cuda"))
            dist.all_reduce(head := tensors[-1][:4].copy_(sample(rank, 4)))
            assert_equal(head.cpu(), sample(0, 4) + sample(1, 4))

        add_and_sum(4)
        add_and_sum(1 << 19)
        backend.register_mem_pool(pool, symm=symm)
        ways = 1 + (symm and ncclx.info().nccl_version >= 22907)
        assert IS_REAL or [registration_of(each) for each in tensors] == [ways] * 2
        add_and_sum(1 << 23)
        assert IS_REAL or registration_of(tensors[-1]) == ways
        with pytest.raises(ValueError, match="registered already"):
            backend.register_mem_pool(pool, symm=not symm)
        backend.deregister_mem_pool(pool)
        assert IS_REAL or not any(map(registration_of, tensors))
        with pytest.raises(ValueError, match="not registered"):
            backend.deregister_mem_pool(pool)

        backend.register_mem_pool(pool, symm=symm)
        tensors.clear()
        pool = None
        dist.destroy_process_group()
        assert IS_REAL or library("libnccl").standin_misuses() == 0

    run(body, options=bound)


def test_tensors_from_the_backend_are_registered_by_their_first_call(run):
    def body(rank):
        backend, device = jobs.backend_of(), torch.device("cuda", device_of(rank))
        assert backend.supports_tensor_alloc(device)
        for count in 4, 1 << 20:  # the first, before the group has a device
            tensor = backend.allocate_tensor(count, dtype=torch.float32, device=device)
            assert (tensor.shape, tensor.device) == ((count,), device)
            dist.all_reduce(head := tensor[:4].copy_(sample(rank, 4)))
            assert_equal(head.cpu(), sample(0, 4) + sample(1, 4))
            assert IS_REAL or registration_of(tensor) == 1

    run(body)


def test_segments_that_the_ranks_cannot_pair_up_get_no_windows(run):
    def body(rank):
        with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
            tensors = [torch.empty(1 << 23, device="cuda") for _ in range(2)]
        with pytest.raises(NotImplementedError, match="mem_allocator"):
            jobs.backend_of().register_mem_pool(pool, symm=True)
        jobs.backend_of().register_mem_pool(pool)
        assert IS_REAL or all(map(registration_of, tensors))
        jobs.backend_of().deregister_mem_pool(pool)

    run(body, options=bound)


def start_a_call_that_times_out(rank):
    connect(rank)
    dist.all_reduce(on_device(rank, 4), async_op=True).wait(jobs.TIMEOUT)  # so none is pending
    jobs.meet("connected", rank, range(SIZE))
    if rank == 0:
        jobs.backend_of().set_timeout(timedelta(milliseconds=100))
        dist.all_reduce(tensor := on_device(rank, 4))
        return tensor


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def leave_no_core(_):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("mode", [None, "1"])
def test_a_failed_call_ends_the_process_as_in_torchs_nccl_backend(run, monkeypatch, capfd, mode):
    def body(rank):
        LIBC.signal(signal.SIGABRT, leave_no_core)
        if start_a_call_that_times_out(rank) is None:
            with pytest.raises(meshcomms.Error):
                dist.recv(torch.empty(1), 0)
        else:
            threading.Event().wait()

    monkeypatch.delenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", raising=False)
    if mode:
        monkeypatch.setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", mode)
    run(body, options=bound, killed=[0])
    said = capfd.readouterr().err
    assert "all_reduce" in said and "timed out" in said and "ending the process" in said


def test_a_fault_ends_a_process_that_only_replays_a_graph(run, monkeypatch, capfd):
    def body(rank):
        LIBC.signal(signal.SIGABRT, leave_no_core)
        connect(rank)
        with torch.Stream("cuda") as stream:
            tensor, handle = on_device(rank, 4), stream.native_handle
            cuda("StreamBeginCapture", handle, 2)  # relaxed
            work = dist.all_reduce(tensor, async_op=True)
            work.wait()
            cuda("StreamEndCapture", handle, ctypes.byref(graph := ctypes.c_void_p()))
            eventually(work.is_completed)
            jobs.meet("captured", rank, range(SIZE))
            if rank:
                cuda("GraphDestroy", graph)
                return jobs.backend_of().abort()
            cuda("GraphLaunch", made_by("GraphInstantiateWithFlags", graph, 0), handle)
            stream.synchronize()
            raise AssertionError("it has gone on with garbage")

    monkeypatch.delenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", raising=False)
    run(body, options=bound, killed=[0])
    said = capfd.readouterr().err
    assert "aborted by rank 1" in said and "ending the process" in said


@pytest.mark.parametrize("mode", ["0", "2"])
def test_a_timeout_frees_the_stream_and_the_next_call_names_the_absent_rank(run, monkeypatch, mode):
    def body(rank):
        if (tensor := start_a_call_that_times_out(rank)) is not None:
            tensor.cpu()
            with pytest.raises(meshcomms.TimeoutError) as caught:
                dist.barrier()
            assert caught.value.culprits == [1]

    monkeypatch.setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", mode)
    run(body, options=bound)


def test_with_blocking_waits_the_call_itself_raises(run, monkeypatch):
    def body(rank):
        with pytest.raises(meshcomms.TimeoutError) if rank == 0 else contextlib.nullcontext():
            start_a_call_that_times_out(rank)

    monkeypatch.setenv("TORCH_NCCL_BLOCKING_WAIT", "1")
    run(body, options=bound)


@pytest.mark.skipif(IS_REAL, reason="only the stand-in tells what NCCL was given")
def test_the_options_of_torchs_nccl_backend_are_passed_on(run):
    class Config(ctypes.Structure):  # size, magic and version, and then the options
        _fields_ = [("head", ctypes.c_char * 16), ("numbers", ctypes.c_int * 18)]

    def options(rank):
        given = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
        given.config.max_ctas = 7
        return bound(rank) | {"pg_options": given}

    def body(rank):
        connect(rank)
        latest = library("libnccl").standin_config
        latest.restype = Config
        assert latest().numbers[3] == 7
        assert stand_in_torch.count_urgent_streams() == 1
        dist.group.WORLD.split_group([rank], group_name="inherits")
        assert (latest().numbers[3], stand_in_torch.count_urgent_streams()) == (7, 2)
        other = dist.ProcessGroupNCCL.Options()
        other.config.max_ctas = 9
        dist.group.WORLD.split_group([rank], opts=other, group_name="differs")
        assert latest().numbers[3] == 9

    run(body, options=options)


@pytest.mark.parametrize("options", [lambda rank: {}, bound], ids=["attaching", "connecting"])
def test_ctrl_c_ends_a_first_call_that_the_peer_never_makes(run, options):
    def body(rank):
        tensor = on_device(rank, 4)
        if rank == 0:
            with interrupted():
                dist.all_reduce(tensor)

    run(body, options=options)


def test_shards_and_extensions_take_tensors_on_the_current_stream(run):
    def body(rank):
        comm, whole = new_comm(rank), sample(0, 4, 6)
        rows = ShardedArray(whole.chunk(SIZE)[rank].cuda(), whole.shape, PmapSharding(range(SIZE)))
        columns = comm.reshard(rows, PmapSharding(range(SIZE), 1)).local
        assert columns.is_cuda
        assert_equal(columns.cpu(), whole.chunk(SIZE, 1)[rank])
        with ncclx.new_comm(device_of(rank), comm) as extended, torch.Stream("cuda"):
            late, own = on_device(rank, 4), ncclx.empty(4, torch.float32, device_of(rank))
            extended.all_reduce_reproducible(own, late)
            with holding_back():
                extended.all_reduce_reproducible(own, own.copy_(late), meshcomms.ReduceOp.MAX)
            assert_equal(own.cpu(), torch.maximum(sample(0, 4), sample(1, 4)))
        with pytest.raises(meshcomms.NotSupportedError, match="not a process group on NCCL"):
            ncclx.Comm.from_torch()

    run(body)


def test_the_example_runs(run):
    def body(rank):
        job = {
            "RANK": rank,
            "LOCAL_RANK": device_of(rank),
            "WORLD_SIZE": SIZE,
            "MESHCOMMS_JOB_ID": os.getppid(),
        }
        os.environ.update({name: str(value) for name, value in job.items()})
        runpy.run_path(str(Path(__file__).parents[3] / "examples/python/experts.py"))

    run(body)


class LikeNcclGroup:
    """As much of a process group on NCCL as from_torch uses, of one rank."""

    def __init__(self, forgets):
        self.handle, self.forgets = new_nccl_comm(), forgets

    def _get_backend(self, device):
        return types.SimpleNamespace(_comm_ptr=self.comm_ptr)

    def comm_ptr(self):
        if self.handle is None and not self.forgets:
            raise dist.DistBackendError("NCCL communicator was aborted")
        return self.handle.value if self.handle else 0

    def abort(self):
        nccl("CommAbort", self.handle)
        self.handle = None


def test_ncclx_times_out_on_torchs_communicator_unless_torch_may_free_that_and_go_on(run):
    def body(rank):
        tensor = on_device(rank, 4)
        for name, value, watchdog in [
            ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", "on"),  # as torchrun sets it
            ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2", "off"),
            ("NCCL_ASYNC_ERROR_HANDLING", "2", "off"),
            ("TORCH_NCCL_BLOCKING_WAIT", "1", "off"),
        ]:
            os.environ[name] = value
            with ncclx.Comm.from_torch(group := LikeNcclGroup(True)) as comm:
                assert comm.get_hint("watchdog") == watchdog
                comm.all_reduce_reproducible(tensor, tensor)
                comm.synchronize()
                comm.set_hint("timeout", 0.05)
                with holding_back():
                    with contextlib.suppress(meshcomms.TimeoutError):
                        comm.all_reduce_reproducible(tensor, tensor)
                    if watchdog == "on":
                        eventually(comm.get_error)
                    else:
                        threading.Event().wait(0.15)  # less would only be easier to pass
                        assert comm.get_error() is None
                torch.accelerator.current_stream().synchronize()
            group.abort()
            del os.environ[name]

    run(body)


def test_ncclx_never_touches_a_communicator_that_torch_has_freed(run):
    def body(rank):
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "2"
        tensor = on_device(rank, 4)
        for forgets, way in itertools.product([False, True], ["call", "run", "raise", "close"]):
            comm = ncclx.Comm.from_torch(group := LikeNcclGroup(forgets))
            gather = comm.all_gather_init(tensor)
            comm.all_reduce_reproducible(tensor, tensor)
            group.abort()
            with contextlib.suppress(ZeroDivisionError), comm:
                if way == "raise":
                    raise ZeroDivisionError
                if way != "close":
                    with pytest.raises(meshcomms.AbortedError, match="torch has aborted"):
                        gather.run(tensor) if way == "run" else comm.synchronize()
            with pytest.raises(meshcomms.InvalidArgumentError, match="closed"):
                comm.synchronize()
        assert IS_REAL or library("libnccl").standin_misuses() == 0

    run(body)


@needs_gpus
def test_ncclx_works_on_torchs_communicator(run):
    def body(rank):
        tensor = on_device(rank, 4)
        with ncclx.Comm.from_torch() as comm:
            comm.all_reduce_reproducible(tensor, tensor)
        dist.all_reduce(tensor)
        assert_equal(tensor.cpu(), SIZE * (sample(0, 4) + sample(1, 4)))
        comm = ncclx.Comm.from_torch()
        dist.destroy_process_group()
        assert isinstance(comm.get_error(), meshcomms.AbortedError)

    run(body, "nccl", bound)


@needs_gpus
@pytest.mark.parametrize("registers", [False, True])
@pytest.mark.parametrize("way", ["ddp", "fsdp"])
def test_training_gives_the_gradients_of_one_process(run, way, registers):
    def body(rank):
        os.environ["DDP_DISABLE_COMM_MEM"] = "0" if registers else "1"
        torch.manual_seed(0)
        alone = torch.nn.Linear(4, 4).cuda()
        model = copy.deepcopy(alone)
        if way == "ddp":
            wrapped = torch.nn.parallel.DistributedDataParallel(model)
        else:
            wrapped = importlib.import_module("torch.distributed.fsdp").fully_shard(model)
            wrapped.set_allocate_memory_from_process_group_for_comm(registers)
        wrapped(on_device(rank, 2, 4)).sum().backward()
        (alone(gathered(2, 4).cuda()).sum() / SIZE).backward()
        gradient = model.weight.grad
        assert_equal(gradient if way == "ddp" else gradient.full_tensor(), alone.weight.grad)

    run(body, options=bound)


@needs_gpus
def test_a_cuda_graph_replays_a_call(run, gatherer):
    def body(rank):
        gather, graph = gatherer(rank), torch.cuda.CUDAGraph()
        output, own = on_device(9, 4 * SIZE), on_device(9, 4)
        with torch.cuda.graph(graph):
            gather(output, own, async_op=True).wait()
        own.copy_(sample(rank, 4))
        graph.replay()
        assert_equal(output.cpu(), gathered(4))
        del graph

    run(body)
