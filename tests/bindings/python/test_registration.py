import gc
import weakref

import meshcomms
import numpy as np
import pytest
import torch
from meshcomms import InvalidArgumentError, ReduceOp
from meshcomms.weight_sync import Publisher, Subscriber
from numpy.testing import assert_array_equal as assert_equal
from support import on_ranks, pattern

COUNT = 100_000


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_calls_work_on_registered_memory_and_are_counted(path, convert):
    def run(comm):
        data = convert(pattern(comm.get_rank(), COUNT, np.int32))
        comm.tensor_register(data)
        comm.all_reduce(data[10:], ReduceOp.SUM, async_op=False)
        comm.tensor_deregister(data)
        assert_equal(data[10:], (pattern(0, COUNT, np.int32) + pattern(1, COUNT, np.int32))[10:])
        return comm.get_hosts()

    before = meshcomms.get_traffic()
    hosts = on_ranks(2, run)[0]
    sent = meshcomms.get_traffic()["tcp.sent_bytes"] - before["tcp.sent_bytes"]
    assert (sent >= 8 * (COUNT - 10)) == (hosts == [0, 1])


@pytest.mark.parametrize(
    "move",
    [
        lambda tensor: tensor.resize_(2 * COUNT),
        lambda tensor: tensor.untyped_storage().resize_(0),
        lambda tensor: tensor.share_memory_(),
    ],
)
def test_a_registered_tensors_storage_cannot_move(move):
    comm, tensor = meshcomms.new_comm(), torch.zeros(COUNT)
    address = tensor.data_ptr()
    comm.tensor_register(tensor[5::2])
    with pytest.raises((InvalidArgumentError, RuntimeError)):
        move(tensor.detach())
    assert tensor.data_ptr() == address
    comm.tensor_deregister(tensor[5::2])
    move(tensor)
    assert tensor.data_ptr() != address


def test_a_registered_array_cannot_be_resized():
    comm, array = meshcomms.new_comm(), np.zeros(COUNT)
    comm.tensor_register(view := memoryview(array[::-1]))
    with pytest.raises(ValueError, match="cannot resize"):
        array.resize(2 * COUNT, refcheck=False)
    comm.tensor_deregister(view)
    del view
    array.resize(2 * COUNT, refcheck=False)


def test_memory_lives_until_it_is_deregistered_though_its_tensor_has_other_memory():
    comm, source = meshcomms.new_comm(), np.zeros(COUNT)
    tensor, alive = torch.from_numpy(source), weakref.ref(source)
    del source
    comm.tensor_register(tensor)
    comm.tensor_register(tensor)
    tensor.data = torch.zeros(3, dtype=torch.float64)
    gc.collect()
    assert alive() is not None
    comm.tensor_deregister(tensor)
    assert alive() is None
    with pytest.raises(InvalidArgumentError, match="not registered"):
        comm.tensor_deregister(tensor)


def test_a_pending_call_keeps_a_registration_even_past_finalize():
    owner, (first, second) = meshcomms.new_comm(), meshcomms.new_local_comms(2)
    tensor = torch.zeros(COUNT)
    owner.tensor_register(tensor)
    work = first.recv(tensor, 1, async_op=True)
    with pytest.raises(InvalidArgumentError, match="pending recv"):
        owner.tensor_deregister(tensor)
    owner.finalize()
    with pytest.raises(InvalidArgumentError, match="finalized"):
        owner.tensor_register(tensor)
    second.send(torch.arange(float(COUNT)), 0, async_op=False)
    work.wait()
    assert torch.equal(tensor, torch.arange(float(COUNT)))
    second.tensor_register(np.zeros(1))
    second.finalize()  # which ends what was left over, too
    tensor.resize_(2 * COUNT)


def test_finalize_lets_go_of_registered_arrays():
    comm, array = meshcomms.new_comm(), np.zeros(COUNT)
    comm.tensor_register(array)
    comm.tensor_register(np.zeros(0))
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    comm.finalize()
    assert alive() is None


def test_a_subscriber_keeps_the_arrays_of_its_last_pull_registered():
    weights = {"w": torch.arange(float(COUNT)), "step": 3}
    first, second = ({"w": torch.zeros(COUNT), "step": 0} for _ in range(2))
    with Publisher(weights) as trainer, Subscriber(trainer.address, first, register=True) as server:
        trainer.publish(1)
        for state in (first, first, second):
            server.pull(state_dict=state)
            assert torch.equal(state["w"], weights["w"]) and state["step"] == 3
            with pytest.raises(InvalidArgumentError, match="cannot resize"):
                state["w"].untyped_storage().resize_(0)
        first["w"].untyped_storage().resize_(0)
    second["w"].untyped_storage().resize_(0)
