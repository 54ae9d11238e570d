"""Publishers and subscribers use the memory that their models have now."""

import copy

import jobs
import meshcomms
import pytest
import torch
from meshcomms import InvalidArgumentError, MismatchError
from meshcomms.weight_sync import Publisher, Subscriber
from states import assert_same
from support import on_ranks
from test_objects import quantized, tied
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def make():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))


def step(model):
    for parameter in model.parameters():
        parameter.data += 1


def pulled(publisher, model):
    with Subscriber(publisher.address, model) as subscriber:
        subscriber.pull()
    return model


def offload(model):
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()


MOVES = {
    "cast": lambda model: model.to(torch.float64).to(torch.float32),
    "offload": offload,
    "parameter": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(4, 3))),
    "layer": lambda model: model.__setitem__(0, nn.Linear(3, 4)),
    "assign": lambda model: model.load_state_dict(make().state_dict(), assign=True),
    "share": lambda model: model.share_memory(),
}
FORMS = {
    "module": lambda model: model,
    "state dict": lambda model: model.state_dict(),
    "parameters": lambda model: dict(model.named_parameters()) | dict(model.named_buffers()),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("move", MOVES)
def test_both_sides_follow_a_model_that_has_left_its_memory(move, form):
    trainer, server = make(), make()
    with (
        Publisher(FORMS[form](trainer)) as publisher,
        Subscriber(publisher.address, FORMS[form](server)) as subscriber,
    ):
        for version in 1, 2, 3:
            publisher.publish(version)
            subscriber.pull(version)
            assert_same(server, trainer)
            for model in trainer, server:
                MOVES[move](model)
            step(trainer)


@pytest.mark.parametrize("view", [lambda w: w.detach().numpy(), lambda w: w.detach()[1:].T])
def test_a_view_of_memory_that_its_model_has_left_is_refused(view):
    model = make()
    with Publisher({"w": view(model[0].weight)}) as publisher:
        publisher.publish(1)
        offload(model)
        with pytest.raises(InvalidArgumentError, match='"w".*has left its memory.*module itself'):
            publisher.publish(2)


def test_memory_that_was_given_up_is_refused():
    with Publisher(model := make()) as publisher:
        model[0].weight.untyped_storage().resize_(0)
        with pytest.raises(meshcomms.Error, match='"0.weight"'):
            publisher.publish(1)


@pytest.mark.parametrize("form", ["module", "state dict"])
def test_a_server_under_fsdp2_drops_what_it_has_gathered(form):
    def body(rank, size):
        torch.manual_seed(0)
        trainer, inputs = nn.Linear(3, 4), jobs.sample(0, 3)
        mesh = init_device_mesh("cpu", (size,))
        server = fully_shard(copy.deepcopy(trainer), mesh=mesh, reshard_after_forward=False)
        state = FORMS[form](server)
        with torch.no_grad(), Publisher(trainer) as publisher:
            server(inputs)
            with Subscriber(publisher.address, state) as subscriber:
                for version in 1, 2:
                    step(trainer)
                    publisher.publish(version)
                    subscriber.pull(version)
                    assert_same(server(inputs), trainer(inputs))

    jobs.run(body, 2)


def test_replicas_that_differ_are_not_published_but_buffers_are_rank_0s():
    def body(comm):
        model, server = copy.deepcopy(original), make()
        model[1].running_mean += comm.get_rank()
        with Publisher(model, comm) as publisher:
            publisher.publish(1)
            model[0].weight.data[3, 2] += comm.get_rank()
            with pytest.raises(MismatchError, match='"0.weight"'):
                publisher.publish(2)
            with Subscriber(publisher.address, server) as subscriber:
                assert subscriber.pull().version == 1
            assert_same(server, original)
            comm.barrier()

    original = make()
    on_ranks(2, body)


def test_tied_weights_move_once_and_never_apart():
    with Publisher(trainer := tied()) as publisher:
        publisher.publish(1)
        with Subscriber(publisher.address, server := tied()) as subscriber:
            assert subscriber.pull().nbytes == trainer["head"].weight.nbytes
        assert_same(server, trainer)
        assert_same(pulled(publisher, tied(False)), trainer)
        trainer["head"].weight = nn.Parameter(torch.ones(300, 64))
        with pytest.raises(meshcomms.Error, match="head.weight"):
            publisher.publish(2)
    with Publisher(tied(False)) as publisher:
        publisher.publish(1)
        with pytest.raises(MismatchError, match="share memory here"):
            pulled(publisher, server)
    with Publisher({"head.weight": trainer["head"].weight}) as publisher:
        publisher.publish(1)
        assert pulled(publisher, server)["embedding"].weight.eq(1).all()


def test_quantized_weights_reach_a_server():
    with Publisher(trainer := quantized("Int8WeightOnlyConfig", 0)) as publisher:
        publisher.publish(1)
        assert_same(pulled(publisher, quantized("Int8WeightOnlyConfig", 1)), trainer)


def test_a_model_is_followed_after_its_wrapper_is_gone():
    wrapper = nn.Sequential(trainer := make())
    with Publisher(trainer.state_dict()) as publisher:
        del wrapper
        offload(trainer)
        step(trainer)
        publisher.publish(1)
        assert_same(pulled(publisher, make()), trainer)


def test_a_state_dict_that_was_stale_from_the_start_is_refused_and_a_copy_is_not():
    model = make()
    stale, copied = model.state_dict(), copy.deepcopy(model.state_dict())
    loss = model(torch.ones(2, 3)).sum()
    offload(model)
    with pytest.raises(InvalidArgumentError, match='"0.weight".*has left its memory'):
        Publisher(stale)
    Publisher(copied).close()
    loss.backward()  # it would fail if the search had left a trace in torch's counts of writes


def test_the_state_dict_of_a_model_that_was_built_anew_is_refused():
    class Model(nn.Linear):
        pass

    model = Model(2, 2)
    with Publisher(model.state_dict()) as publisher:
        model = Model(2, 2)
        with pytest.raises(InvalidArgumentError, match="its model is gone, and there is a new one"):
            publisher.publish(1)
        del model
        publisher.publish(1)


def test_a_module_pulls_a_part_only_if_asked_to_or_if_other_servers_take_the_rest():
    def serve(comm):
        stage = nn.ModuleDict({(name := str(comm.get_rank())): make()[int(name)]})
        with Subscriber(publisher.address, stage, comm) as subscriber:
            subscriber.pull()
        assert_same(stage[name], trainer[int(name)])

    with Publisher(trainer := make()) as publisher:
        publisher.publish(1)
        with pytest.raises(MismatchError, match='no room for "1.bias".*partial=True'):
            Subscriber(publisher.address, make()[:1])
        with Subscriber(publisher.address, part := make()[:1], partial=True) as subscriber:
            subscriber.pull()
        assert_same(part, trainer[:1])
        on_ranks(2, serve)


def test_a_model_from_inference_mode_is_filled(tmp_path):
    with torch.inference_mode():
        first, second = make(), make()
    meshcomms.checkpoint.save(trainer := make(), tmp_path)
    assert_same(meshcomms.checkpoint.load(first, tmp_path), trainer)
    with Publisher(trainer) as publisher:
        publisher.publish(1)
        assert_same(pulled(publisher, second), trainer)
