"""Modules, optimizers and other objects get all that was saved for them, or nothing."""

import collections

import jobs
import meshcomms
import numpy as np
import pytest
import torch
from meshcomms import MismatchError, NotFoundError, NotSupportedError, checkpoint
from safetensors.torch import save_file
from states import Holder, assert_same, portrait
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def attention(order, rows=None):
    rows = rows or {"q": 3, "k": 3}
    return nn.ModuleDict({name: nn.Linear(2, rows[name], bias=False) for name in order})


def stepped(model, optimizer):
    for name, gradient in ("q", 1), ("k", 2):
        model[name].weight.grad = torch.full_like(model[name].weight, gradient)
    optimizer.step()
    return optimizer


def moments(model, optimizer):
    return {name: optimizer.state[model[name].weight] for name in "qk"}


@pytest.mark.parametrize("rows", [None, {"q": 3, "k": 4}])
@pytest.mark.parametrize("members", ["parameters", "named_parameters"])
@pytest.mark.parametrize("form", ["with its model", "alone", "as a dict"])
def test_moments_follow_their_parameters_into_another_order(tmp_path, form, members, rows):
    def make(order):
        model = attention(order, rows)
        return model, torch.optim.Adam(getattr(model, members)())

    def state_of(model, optimizer):
        given = optimizer.state_dict() if form == "as a dict" else optimizer
        return {"optimizer": given} | ({"model": model} if form == "with its model" else {})

    stepped(*(saved := make("qk")))
    checkpoint.save(state_of(*saved), tmp_path)
    loaded = checkpoint.load(state_of(*(resumed := make("kq"))), tmp_path)
    if form == "as a dict":
        resumed[1].load_state_dict(loaded["optimizer"])
    assert_same(moments(*resumed), moments(*saved))


@pytest.mark.parametrize(
    "groups, rows, words",
    [
        ([["q"], ["k"]], None, "2 groups of parameters, and was saved with 1"),
        ([["q"]], None, "no room for .*k.weight"),
        ([["q", "k", "v"]], None, "no parameter .*v.weight"),
        ([["q", "k"]], {"q": 3, "k": 4}, "shape"),
    ],
)
def test_an_optimizer_that_does_not_fit_is_refused_before_any_write(tmp_path, groups, rows, words):
    model = attention("qk")
    optimizer = stepped(model, torch.optim.Adam(model.parameters()))
    checkpoint.save({"first": torch.ones(3), "optimizer": optimizer}, tmp_path)
    model = attention("qkv", {"v": 3} | (rows or {"q": 3, "k": 3}))
    optimizer = torch.optim.Adam([{"params": [model[n].weight for n in own]} for own in groups])
    state = {"first": torch.zeros(3), "optimizer": optimizer}
    before = portrait(state)
    with pytest.raises(MismatchError, match=words):
        checkpoint.load(state, tmp_path)
    assert portrait(state) == before


def test_an_optimizers_state_keeps_its_type_and_goes_if_none_was_saved(tmp_path):
    model = attention("qk").bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.5)
    optimizer.state[model["q"].weight]["momentum_buffer"] = torch.full((3, 2), 1 + 2.0**-20)
    checkpoint.save({"optimizer": optimizer}, tmp_path)
    other = stepped(model, torch.optim.SGD(model.parameters(), momentum=0.25))
    assert_same(checkpoint.load({"optimizer": other}, tmp_path)["optimizer"], optimizer)


@pytest.mark.parametrize(
    "saved, fresh",
    [
        ({"items": [torch.full((2,), n) for n in range(6)]}, {"items": [torch.zeros(2)]}),
        ({f"t{n}": torch.full((2,), n) for n in range(6)}, {"t0": torch.zeros(2, dtype=int)}),
        ({"items": [torch.ones(2)]}, {"items": [torch.zeros(2) for _ in range(3)]}),
        ({"seen": torch.arange(7), "best": np.ones(2)}, {"seen": torch.arange(0), "best": None}),
        ({"queue": collections.deque([torch.ones(1)], 4)}, {"queue": collections.deque()}),
        ({"best": None}, {"best": torch.ones(2)}),
    ],
)
def test_an_object_gets_its_state_however_that_has_grown(tmp_path, saved, fresh):
    checkpoint.save({"object": Holder(saved)}, tmp_path)
    assert_same(checkpoint.load({"object": Holder(fresh)}, tmp_path)["object"].state, saved)


def test_names_survive_a_read_and_are_never_guessed(tmp_path):
    def make(order):
        model = attention(order)
        return model, torch.optim.Adam(model.parameters())

    checkpoint.save({"optimizer": stepped(*(saved := make("qk")))}, tmp_path / "first")
    checkpoint.save(checkpoint.read(tmp_path / "first"), tmp_path / "second")
    actor, critic = make("kq"), make("qk")
    with pytest.raises(MismatchError, match="which parameter is which .pass the optimizer itself"):
        checkpoint.load({"optimizer": actor[1].state_dict()}, tmp_path / "second")
    for each in actor, critic:
        checkpoint.load({"optimizer": each[1]}, tmp_path / "second")
        assert_same(moments(*each), moments(*saved))


def test_an_optimizer_gets_state_of_no_parameter_and_refuses_another_kinds(tmp_path):
    model = attention("qk")
    saved = stepped(model, torch.optim.SGD(model.parameters(), momentum=0.5))
    saved.state["count"] = torch.ones(1)
    checkpoint.save({"optimizer": saved}, tmp_path)
    loaded = checkpoint.load({"optimizer": torch.optim.SGD(model.parameters())}, tmp_path)
    assert_same(loaded["optimizer"], saved)
    with pytest.raises(MismatchError, match="another kind of optimizer, with no 'betas'"):
        checkpoint.load({"optimizer": torch.optim.AdamW(model.parameters())}, tmp_path)


def test_the_placeholders_of_a_new_object_are_replaced_and_not_written_to(tmp_path):
    def state(best, pair, row):
        return {"object": Holder({"best": best, "pair": pair, "row": row})}

    saved = state(torch.tensor(3.0), [np.ones(1), np.zeros(1)], torch.arange(2.0))
    checkpoint.save(saved, tmp_path)
    fresh = state(constant := torch.tensor(np.inf), [np.zeros(1)] * 2, torch.zeros(1).expand(2))
    assert_same(checkpoint.load(fresh, tmp_path), saved)
    assert constant == np.inf


def test_a_wrapper_on_one_side_is_named_as_the_cause(tmp_path):
    checkpoint.save(nn.ModuleDict({"module": stack(1)}), tmp_path)
    with pytest.raises(MismatchError, match='"0.bias".*"module.0.bias" .DDP and torch.compile'):
        checkpoint.load(stack(1), tmp_path)


def stack(depth):
    return nn.Sequential(*(nn.Linear(2, 2) for _ in range(depth)))


@pytest.mark.parametrize(
    "form", [lambda m: m, lambda m: {"model": m}, lambda m: {"model": m.state_dict()}]
)
def test_a_module_takes_a_part_only_if_asked_to(tmp_path, form):
    checkpoint.save(form(deep := stack(4)), tmp_path)
    before = portrait(shallow := stack(2))
    with pytest.raises(MismatchError, match='no room for ".*2.bias" and 3 more.*partial=True'):
        checkpoint.load(form(shallow), tmp_path)
    assert portrait(shallow) == before
    checkpoint.load(form(shallow), tmp_path, partial=True)
    assert_same(shallow, deep[:2])
    with pytest.raises(NotFoundError, match="4.(weight|bias)"):
        checkpoint.load(form(stack(5)), tmp_path, partial=True)


def test_a_lazy_module_and_extra_state_are_not_skipped(tmp_path):
    class Noted(nn.Linear):
        note = None

        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state

    (saved := Noted(2, 2)).note = {"scales": torch.ones(3), "name": b"\xff"}
    checkpoint.save(saved, tmp_path)
    assert_same(checkpoint.load(Noted(2, 2), tmp_path), saved)
    with pytest.raises(NotSupportedError, match='"weight".*lazy module'):
        checkpoint.load(nn.LazyLinear(2), tmp_path, partial=True)


def test_schedulers_scalers_and_averages_resume(tmp_path):
    def make(steps):
        model, schedulers = stack(1), torch.optim.lr_scheduler
        optimizer = torch.optim.AdamW(model.parameters())
        both = [schedulers.LinearLR(optimizer), schedulers.MultiStepLR(optimizer, [1, 3])]
        state = {
            "model": model,
            "optimizer": optimizer,
            "scheduler": schedulers.SequentialLR(optimizer, both, [2]),
            "plateau": schedulers.ReduceLROnPlateau(optimizer),
            "scaler": torch.amp.GradScaler("cpu", growth_interval=2),
            "average": torch.optim.swa_utils.AveragedModel(model),
        }
        for _ in range(steps):
            state["scaler"].scale(loss := model(torch.ones(2)).sum()).backward()
            state["scaler"].step(optimizer)
            state["scaler"].update()
            state["scheduler"].step()
            state["plateau"].step(loss.item())
            state["average"].update_parameters(model)
        return state

    checkpoint.save(saved := make(4), tmp_path)
    assert_same(checkpoint.load(make(0), tmp_path), saved)


@jobs.job(size=2)
def test_a_wrapper_as_torchs_recipes_have_it_resumes(rank, size, tmp_path):
    class Application:
        def __init__(self, steps):
            self.model = fully_shard(stack(2), mesh=mesh)
            self.optimizer = torch.optim.Adam(self.model.parameters())
            for _ in range(steps):
                self.model(torch.ones(2)).sum().backward()
                self.optimizer.step()

        def state_dict(self):
            return dict(zip("mo", get_state_dict(self.model, self.optimizer), strict=True))

        def load_state_dict(self, state):
            given = {"model_state_dict": state["m"], "optim_state_dict": state["o"]}
            set_state_dict(self.model, self.optimizer, **given)

    mesh = init_device_mesh("cpu", (2,))
    with meshcomms.new_comm() as comm:
        checkpoint.save(saved := {"app": Application(2)}, tmp_path, comm)
        assert_same(checkpoint.load({"app": Application(0)}, tmp_path, comm), saved)


# ---- Shared memory ----


def tied(is_tied=True):
    model = nn.ModuleDict({"embedding": nn.Embedding(300, 64), "head": nn.Linear(64, 300, False)})
    if is_tied:
        model["head"].weight = model["embedding"].weight
    return model


def test_tied_weights_are_stored_once_and_come_back_tied(tmp_path):
    checkpoint.save(saved := tied(), tmp_path)
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) < 1.1 * 300 * 64 * 4
    for model in tied(), tied(False):
        assert_same(checkpoint.load(model, tmp_path), saved)
    read = checkpoint.read(tmp_path)
    assert read["head.weight"] is read["embedding.weight"]


@pytest.mark.parametrize("name", ["embedding.weight", "head.weight"])
def test_tied_weights_are_filled_from_whichever_name_the_source_has(tmp_path, name):
    save_file({name: (weight := torch.randn(300, 64))}, tmp_path / "model.safetensors")
    assert_same(checkpoint.load(tied(), tmp_path)["head"].weight.data, weight)
    with pytest.raises(NotFoundError):
        checkpoint.load(tied(False), tmp_path)


def test_shared_memory_is_refused_where_the_sources_values_differ(tmp_path):
    checkpoint.save({"model": (apart := tied(False)), "other": torch.ones(1)}, tmp_path)
    before = portrait(state := {"other": torch.zeros(1), "model": tied()})
    with pytest.raises(MismatchError, match='weight" and ".*weight" share memory here'):
        checkpoint.load(state, tmp_path)
    assert portrait(state) == before
    apart["head"].weight.data.copy_(apart["embedding"].weight)
    checkpoint.save(apart, tmp_path)
    assert_same(checkpoint.load(tied(), tmp_path), apart)


def test_views_that_overlap_load_only_if_they_agree(tmp_path):
    def views(flat):
        return {"all": flat, "middle": flat[2:5], "even": flat[::2]}

    checkpoint.save(saved := views(torch.arange(8.0)), tmp_path)
    assert_same(checkpoint.load(views(torch.zeros(8)), tmp_path), saved)
    checkpoint.save(saved | {"middle": torch.ones(3)}, tmp_path)
    with pytest.raises(MismatchError, match="share memory"):
        checkpoint.load(views(flat := torch.zeros(8)), tmp_path)
    assert not flat.any()


# ---- Tensor subclasses ----


def quantized(name, seed):
    quantization = pytest.importorskip("torchao.quantization")
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 32), nn.Linear(32, 32))
    quantization.quantize_(model, getattr(quantization, name)())
    return model


@pytest.mark.parametrize("name", ["Int8WeightOnlyConfig", "Float8WeightOnlyConfig"])
def test_quantized_weights_come_back_bit_for_bit(tmp_path, name):
    checkpoint.save(saved := quantized(name, 0), tmp_path)
    assert_same(checkpoint.load(quantized(name, 1), tmp_path), saved)
    other = "Int8WeightOnlyConfig" if "Float" in name else "Float8WeightOnlyConfig"
    for model in quantized(other, 1), nn.Sequential(nn.Linear(64, 32), nn.Linear(32, 32)):
        with pytest.raises(MismatchError, match="0.weight"):
            checkpoint.load(model, tmp_path, cast=True)


@pytest.mark.parametrize("size", [1, 2])
def test_an_optimizer_of_8_bits_resumes(tmp_path, size):
    optim = pytest.importorskip("torchao.optim")

    def body(rank, size):
        def make(steps):
            torch.manual_seed(steps)
            model = nn.Linear(128, 128)
            if size > 1:
                fully_shard(model, mesh=mesh)
            return train({"model": model, "optimizer": optim.AdamW8bit(model.parameters())}, steps)

        def train(state, steps):
            for _ in range(steps):
                state["model"](jobs.sample(rank, 128)).square().sum().backward()
                with torch.compiler.set_stance("force_eager"):
                    state["optimizer"].step()
                state["optimizer"].zero_grad()
            return state

        mesh = init_device_mesh("cpu", (size,))
        with meshcomms.new_comm() as comm:
            checkpoint.save(saved := make(2), tmp_path, comm)
            resumed = [checkpoint.load(make(steps), tmp_path, comm) for steps in (0, 1)]
        train(saved, 1)
        for each in resumed:
            assert_same(train(each, 1), saved)

    jobs.run(body, size)


def test_a_subclass_that_hides_a_tensor_is_refused(tmp_path):
    class Scaled(torch.Tensor):
        pass

    (weight := torch.ones(2).as_subclass(Scaled)).scale = torch.ones(1)
    with pytest.raises(NotSupportedError, match=r'"w".*keeps a tensor in \.scale'):
        checkpoint.save({"w": weight}, tmp_path)
    for odd in np.ma.array([1, 2], mask=[0, 1]), torch.ones(2).to_sparse():
        with pytest.raises(meshcomms.Error, match='"w"'):
            checkpoint.save({"w": odd}, tmp_path)
