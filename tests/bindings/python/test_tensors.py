from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import meshcomms
import pytest
import torch
from meshcomms import InvalidArgumentError, NotSupportedError, ReduceOp
from meshcomms._native import DTYPES
from meshcomms.transport import RdmaMemory, RdmaTransport
from support import OnlyDLPack, on_ranks, pattern


def tensor(rank, count=6):
    return torch.from_numpy(pattern(rank, count))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", DTYPES)
def test_every_type_is_summed_alike_as_a_tensor_through_dlpack_and_as_an_array(name):
    dtype = getattr(torch, name)
    inputs = [(tensor(rank) % 3).to(dtype) for rank in range(3)]
    shared = meshcomms.empty(6, name)
    inputs[2] = torch.from_dlpack(shared).copy_(inputs[2])
    given = [inputs[0], OnlyDLPack(inputs[1]), shared]
    on_ranks(3, lambda comm: comm.all_reduce(given[comm.get_rank()]))
    expected = sum(tensor(rank) % 3 for rank in range(3)).to(dtype)
    for result in inputs:
        assert torch.equal(result.view(torch.uint8), expected.view(torch.uint8))


def test_parameters_slices_and_scalars_are_used_where_they_lie():
    def run(comm):
        rank = comm.get_rank()
        comm.all_reduce(weight := torch.nn.Parameter(tensor(rank)), ReduceOp.SUM, False)
        assert weight.requires_grad and torch.equal(weight, tensor(0) + tensor(1))
        comm.broadcast((whole := tensor(rank))[2:4], 1, False)
        assert torch.equal(whole[2:4], tensor(1)[2:4]) and torch.equal(whole[:2], tensor(rank)[:2])
        comm.all_reduce(one := torch.tensor(rank + 1.0), ReduceOp.PREMUL_SUM(torch.tensor([2.0])))
        assert one == 6
        comm.all_reduce(torch.empty(0))
        out = torch.zeros(2, 3)
        comm.all_to_all_v_single(out, tensor(rank).view(2, 3), [1, 1], [1, 1])
        assert torch.equal(out[1], tensor(1).view(2, 3)[rank])

    on_ranks(2, run)


def freed():
    view = torch.zeros(8)[4:]
    view.untyped_storage().resize_(0)
    return view


class Wrapper(torch.Tensor):
    """Like a DTensor, it has a shape and no memory."""

    @classmethod
    def __torch_dispatch__(cls, *arguments, **options):
        raise NotImplementedError


@pytest.mark.parametrize(
    "make, error, message",
    [
        (lambda: torch.zeros(2, device="meta"), NotSupportedError, "is on meta"),
        (lambda: torch.eye(2).to_sparse(), NotSupportedError, "is sparse"),
        (lambda: torch.zeros(2, 3).T, InvalidArgumentError, "is not contiguous"),
        (lambda: torch.zeros(1).expand(4), InvalidArgumentError, "is not contiguous"),
        (lambda: torch.zeros(2, dtype=torch.cfloat).conj(), InvalidArgumentError, "is a lazy view"),
        (freed, InvalidArgumentError, "has no memory"),
        (lambda: Wrapper._make_wrapper_subclass(Wrapper, (4,)), InvalidArgumentError, "has no mem"),
        (lambda: torch.zeros(2, dtype=torch.float8_e4m3fnuz), NotSupportedError, "has an unknown"),
    ],
)
def test_a_tensor_that_cannot_be_served_is_refused(make, error, message):
    with pytest.raises(error, match=f"^all_reduce: tensor {message}"):
        meshcomms.new_comm().all_reduce(make())


def test_a_call_keeps_the_storage_that_a_tensor_gives_up():
    sender, receiver = meshcomms.new_local_comms(2)
    data = tensor(0, 1 << 24).clone()  # so large that freeing it would unmap it
    work = sender.send(data, 1, async_op=True)
    data.data = torch.zeros(1)
    receiver.recv(out := torch.empty(1 << 24), 0)
    work.wait()
    assert torch.equal(out, tensor(0, 1 << 24))


def share_by_file_name(data):
    data.untyped_storage()._share_filename_cpu_()


MOVES = {
    "share_memory_": torch.Tensor.share_memory_,
    "file name": share_by_file_name,
    "queue": ForkingPickler.dumps,
    "resize_": lambda data: data.view(-1).resize_(2 * data.numel()),
    "storage": lambda data: data.untyped_storage().resize_(0),
    "out": lambda data: torch.ones(2 * data.numel(), out=data[:0]),
}
REPOINTINGS = {
    "data": lambda data: setattr(data, "data", torch.zeros_like(data)),
    "set_": lambda data: data.set_(torch.zeros_like(data)),
}


def assert_cannot_move(data):
    address = data.data_ptr()
    for move in MOVES.values():
        with pytest.raises(RuntimeError, match="while meshcomms uses it|not resizable"):
            move(data)
    assert data.data_ptr() == address


def assert_can_move(data):
    kept = data.clone()
    assert torch.equal(data.resize_(2 * len(kept)).share_memory_()[: len(kept)], kept)


def test_a_storage_cannot_move_until_all_its_calls_have_been_waited_for():
    sender, receiver = meshcomms.new_local_comms(2)
    out = torch.zeros(12)
    works = [receiver.recv(half, 0, async_op=True) for half in out.chunk(2)]
    for rank, work in enumerate(works):
        assert_cannot_move(out)
        sender.send(tensor(rank), 1)
        work.wait()
    assert torch.equal(out, torch.cat([tensor(0), tensor(1)]))
    assert_can_move(out)


@pytest.mark.parametrize(
    "lend", [lambda data: data, lambda data: data.numpy()[:], lambda data: memoryview(data.numpy())]
)
def test_a_registered_storage_cannot_move_so_a_peers_write_reaches_it(lend):
    data = torch.zeros(6)
    memory = RdmaMemory(lend(data))
    assert_cannot_move(data)
    with RdmaTransport() as transport:
        transport.connect(transport.bind())
        transport.write(RdmaMemory(tensor(1)).to_view(), memory.to_remote_buffer())
    memory.deregister()
    assert torch.equal(data.share_memory_(), tensor(1))
    assert data.untyped_storage().resizable() == (lend(data) is data)


def test_a_shared_storage_can_still_be_sent_to_a_process_while_it_is_registered():
    data = tensor(0).share_memory_()
    memory = RdmaMemory(data)
    data.untyped_storage()._share_fd_cpu_()
    assert memory.to_remote_buffer().ptr == data.data_ptr()


def test_a_windows_storage_cannot_move():
    data, comm = torch.zeros(6), meshcomms.new_comm()
    window = comm.new_window(data)
    assert_cannot_move(data)
    window.put(tensor(1), 0, 0)
    window.tensor_deregister()
    assert torch.equal(data, tensor(1))
    assert_can_move(data)


@pytest.mark.parametrize("repoint", REPOINTINGS.values(), ids=REPOINTINGS)
def test_a_tensor_that_is_pointed_elsewhere_while_in_use_is_an_error(repoint):
    sender, receiver = meshcomms.new_local_comms(2)
    out = torch.zeros(6)
    work, memory, before = receiver.recv(out, 0, async_op=True), RdmaMemory(out), out[:]
    window = meshcomms.new_comm().new_window(out)
    repoint(out)
    sender.send(tensor(1), 1)
    for use in (work.wait, work.wait, memory.to_remote_buffer, lambda: window.wait_signal(0)):
        with pytest.raises(InvalidArgumentError, match="given other memory"):
            use()
    assert torch.equal(before, tensor(1)) and not out.any()


@pytest.mark.parametrize("shape", [(2, 3), (), (0, 2)])
def test_empty_gives_a_tensor_for_a_torch_dtype(shape):
    made = meshcomms.empty(torch.Size(shape), torch.bfloat16)
    assert torch.equal(made, torch.zeros(shape, dtype=torch.bfloat16))
    assert made.dtype == torch.bfloat16 and made.requires_grad_().is_leaf


def test_a_peers_window_maps_as_a_tensor():
    def run(comm):
        own = meshcomms.empty((2, 3), torch.bfloat16).copy_(tensor(comm.get_rank()).view(2, 3))
        window = comm.new_window(own)
        peer = 1 - comm.get_rank()
        assert torch.equal(window.map_remote_tensor(peer), tensor(peer).view(2, 3).bfloat16())
        window.tensor_deregister()

    on_ranks(2, run)


def test_ranks_meet_in_a_store_of_torchs():
    store, device = torch.distributed.HashStore(), torch.device("cpu")

    def run(rank):
        for _ in range(2):  # the second time, the store holds stale values
            with meshcomms.new_comm("gloo", device, "main", store=store, rank=rank, size=2) as comm:
                comm.all_reduce(data := tensor(rank), ReduceOp.SUM, async_op=False)
                assert torch.equal(data, tensor(0) + tensor(1)) and comm.get_device() is device

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))


def test_a_device_other_than_the_cpu_or_cuda_is_refused():
    with pytest.raises(NotSupportedError, match='"xpu:0", not "cpu" or "cuda:N"'):
        meshcomms.new_comm("nccl", torch.device("xpu", 0), "main")
